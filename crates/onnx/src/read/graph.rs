//! Models, functions, graphs and nodes.

use sardonyx_ir::model::{Function, Graph, MessageKind, Model, Node, Opset};
use sardonyx_ir::{Result, error};

use super::{Reader, message, push, set_once};
use crate::schema;
use crate::wire::Span;

impl Reader {
    pub fn model(&mut self, span: Span) -> Result<Model> {
        use schema::model::*;
        let (mut model, mut graph) = (Model::default(), None);
        model.extra = message(MessageKind::Model, span, &mut |field| {
            match field.number {
                IR_VERSION => model.ir_version = field.int()?,
                PRODUCER_NAME => model.producer_name = field.text()?.into(),
                PRODUCER_VERSION => model.producer_version = field.text()?.into(),
                DOMAIN => model.domain = field.text()?.into(),
                MODEL_VERSION => model.model_version = field.int()?,
                GRAPH => set_once(&mut graph, self.graph(field.contents()?)?, "the graph")?,
                OPSET_IMPORT => push(&mut model.opsets, self.opset(field.contents()?)?)?,
                FUNCTIONS => push(&mut model.functions, self.function(field.contents()?)?)?,
                _ => {}
            }
            Ok(())
        })?;
        model.graph = graph.ok_or_else(|| {
            error!(Format, "the file has no graph: it is truncated or incomplete, or not an ONNX model")
        })?;
        Ok(model)
    }

    fn opset(&mut self, span: Span) -> Result<Opset> {
        let mut opset = Opset::default();
        opset.extra = message(MessageKind::Opset, span, &mut |field| {
            match field.number {
                schema::opset::DOMAIN => opset.domain = self.name(field)?,
                schema::opset::VERSION => opset.version = field.int()?,
                _ => {}
            }
            Ok(())
        })?;
        Ok(opset)
    }

    fn function(&mut self, span: Span) -> Result<Function> {
        use schema::function::*;
        let mut function = Function::default();
        function.extra = message(MessageKind::Function, span, &mut |field| {
            match field.number {
                NAME => function.name = self.name(field)?,
                DOMAIN => function.domain = self.name(field)?,
                OVERLOAD => function.overload = self.name(field)?,
                INPUT => push(&mut function.inputs, self.name(field)?)?,
                OUTPUT => push(&mut function.outputs, self.name(field)?)?,
                ATTRIBUTE => push(&mut function.attributes, self.name(field)?)?,
                ATTRIBUTE_PROTO => push(&mut function.defaults, self.attribute(field.contents()?)?)?,
                NODE => push(&mut function.nodes, self.node(field.contents()?)?)?,
                OPSET_IMPORT => push(&mut function.opsets, self.opset(field.contents()?)?)?,
                VALUE_INFO => push(&mut function.value_info, self.value_info(field.contents()?)?)?,
                _ => {}
            }
            Ok(())
        })?;
        Ok(function)
    }

    pub(super) fn graph(&mut self, span: Span) -> Result<Graph> {
        use schema::graph::*;
        let mut graph = Graph::default();
        graph.extra = self.nested(|reader| {
            message(MessageKind::Graph, span, &mut |field| match field.number {
                NAME => reader.name(field).map(|name| graph.name = name),
                NODE => push(&mut graph.nodes, reader.node(field.contents()?)?),
                INITIALIZER => push(&mut graph.initializers, reader.tensor(field.contents()?)?),
                SPARSE_INITIALIZER => push(&mut graph.initializers, reader.sparse_tensor(field.contents()?)?),
                INPUT => push(&mut graph.inputs, reader.value_info(field.contents()?)?),
                OUTPUT => push(&mut graph.outputs, reader.value_info(field.contents()?)?),
                VALUE_INFO => push(&mut graph.value_info, reader.value_info(field.contents()?)?),
                _ => Ok(()),
            })
        })?;
        Ok(graph)
    }

    fn node(&mut self, span: Span) -> Result<Node> {
        use schema::node::*;
        let mut node = Node::default();
        node.extra = message(MessageKind::Node, span, &mut |field| {
            match field.number {
                INPUT => push(&mut node.inputs, self.name(field)?)?,
                OUTPUT => push(&mut node.outputs, self.name(field)?)?,
                NAME => node.name = self.name(field)?,
                OP_TYPE => node.op_type = self.name(field)?,
                DOMAIN => node.domain = self.name(field)?,
                OVERLOAD => node.overload = self.name(field)?,
                ATTRIBUTE => {
                    let attribute = self.attribute(field.contents()?).map_err(|error| error.at(&node))?;
                    push(&mut node.attributes, attribute)?;
                }
                _ => {}
            }
            Ok(())
        })?;
        Ok(node)
    }
}
