//! `OrtOp`: a built-in operator that a custom kernel calls. It is run as a model of one node.

use std::sync::Arc;

use sardonyx::model::{Model, Node, Opset, ValueInfo};
use sardonyx::ort::{self, Source};
use sardonyx_cpu::Lock;

use super::context::KernelContext;
use super::info::KernelInfo;
use crate::attributes::Attribute;
use crate::boundary::{New, Released, Result, Unused, Void};
use crate::run::{Outputs, run};
use crate::value::Value;

pub struct BuiltIn {
    /// Its inputs and outputs are named at each call.
    node: Node,
    opset: Opset,
    /// A session for each pattern of given inputs and number of outputs that has been met.
    sessions: Lock<Vec<Arc<ort::Session>>>,
}

objects!(BuiltIn = "OrtOp");

impl BuiltIn {
    fn session(
        &self,
        inputs: &[String],
        outputs: &[String],
        context: &KernelContext,
    ) -> Result<Arc<ort::Session>> {
        let mut node = self.node.clone();
        [node.inputs, node.outputs] =
            [inputs, outputs].map(|names| names.iter().map(|name| name.as_str().into()).collect());
        let mut sessions = self.sessions.lock();
        if let Some(session) = sessions.iter().find(|own| own.model().graph.nodes[0] == node) {
            return Ok(session.clone());
        }
        let mut model = Model::default();
        [model.graph.inputs, model.graph.outputs] = [&node.inputs, &node.outputs].map(|names| {
            names.iter().filter(|name| !name.is_empty()).map(|name| ValueInfo::new(name, None)).collect()
        });
        (model.opsets, model.graph.nodes) = (vec![self.opset.clone()], vec![node]);
        let options = ort::Options { executor: Some(context.executor.clone()), ..ort::Options::default() };
        let session = Arc::new(ort::Session::new(Source::Model(Box::new(model)), &options)?);
        sessions.push(session.clone());
        Ok(session)
    }
}

entries! { OrtApi;
    fn CreateOp(
        _info: &KernelInfo, operator: &str, domain: &str, version: i32, _type_names: Unused, _types: Unused,
        _type_count: i32, attributes: Vec<&Attribute> = count, count: i32, _inputs: i32, _outputs: i32,
        out: New<BuiltIn>,
    ) {
        let exists =
            sardonyx::context().build().dialect(domain).is_some_and(|own| own.operator(operator).is_some());
        require!(exists, "there is no operator `{operator}` in the domain `{domain}`");
        let mut node = Node::new(operator, [""; 0], [""; 0]).in_domain(domain);
        node.attributes = attributes.iter().map(|own| own.attribute.clone()).collect();
        out.give(BuiltIn { node, opset: Opset::new(domain, version.into()), sessions: Lock::default() })
    }
    fn ReleaseOp(_operator: Released<BuiltIn>) -> Void { Void }
    fn InvokeOp(
        context: &KernelContext, operator: &BuiltIn, inputs: Vec<Option<&Value>> = input_count,
        input_count: i32, outputs: Outputs = output_count, output_count: i32,
    ) {
        let name =
            |(index, input): (usize, &Option<_>)| input.map(|_| format!("x{index}")).unwrap_or_default();
        let input_names = Vec::from_iter(inputs.iter().enumerate().map(name));
        let output_names = Vec::from_iter((0..output_count).map(|index| format!("y{index}")));
        let session = operator.session(&input_names, &output_names, context)?;
        let inputs = input_names.iter().zip(inputs).filter_map(|(name, value)| Some((name.as_str(), value?)));
        let names = Vec::from_iter(output_names.iter().map(String::as_str));
        run(&session, None, inputs, &names, &outputs.given)?;
    }
}
