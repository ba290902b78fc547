//! However the caller's buffers overlap, a run gives what it would give in memory of its own.

use proptest::prelude::*;
use sardonyx_cpu::Executor;
use sardonyx_ir::Result;
use sardonyx_tensor::{BufferPool, DType, Destination, TensorView, Value};

use crate::testing::plan_of;
use crate::{Arena, Delivery, Frame, Plan, Resources};

const LEN: usize = 4;

/// The plan for a graph from two vectors to two others.
fn plan(nodes: &str) -> Plan {
    let text = format!(
        r#"<opset_import: ["": 23]> test (float[n] a, float[n] b) => (y, z)
        <int64[4] reversed = {{3, 2, 1, 0}}> {{ {nodes} }}"#
    );
    plan_of(&text)
}

/// Runs with the inputs, and any outputs that have one, at these offsets in one block of memory. Gives the outputs,
/// and how many bytes were copied.
fn run(
    plan: &Plan,
    inputs: [usize; 2],
    outputs: [Option<usize>; 2],
    len: usize,
) -> Result<(Vec<Vec<f32>>, usize)> {
    let mut memory = Vec::from_iter((0..5 * LEN).map(|index| (index * 7 % 11) as f32 - 5.0));
    let (start, shape) = (memory.as_mut_ptr(), [len]);
    // SAFETY: every offset leaves room for the elements, and only the run uses them until it ends.
    let (inputs, places) = unsafe {
        let bytes = |at: usize| std::slice::from_raw_parts(start.add(at).cast(), 4 * LEN);
        (
            inputs.map(|at| TensorView::from_bytes(DType::F32, &[LEN], bytes(at)).unwrap().into()),
            outputs.map(|at| Destination::new(DType::F32, &shape, start.add(at?).cast()).ok()),
        )
    };
    let destinations = [0, 1].map(|index| Some((["y", "z"][index], places[index].as_ref()?)));
    let mut delivery = Delivery { destinations: &destinations, copied_bytes: 0 };
    let (arena, pool) = (&mut Arena::default(), &BufferPool::default());
    let mut resources = Resources { arena, pool, executor: Executor::serial(), observer: None };
    let values = plan.run_into(&mut Frame::new(plan), &inputs, &mut delivery, &mut resources)?.unwrap();
    let elements = |(value, at): (&Value, Option<usize>)| match at {
        Some(at) => memory[at..at + LEN].to_vec(),
        None => value.tensor().unwrap().as_slice().unwrap().to_vec(),
    };
    Ok((values.iter().zip(outputs).map(elements).collect(), delivery.copied_bytes))
}

#[test]
fn an_output_is_copied_only_if_it_would_spoil_an_input() {
    let copied = |nodes, y| run(&plan(nodes), [0, 4], [Some(y), Some(16)], LEN).unwrap().1;
    assert_eq!(copied("y = Neg(a)  z = Add(y, b)", 8), 0);
    assert_eq!(copied("y = Neg(a)  z = Add(y, b)", 0), 0, "it is computed in place");
    assert_eq!(copied("z = Neg(a)  y = Gather(z, reversed)", 0), 0, "the input is dead by then");
    assert_eq!(copied("y = Identity(a)  z = Neg(b)", 0), 0, "it is there already");
    assert_eq!(copied("y = Neg(a)  z = Add(y, a)", 0), 16);
    assert_eq!(copied("y = Gather(a, reversed)  z = Neg(b)", 0), 16);
    assert_eq!(copied("y = Neg(a)  z = Neg(y)", 1), 16);
}

#[test]
fn a_destination_of_another_size_is_refused() {
    let error = run(&plan("y = Neg(a)  z = Neg(y)"), [0, 4], [Some(8), None], LEN - 1).unwrap_err();
    assert_eq!(error.message(), "output `y` is float32[4], which does not fit the float32[3] given for it");
}

/// Nodes that can overwrite an input, cannot, only view it, or have a size that depends on the data.
const PATTERNS: [&str; 6] = [
    "{y} = Neg({a})",
    "{y} = Sub({a}, {b})",
    "{y} = Softmax({a})",
    "{y} = Gather({a}, reversed)",
    "{y} = Identity({a})",
    "{y}_ = Equal({b}, {b})  {y} = Compress({a}, {y}_)",
];

proptest! {
    #![proptest_config(ProptestConfig::with_cases(48))]

    #[test]
    fn overlapping_buffers_do_not_change_the_results(
        nodes in prop::array::uniform3((0..PATTERNS.len(), 0..4usize, 0..4usize))
    ) {
        let names = ["a", "b", "y", "t", "z"];
        let node = |(index, &(pattern, a, b)): (usize, &(usize, usize, usize))| {
            let [a, b] = [a, b].map(|own| names[own % (index + 2)]);
            PATTERNS[pattern].replace("{y}", names[index + 2]).replace("{a}", a).replace("{b}", b) + "\n"
        };
        let plan = plan(&String::from_iter(nodes.iter().enumerate().map(node)));
        for inputs in [[0, 0], [0, 4], [2, 4]] {
            let (expected, _) = run(&plan, inputs, [None; 2], LEN).unwrap();
            let places = [None, Some(0usize), Some(2), Some(4), Some(8)];
            for outputs in places.into_iter().flat_map(|y| places.map(|z| [y, z])) {
                if !matches!(outputs, [Some(y), Some(z)] if y.abs_diff(z) < LEN) {
                    prop_assert_eq!(&run(&plan, inputs, outputs, LEN).unwrap().0, &expected);
                }
            }
        }
    }
}
