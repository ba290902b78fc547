//! What a context adds when its results are for people rather than for a plan.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::repeats::Repeats;
use super::{Assume, Event, EventKind, EventLog, Form, Inference, ShapedNode};
use crate::model::{AttributeValue, Function, Node, canonical_domain, domain_name};
use crate::{Descriptor, Error, ErrorKind, LATEST_OPSET, Name, Result, Scope, ensure};

/// Describes a node's outputs from its inputs, in place of any built-in rule.
pub type ShapeFunction = Arc<dyn Fn(&Node, &[Descriptor]) -> Result<Vec<Descriptor>> + Send + Sync>;

/// The settings and extra results of a context that [inspects](Inference::inspecting).
#[derive(Clone, Default)]
pub struct Inspection {
    /// By canonical domain and operator.
    pub shape_functions: BTreeMap<(Name, Name), ShapeFunction>,
    /// Where events go.
    pub log: EventLog,
    /// The contexts of subgraphs, by node index and attribute.
    pub children: BTreeMap<(usize, Name), Inference>,
    /// Why nodes were left without shapes.
    pub skipped: Vec<Error>,
    pub(super) repeats: Repeats,
    /// The node index that events carry.
    pub node_index: Option<i64>,
    operator: Option<(Name, Name)>,
    /// The control-flow node and attribute that events carry.
    pub enclosing: Option<(i64, Name)>,
    /// The symbols that have been promised for the elements of values.
    pub(super) promised: BTreeMap<Name, sardonyx_dim::Symbol>,
}

impl Inspection {
    pub(super) fn for_subgraph(&self, attribute: &Name) -> Self {
        Self {
            shape_functions: self.shape_functions.clone(),
            log: self.log.clone(),
            enclosing: self.node_index.map(|index| (index, attribute.clone())),
            ..Self::default()
        }
    }
}

/// Whether a value was made for an expansion, and so is not one of the model's own.
pub fn is_internal(name: &str) -> bool {
    name.rsplit_once('·').is_some_and(|(_, number)| number.parse::<usize>().is_ok())
}

impl Inference {
    /// A context whose results cannot be run: it assumes only that equal names are equal sizes, and leaves
    /// unknown the outputs of a node that it does not support or whose constants are missing.
    pub fn inspecting(scope: &Scope) -> Self {
        Self { inspection: Some(Box::default()), ..Self::new(scope, Assume::Names) }
    }

    /// The settings and extra results, if the context inspects.
    pub fn inspection(&self) -> Option<&Inspection> {
        self.inspection.as_deref()
    }

    /// The settings and extra results. The context inspects from now on.
    pub fn inspection_mut(&mut self) -> &mut Inspection {
        self.inspection.get_or_insert_default()
    }

    /// The scope, for importing a model into.
    pub fn scope_mut(&mut self) -> &mut Scope {
        &mut self.scope
    }

    /// The opset versions, by canonical domain.
    pub fn opsets(&self) -> &BTreeMap<String, u32> {
        &self.scope.imports.opsets
    }

    /// The opset versions, for editing.
    pub fn opsets_mut(&mut self) -> &mut BTreeMap<String, u32> {
        &mut Arc::make_mut(&mut self.scope.imports).opsets
    }

    /// The model's functions, by canonical domain, name and overload.
    pub fn functions(&self) -> &BTreeMap<(Name, Name, Name), Arc<Function>> {
        &self.scope.imports.functions
    }

    /// The model's functions, for editing.
    pub fn functions_mut(&mut self) -> &mut BTreeMap<(Name, Name, Name), Arc<Function>> {
        &mut Arc::make_mut(&mut self.scope.imports).functions
    }

    /// Sets the node index that events carry.
    pub fn locate(&mut self, node_index: Option<i64>) {
        if let Some(inspection) = &mut self.inspection {
            (inspection.node_index, inspection.operator) = (node_index, None);
        }
    }

    /// [Infers](Self::infer_node) the node at `index` of its graph. A context that inspects logs that, and
    /// keeps the contexts of the node's subgraphs.
    pub fn infer_node_at(&mut self, index: usize, node: &Node) -> Result<ShapedNode> {
        let Some(inspection) = &mut self.inspection else { return self.infer_node(node.clone()) };
        inspection.node_index = Some(index as i64);
        if inspection.log.is_on() {
            inspection.operator = Some((domain_name(&node.domain).into(), node.op_type.clone()));
        }
        self.log(EventKind::ComputeNode, |event| event.inputs.clone_from(&node.inputs));
        let shaped = self.infer_node(node.clone());
        if let Ok(shaped) = &shaped {
            self.keep_children(index, shaped);
        }
        self.locate(None);
        shaped
    }

    fn keep_children(&mut self, index: usize, shaped: &ShapedNode) {
        let bodies = match &shaped.form {
            Form::Direct(direct) => direct.bodies.clone(),
            // An If whose condition is known has been replaced by one branch.
            _ => Vec::from_iter(shaped.node.attributes.iter().filter_map(|attribute| {
                let AttributeValue::Graph(graph) = &attribute.value else { return None };
                let captured = shaped.captures.iter().map(|name| (name.clone(), self.describe(name).clone()));
                self.infer_body(attribute.name.clone(), graph, Vec::new(), captured.collect(), &[], false)
                    .ok()
            })),
        };
        for body in bodies {
            let Ok(mut graph) = body.graph else { continue };
            let inspection = self.inspection_mut();
            inspection.skipped.append(&mut graph.shapes.inspection_mut().skipped);
            inspection.children.insert((index, body.attribute), graph.shapes);
        }
    }

    /// Emits an event, which `fill` completes only if anyone listens.
    pub(super) fn log(&self, kind: EventKind, fill: impl FnOnce(&mut Event)) {
        let Some(inspection) = self.inspection().filter(|inspection| inspection.log.is_on()) else { return };
        let (name, dtype, shape, dims, inputs, operands) = Default::default();
        let (node_index, operator) = (inspection.node_index, inspection.operator.clone());
        let enclosing = inspection.enclosing.clone();
        let mut event =
            Event { kind, name, dtype, shape, dims, operator, inputs, operands, node_index, enclosing };
        fill(&mut event);
        inspection.log.emit(event);
    }

    /// [Sets](Self::set) a descriptor, and logs that even if it changes nothing.
    pub fn set_and_log(&mut self, name: Name, descriptor: Descriptor) {
        if self.get(&name) == Some(&descriptor) {
            self.log(EventKind::Replace, |event| event.describe(&name, &descriptor));
        }
        self.set(name, descriptor);
    }

    /// Logs that `name` is about to be described by `descriptor`.
    pub(super) fn log_value(&self, name: &Name, descriptor: &Descriptor) {
        if self.inspection().is_some_and(|inspection| inspection.log.is_on()) && !is_internal(name) {
            let kind = match self.get(name) {
                Some(old) if old == descriptor => return,
                Some(_) => EventKind::Replace,
                None => EventKind::Add,
            };
            self.log(kind, |event| event.describe(name, descriptor));
        }
    }

    /// Reads a node of a domain that has no recorded opset in the latest one.
    pub(super) fn default_opset(&self, node: &mut Node) {
        if self.inspection.is_some() && node.opset.is_none() && self.scope.opset(&node.domain).is_none() {
            node.opset = Some(LATEST_OPSET);
        }
    }

    /// What a custom shape function says of the node's outputs, if there is one.
    pub(super) fn custom_outputs(
        &self,
        node: &Node,
        inputs: &[Descriptor],
    ) -> Result<Option<Vec<Descriptor>>> {
        let functions = self.inspection().map(|x| &x.shape_functions).filter(|all| !all.is_empty());
        let key = || (canonical_domain(&node.domain).into(), node.op_type.clone());
        let Some(function) = functions.and_then(|all| all.get(&key())) else { return Ok(None) };
        let outputs = function(node, &inputs[..node.inputs.len()])?;
        let (given, wanted) = (outputs.len(), node.outputs.len());
        ensure!(given >= wanted, InvalidModel, "the shape function describes {given} of {wanted} outputs");
        Ok(Some(outputs))
    }

    /// Notes `error` if it need cost only the outputs of `node`, and otherwise passes it on.
    pub(super) fn skip(&mut self, node: &Node, error: Error) -> Result<()> {
        let is_local = matches!(error.kind(), ErrorKind::Unsupported | ErrorKind::NotFound | ErrorKind::Io);
        let Some(inspection) = self.inspection.as_mut().filter(|_| is_local) else { return Err(error) };
        inspection.skipped.push(error.at(node));
        Ok(())
    }
}
