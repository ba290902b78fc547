//! What a warm run allocates. The count is the whole process's, so this binary holds one test.

use std::alloc::System;

use sardonyx::model::{Node, Opset, ValueInfo};
use sardonyx::{Model, Session, SessionOptions, Tensor};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

/// How many allocations one run makes, and their bytes.
fn allocations(session: &Session, inputs: &[(&str, &Tensor)]) -> (usize, usize) {
    let region = Region::new(ALLOCATOR);
    // Outputs that were dropped could serve a later run, which would then allocate even less.
    std::mem::forget(session.run(inputs.iter().copied()).unwrap());
    let change = region.change();
    (change.allocations + change.reallocations, change.bytes_allocated)
}

/// What a run allocates when it does nothing but make one output of this shape.
fn cost_of_an_output(shape: &[usize]) -> (usize, usize) {
    let mut model = Model::default();
    model.opsets.push(Opset::new("", 21));
    let declared =
        sardonyx::model::Type::tensor(sardonyx::DType::F32, shape.iter().map(|&size| (size as i64).into()));
    model.graph.inputs.push(ValueInfo::new("x", declared));
    model.graph.outputs.push(ValueInfo::new("y", None));
    model.graph.nodes.push(Node::new("Neg", ["x"], ["y"]));
    let session = SessionOptions::new().threads(1).load_model(model).unwrap();
    let x = Tensor::new(shape, vec![0f32; shape.iter().product()]).unwrap();
    allocations(&session, &[("x", &x)]);
    allocations(&session, &[("x", &x)])
}

#[test]
fn a_warm_run_of_minilm_at_a_new_smaller_shape_allocates_only_its_output() {
    fn shared<T: Send + Sync>(value: T) -> T {
        value
    }
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/models/minilm.onnx");
    let session =
        shared(SessionOptions::new().threads(2).load(path).expect("`scripts/test` fetches this model"));
    let run = |batch: usize, length: usize| {
        let ones = Tensor::new(&[batch, length], vec![1i64; batch * length]).unwrap();
        allocations(&session, &[("input_ids", &ones), ("attention_mask", &ones), ("token_type_ids", &ones)])
    };
    for _ in 0..3 {
        run(8, 128);
    }
    for (batch, length) in [(3, 37), (1, 128), (8, 5), (1, 1), (2, 64)] {
        let (count, bytes) = run(batch, length);
        // The elements, their reference count, and the list of outputs.
        assert_eq!(count, 3, "at {batch}x{length}");
        assert_eq!((count, bytes), cost_of_an_output(&[batch, length, 384]), "at {batch}x{length}");
    }
}
