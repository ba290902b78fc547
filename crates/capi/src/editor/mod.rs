//! `OrtModelEditorApi`: building a model from nothing, as onnxruntime-genai does for its small helpers.

pub mod parts;

use parts::Declaration;
use sardonyx::model::{Graph, Initializer, Model, Node, Opset, Type, canonical_domain};
use sardonyx::ort::Source;

use crate::attributes::Attribute;
use crate::boundary::{New, Out, Taken, TakenAll};
use crate::environment::Environment;
use crate::options::SessionOptions;
use crate::session::Session;
use crate::types::{TensorInfo, TypeInfo, element_type};
use crate::value::Value;

/// The version of the file format that a new model has.
const IR_VERSION: i64 = 10;

entries! { OrtModelEditorApi;
    fn CreateTensorTypeInfo(tensor: &TensorInfo, out: New<TypeInfo>) {
        out.give(TypeInfo::of_tensor(tensor, Type::Tensor))
    }
    fn CreateSparseTensorTypeInfo(tensor: &TensorInfo, out: New<TypeInfo>) {
        out.give(TypeInfo::of_tensor(tensor, Type::SparseTensor))
    }
    fn CreateMapTypeInfo(key: i32, value: &TypeInfo, out: New<TypeInfo>) {
        let key = element_type(key)?;
        out.give(TypeInfo::containing(value, |value| Type::Map(Some(key), value)))
    }
    fn CreateSequenceTypeInfo(item: &TypeInfo, out: New<TypeInfo>) {
        out.give(TypeInfo::containing(item, Type::Sequence))
    }
    fn CreateOptionalTypeInfo(content: &TypeInfo, out: New<TypeInfo>) {
        out.give(TypeInfo::containing(content, Type::Optional))
    }
    fn CreateValueInfo(name: &str, info: &TypeInfo, out: New<Declaration>) {
        out.give(Declaration::new(name, info))
    }

    fn CreateNode(
        operator: &str, domain: &str, name: &str, inputs: Vec<&str> = input_count, input_count: usize,
        outputs: Vec<&str> = output_count, output_count: usize, attributes: TakenAll<Attribute> = count,
        count: usize, out: New<Node>,
    ) {
        let mut node = Node::new(operator, inputs, outputs).in_domain(domain);
        (node.name, node.attributes) =
            (name.into(), attributes.0.into_iter().map(|own| own.attribute).collect());
        out.give(node)
    }

    fn CreateGraph(out: New<Graph>) {
        let mut graph = Graph::default();
        graph.name = "graph".into();
        out.give(graph)
    }
    fn SetGraphInputs(graph: &mut Graph, inputs: TakenAll<Declaration> = count, count: usize) {
        graph.inputs = inputs.0.iter().map(Declaration::to_value_info).collect()
    }
    fn SetGraphOutputs(graph: &mut Graph, outputs: TakenAll<Declaration> = count, count: usize) {
        graph.outputs = outputs.0.iter().map(Declaration::to_value_info).collect()
    }
    fn AddInitializerToGraph(graph: &mut Graph, name: &str, tensor: Taken<Value>, _is_external: bool) {
        graph.initializers.push(Initializer::new(name, tensor.0.to_owned_value()?.into_tensor()?))
    }
    fn AddNodeToGraph(graph: &mut Graph, node: Taken<Node>) { graph.nodes.push(node.0) }

    fn CreateModel(domains: Vec<&str> = count, versions: &[i32] = count, count: usize, out: New<Model>) {
        let mut model = Model::default();
        model.ir_version = IR_VERSION;
        model.opsets =
            domains.into_iter().zip(versions).map(|(domain, &own)| Opset::new(domain, own.into())).collect();
        out.give(model)
    }
    fn AddGraphToModel(model: &mut Model, graph: Taken<Graph>) { model.graph = graph.0 }
    fn CreateSessionFromModel(
        environment: &Environment, model: &Model, options: Option<&SessionOptions>, out: New<Session>,
    ) {
        out.give(Session::new(environment, Source::Model(Box::new(model.clone())), options)?)
    }
    fn SessionGetOpsetForDomain(session: &Session, domain: &str, out: Out<i32>) {
        let mut opsets = session.shared.model().opsets.iter();
        let opset = opsets.find(|own| canonical_domain(&own.domain) == canonical_domain(domain));
        out.set(
            opset.ok_or_else(|| invalid!("the model does not import the domain `{domain}`"))?.version as i32,
        )
    }
}
