//! What the runner's `unsafe` code rests on: values that are live together never share memory.

use proptest::prelude::*;
use sardonyx_cpu::Executor;
use sardonyx_ir::{Assume, ContextBuilder, Evaluator, Inference, NameMap, Operand, Scope};
use sardonyx_tensor::{BufferPool, Tensor, Value};

use crate::plan::{Plan, SlotId, Store};
use crate::{Arena, Frame, Resources};

const HEADER: &str = r#"<ir_version: 10, opset_import: ["": 23]> test (float[n, 4] v0) => "#;
const CONSTANTS: &str =
    "<int64[2] rows = {-1, 4}, int64[1] first = {0}, int64[1] last = {1}, float zero = {0}>";

/// Plans and runs a graph of the input `v0`, and checks the invariants and the results.
fn checked_plan(outputs: &str, nodes: &str) -> Plan {
    let model =
        sardonyx_onnx::from_text(&format!("{HEADER}({outputs}) {CONSTANTS} {{ {nodes} }}"), None).unwrap();
    let mut scope =
        Scope::new(&sardonyx_ops::register(ContextBuilder::default()).build(), Executor::serial());
    scope.import(&model);
    let mut shapes = Inference::new(&scope, Assume::Nothing);
    shapes.declare_inputs(&model.graph.inputs).unwrap();
    let plan = Plan::new(&shapes.infer_graph(&model.graph, vec!["v0".into()], true).unwrap()).unwrap();
    let (mut frame, arena, pool) = (Frame::new(&plan), &mut Arena::default(), &BufferPool::default());
    for rows in [5, 0, 37] {
        let input = Tensor::new(&[rows, 4], Vec::from_iter((0..4 * rows).map(|i| (i * 7 % 11) as f32 - 5.0)))
            .unwrap();
        let mut resources = Resources { arena, pool, executor: Executor::serial(), observer: None };
        let results = plan.run(&mut frame, &[input.view().into()], &mut resources).unwrap().unwrap();
        check_memory(&plan, &frame);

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
    plan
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
    let mut live = Vec::new();
    for step in &plan.steps {
        let read = Vec::from_iter(step.inputs.iter().flatten().map(store));
        assert!(read.iter().all(|own| is_given(*own) || live.contains(own)), "a dead value is read");
        for (index, written) in step.outputs.iter().flatten().map(store).enumerate() {
            assert!(!is_given(written) && !read.contains(&written), "what is read is also written");
            assert_eq!(live.contains(&written), index == 0 && step.overwritten.is_some());
            live.retain(|&other| other != written);
            assert!(!live.iter().any(|&other| overlap(other, written)), "live values overlap");
            live.push(written);
        }
        assert!(step.frees.iter().all(|freed| live.contains(freed)), "a store is freed twice");
        live.retain(|own| !step.frees.contains(own));
    }
    let outputs = Vec::from_iter(plan.outputs.iter().map(store));
    assert!(
        outputs.iter().all(|&own| !matches!(plan.stores[own], Store::Arena)),
        "an output dies with the arena"
    );
    assert!(live.iter().all(|own| outputs.contains(own)), "a store is never freed");
}

fn overwritten(outputs: &str, nodes: &str) -> Vec<Option<usize>> {
    checked_plan(outputs, nodes).steps.iter().map(|step| step.overwritten).collect()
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

/// Nodes that define `y` from `a` and `b`, all of four columns: overwriting, aliasing, with two outputs, and with a
/// size that depends on the data. Names with `_` are the pattern's own.
const PATTERNS: [&str; 9] = [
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
