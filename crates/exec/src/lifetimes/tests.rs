//! What the runner's `unsafe` code rests on: values that are live together never share memory.

use std::sync::LazyLock;

use proptest::prelude::*;
use sardonyx_cpu::Executor;
use sardonyx_ir::{Assume, ContextBuilder, Evaluator, Inference, NameMap, Operand, Scope};
use sardonyx_tensor::{BufferPool, Tensor, Value};

use crate::frame::Turn;
use crate::plan::{Plan, SlotId, Store};
use crate::{Arena, Frame, Resources};

const HEADER: &str = r#"<ir_version: 10, opset_import: ["": 23]> test (float[n, 4] v0) => "#;
const ROWS: [usize; 5] = [5, 0, 1, 3500, 37];
const CONSTANTS: &str = "<int64[2] rows = {-1, 4}, int64[1] first = {0}, int64[1] last = {1}, int64[1] end = {99}, float zero = {0}>";

/// What a layout decided for each step: its turn, and the length of the group that it starts.
type Decisions = (Vec<Turn>, Vec<u8>);

/// Plans and runs a graph of the input `v0`, and checks the invariants and the results at each of [`ROWS`].
fn checked_plan(outputs: &str, nodes: &str) -> (Plan, Vec<Decisions>) {
    let model =
        sardonyx_onnx::from_text(&format!("{HEADER}({outputs}) {CONSTANTS} {{ {nodes} }}"), None).unwrap();
    static EXECUTOR: LazyLock<Executor> = LazyLock::new(|| Executor::new(3));
    let mut scope = Scope::new(&sardonyx_ops::register(ContextBuilder::default()).build(), &EXECUTOR);
    scope.import(&model);
    let mut shapes = Inference::new(&scope, Assume::Nothing);
    shapes.declare_inputs(&model.graph.inputs).unwrap();
    let plan = Plan::new(&shapes.infer_graph(&model.graph, vec!["v0".into()], true).unwrap()).unwrap();
    let (mut frame, arena, pool) = (Frame::new(&plan), &mut Arena::default(), &BufferPool::default());
    let mut frames = Vec::new();
    for rows in ROWS {
        let input = Tensor::new(&[rows, 4], Vec::from_iter((0..4 * rows).map(|i| (i * 7 % 11) as f32 - 5.0)))
            .unwrap();
        let mut resources = Resources { arena, pool, executor: &EXECUTOR, observer: None };
        let results = plan.run(&mut frame, &[input.view().into()], &mut resources).unwrap().unwrap();
        check_memory(&plan, &frame);
        frames.push((frame.sizes.turns.clone(), frame.sizes.group_lens.clone()));

        // Node by node, every value has memory of its own.
        let mut values = NameMap::<Value>::from_iter([("v0".into(), input.into())]);
        values.extend(
            model.graph.initializers.iter().map(|own| (own.name.clone(), own.value.load().unwrap().into())),
        );
        for node in &model.graph.nodes {
            let operands = node.inputs.iter().map(|name| Operand::Owned(values[name].clone())).collect();
            values.extend(
                node.outputs.iter().cloned().zip(Evaluator::new(&scope).run(node, operands).unwrap()),
            );
        }
        assert_eq!(
            results,
            Vec::from_iter(model.graph.outputs.iter().map(|output| values[&output.name].clone()))
        );
    }
    (plan, frames)
}

/// Goes through the steps with the places of the last run.
fn check_memory(plan: &Plan, frame: &Frame) {
    let store = |slot: &SlotId| plan.slots[*slot].store;
    let is_given = |own: usize| matches!(plan.stores[own], Store::Input(_) | Store::Constant(_));
    let overlap = |a: usize, b: usize| {
        let in_arena = [a, b].iter().all(|&own| matches!(plan.stores[own], Store::Arena));
        let [a, b] = [a, b].map(|own| frame.sizes.places[own]);
        in_arena && a.extent == b.extent && a.offset.max(b.offset) < (a.offset + a.len).min(b.offset + b.len)
    };
    let (mut live, mut position) = (Vec::new(), 0);
    let stores = |slots: &[Option<SlotId>]| Vec::from_iter(slots.iter().flatten().map(store));
    while position < plan.steps.len() {
        let group = position..position + usize::from(frame.sizes.group_lens[position]);
        // What the group has read and written so far. Its steps may run in any order.
        let (mut all_read, mut all_written) = (Vec::new(), Vec::new());
        for (step, turn) in plan.steps[group.clone()].iter().zip(&frame.sizes.turns[group.clone()]) {
            let (read, written) = (stores(&step.inputs), stores(&step.outputs));
            assert!(read.iter().all(|own| is_given(*own) || live.contains(own)), "a dead value is read");
            let meets = |own: usize, others: &[usize]| {
                others.iter().any(|&other| own == other || overlap(own, other))
            };
            assert!(!read.iter().any(|own| all_written.contains(own)), "a group reads its own result");
            for (index, &own) in written.iter().enumerate() {
                assert!(!is_given(own) && !read.contains(&own), "what is read is also written");
                assert_eq!(live.contains(&own), index == 0 && step.overwritten.is_some());
                live.retain(|&other| other != own);
                if *turn == Turn::Called {
                    assert!(!meets(own, &live), "a live value is written over");
                    assert!(!meets(own, &all_read) && !meets(own, &all_written), "the steps of a group race");
                }
                live.push(own);
            }
            all_read.extend(read);
            all_written.extend(written);
        }
        for freed in plan.steps[group.clone()].iter().flat_map(|step| &step.frees) {
            assert!(live.contains(freed), "a store is freed twice");
            live.retain(|own| own != freed);
        }
        position = group.end;
    }
    let outputs = Vec::from_iter(plan.outputs.iter().map(store));
    assert!(
        outputs.iter().all(|&own| !matches!(plan.stores[own], Store::Arena)),
        "an output dies with the arena"
    );
    assert!(live.iter().all(|own| outputs.contains(own)), "a store is never freed");
}

fn overwritten(outputs: &str, nodes: &str) -> Vec<Option<usize>> {
    checked_plan(outputs, nodes).0.steps.iter().map(|step| step.overwritten).collect()
}

#[test]
fn the_last_reader_overwrites_a_value_but_never_an_input_or_for_an_output() {
    assert_eq!(overwritten("c", "a = Neg(v0)  b = Relu(a)  c = Neg(b)"), [None, Some(0), None]);
}

#[test]
fn a_value_is_not_overwritten_while_a_view_of_it_is_live() {
    let nodes = "a = Neg(v0)  view = Reshape(a, rows)  b = Relu(a)  c = Add(b, view)";
    assert_eq!(overwritten("c", nodes), [None; 3]);
    assert_eq!(overwritten("c, view", &nodes.replace("Add(b, view)", "Neg(b)")), [None; 3]);
}

#[test]
fn a_value_is_not_overwritten_by_a_step_that_reads_it_twice() {
    assert_eq!(overwritten("c", "a = Neg(v0)  view = Identity(a)  b = Sub(a, view)  c = Neg(b)"), [None; 3]);
}

/// For each of [`ROWS`], the positions of the steps that are skipped.
fn skipped(outputs: &str, nodes: &str) -> Vec<Vec<usize>> {
    let positions =
        |turns: &[Turn]| Vec::from_iter((0..turns.len()).filter(|&at| turns[at] == Turn::Skipped));
    checked_plan(outputs, nodes).1.iter().map(|(turns, _)| positions(turns)).collect()
}

#[test]
fn parts_stay_in_their_input_at_the_sizes_where_they_are_contiguous() {
    let nodes = "a = Neg(v0)  l, r = Split<axis = 1, num_outputs = 2>(a)  b = Relu(l)  c = Sub(b, r)";
    assert_eq!(skipped("c", nodes), [vec![], vec![], vec![1], vec![], vec![]]);
    assert_eq!(skipped("c", "a = Neg(v0)  t = Transpose(a)  c = Relu(t)")[2], [1]);
    assert_eq!(skipped("c", "a = Neg(v0)  t = Transpose(a)  p = Gather(t, last)  c = Relu(p)")[0], [2]);
    assert_eq!(skipped("c, r", nodes)[2], [0usize; 0], "an output has memory of its own");
}

#[test]
fn a_view_is_not_taken_where_one_side_would_spoil_the_other() {
    let count = |nodes: &str| skipped("c", &format!("a = Neg(v0)  t = Transpose(a)  {nodes}"))[2].len();
    assert_eq!(count("b = Relu(t)  c = MatMul(b, v0)"), 1);
    assert_eq!(count("b = Relu(t)  c = MatMul(b, a)"), 0);
    assert_eq!(count("b = Relu(a)  c = MatMul(t, b)"), 0);
    assert_eq!(count("u = Transpose(t)  b = Relu(u)  c = Add(b, a)"), 1);
}

#[test]
fn independent_steps_share_a_region_if_they_are_small_but_not_tiny() {
    let groups = |nodes| Vec::from_iter(checked_plan("d", nodes).1.into_iter().map(|(_, lens)| lens[0]));
    assert_eq!(
        groups("a = Neg(v0)  b = Relu(v0)  c = Abs(v0)  s = Add(a, b)  d = Add(s, c)"),
        [1, 1, 1, 3, 1]
    );
    assert_eq!(groups("a = Neg(v0)  b = Relu(a)  c = Abs(v0)  s = Add(a, b)  d = Add(s, c)"), [1; 5]);
}

/// Nodes that define `y` from `a` and `b`, all of four columns: overwriting, aliasing, viewing, with two outputs, and with a
/// size that depends on the data. Names with `_` are the pattern's own.
const PATTERNS: [&str; 12] = [
    "{y}_ = Slice({a}, last, end, first)  {y}__ = Relu({y}_)  {y} = Concat<axis = 0>({y}__, {b})",
    "{y}_ = Transpose({a})  {y} = Transpose({y}_)",
    "{y}_, {y}__ = Split<axis = 1, num_outputs = 2>({a})  {y}___ = Abs({y}_)  {y} = Concat<axis = 1>({y}___, {y}__)",
    "{y} = Neg({a})",
    "{y} = Identity({a})",
    "{y} = Reshape({a}, rows)",
    "{y}_ = Relu({a})  {y} = Sub({y}_, {a})",
    "{y}_ = ReduceSum({b}, first)  {y} = Max({a}, {y}_)",
    "{y} = Concat<axis = 0>({a}, {b})",
    "{y}_, {y}__ = Split<axis = 1, num_outputs = 2>({a})  {y} = Concat<axis = 1>({y}__, {y}_)",
    "{y}_ = Transpose({a})  {y}__ = Abs({y}_)  {y} = Transpose({y}__)",
    "{y}_ = ReduceSum<keepdims = 0>({a}, last)  {y}__ = Greater({y}_, zero)  {y} = Compress<axis = 0>({a}, {y}__)",
];

proptest! {
    #![proptest_config(ProptestConfig::with_cases(128))]

    #[test]
    fn live_values_never_share_memory(nodes in prop::collection::vec((0..PATTERNS.len(), 0..4usize, 0..9usize, 0..5u8), 1..12)) {
        let (mut text, mut outputs) = (String::new(), Vec::new());
        for (index, &(pattern, a, b, kept)) in nodes.iter().enumerate() {
            let [y, a, b] = [index + 1, index.saturating_sub(a), index.saturating_sub(b)].map(|own| format!("v{own}"));
            text += &format!("{}\n", PATTERNS[pattern].replace("{y}", &y).replace("{a}", &a).replace("{b}", &b));
            outputs.extend((kept == 0 || index + 1 == nodes.len()).then_some(y));
        }
        checked_plan(&outputs.join(", "), &text);
    }
}
