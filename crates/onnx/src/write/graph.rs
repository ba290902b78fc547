//! Models, functions, graphs and nodes.

use sardonyx_ir::Result;
use sardonyx_ir::claims::try_claim_model;
use sardonyx_ir::model::{Function, Graph, Initializer, MessageKind, Model, Node, Opset};
use sardonyx_tensor::catch_refusal;

use super::types::value_info;
use super::{Writer, message, set_names};
use crate::data::Sparse;
use crate::schema;
use crate::wire::Rope;

impl Writer<'_> {
    pub fn model(&mut self, model: &Model) -> Result<Rope> {
        try_claim_model(model)?;
        catch_refusal(|| self.model_fields(model))
    }

    fn model_fields(&mut self, model: &Model) -> Result<Rope> {
        use schema::model::*;
        let mut out = message(MessageKind::Model, &model.extra);
        out.optional_int(IR_VERSION, model.ir_version);
        out.optional_text(PRODUCER_NAME, &model.producer_name);
        out.optional_text(PRODUCER_VERSION, &model.producer_version);
        out.optional_text(DOMAIN, &model.domain);
        out.optional_int(MODEL_VERSION, model.model_version);
        out.bytes(GRAPH, self.graph(&model.graph)?);
        out.list(OPSET_IMPORT, &model.opsets, opset)?;
        out.list(FUNCTIONS, &model.functions, |function| self.function(function))?;
        Ok(out.finish())
    }

    fn function(&mut self, function: &Function) -> Result<Rope> {
        use schema::function::*;
        let mut out = message(MessageKind::Function, &function.extra);
        out.optional_text(NAME, &function.name);
        out.optional_text(DOMAIN, &function.domain);
        out.optional_text(OVERLOAD, &function.overload);
        set_names(&mut out, INPUT, &function.inputs);
        set_names(&mut out, OUTPUT, &function.outputs);
        set_names(&mut out, ATTRIBUTE, &function.attributes);
        out.list(NODE, &function.nodes, |node| self.node(node))?;
        out.list(OPSET_IMPORT, &function.opsets, opset)?;
        out.list(ATTRIBUTE_PROTO, &function.defaults, |attribute| self.attribute(attribute))?;
        out.list(VALUE_INFO, &function.value_info, value_info)?;
        Ok(out.finish())
    }

    pub(super) fn graph(&mut self, graph: &Graph) -> Result<Rope> {
        use schema::graph::*;
        let mut out = message(MessageKind::Graph, &graph.extra);
        out.optional_text(NAME, &graph.name);
        out.list(NODE, &graph.nodes, |node| self.node(node))?;
        let dense = graph.initializers.iter().filter(|initializer| as_sparse(initializer).is_none());
        out.list(INITIALIZER, dense, |dense| self.tensor(&dense.value, Some((&dense.name, &dense.extra))))?;
        let sparse =
            graph.initializers.iter().filter_map(|initializer| Some((as_sparse(initializer)?, initializer)));
        out.list(SPARSE_INITIALIZER, sparse, |(sparse, initializer)| {
            self.sparse_tensor(sparse, Some((&initializer.name, &initializer.extra)))
        })?;
        out.list(INPUT, &graph.inputs, value_info)?;
        out.list(OUTPUT, &graph.outputs, value_info)?;
        out.list(VALUE_INFO, &graph.value_info, value_info)?;
        Ok(out.finish())
    }

    fn node(&mut self, node: &Node) -> Result<Rope> {
        use schema::node::*;
        let mut out = message(MessageKind::Node, &node.extra);
        set_names(&mut out, INPUT, &node.inputs);
        set_names(&mut out, OUTPUT, &node.outputs);
        out.optional_text(NAME, &node.name);
        out.optional_text(OP_TYPE, &node.op_type);
        out.optional_text(DOMAIN, &node.domain);
        out.optional_text(OVERLOAD, &node.overload);
        out.list(ATTRIBUTE, &node.attributes, |attribute| self.attribute(attribute))
            .map_err(|error| error.at(node))?;
        Ok(out.finish())
    }
}

/// Other tools give a sparse initializer a sparse type, so only one that was read as such is written as such.
fn as_sparse(initializer: &Initializer) -> Option<&Sparse> {
    initializer.extra.original(MessageKind::SparseValues).and(initializer.value.source())
}

fn opset(opset: &Opset) -> Result<Rope> {
    let mut out = message(MessageKind::Opset, &opset.extra);
    out.optional_text(schema::opset::DOMAIN, &opset.domain);
    out.optional_int(schema::opset::VERSION, opset.version);
    Ok(out.finish())
}
