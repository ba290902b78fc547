//! Plans for tests.

use sardonyx_cpu::Executor;
use sardonyx_ir::{Assume, ContextBuilder, Inference, Scope};

use crate::Plan;

/// The plan, without any rewrite, of a model in ONNX's text syntax.
pub(crate) fn plan_of(text: &str) -> Plan {
    let model = sardonyx_onnx::from_text(text, None).unwrap();
    let mut scope =
        Scope::new(&sardonyx_ops::register(ContextBuilder::default()).build(), Executor::serial());
    scope.import(&model);
    let mut shapes = Inference::new(&scope, Assume::Names);
    shapes.declare_inputs(&model.graph.inputs).unwrap();
    let inputs = model.graph.inputs.iter().map(|input| input.name.clone()).collect();
    Plan::new(&shapes.infer_graph(&model.graph, inputs, true).unwrap()).unwrap()
}
