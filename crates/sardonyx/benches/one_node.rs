//! The fixed cost of a run, on a model of one node: `cargo bench -p sardonyx --bench one_node`.
//!
//! With a number as its argument it makes that many runs and reads no clock, for counting instructions.

use std::hint::black_box;
use std::time::Instant;

use sardonyx::model::{Node, Opset, Type, ValueInfo};
use sardonyx::{DType, Model, Result, SessionOptions, Tensor};

fn main() -> Result<()> {
    let mut model = Model::default();
    model.opsets.push(Opset::new("", 21));
    model.graph.inputs.push(ValueInfo::new("x", Type::tensor(DType::F32, ["n".into()])));
    model.graph.outputs.push(ValueInfo::new("y", None));
    model.graph.nodes.push(Node::new("Relu", ["x"], ["y"]));
    let (session, x) = (SessionOptions::new().load_model(model)?, Tensor::vector(vec![1f32; 4]));
    sardonyx::cpu::set_counting(false);
    let repeat = |runs: u32| (0..runs).try_for_each(|_| black_box(session.run([("x", &x)])).map(drop));
    if let Some(runs) = std::env::args().find_map(|argument| argument.parse().ok()) {
        return repeat(runs);
    }
    const BATCH: u32 = 10_000;
    let batch = |_| {
        let start = Instant::now();
        repeat(BATCH).map(|()| start.elapsed() / BATCH)
    };
    let mut times = (0..51).map(batch).collect::<Result<Vec<_>>>()?;
    times.sort();
    println!("one node from Rust    {:>8} ns", times[times.len() / 2].as_nanos());
    Ok(())
}
