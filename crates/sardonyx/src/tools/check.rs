//! Finding everything that is wrong with a model.

use std::sync::Arc;

use sardonyx_dim::Dim;
use sardonyx_ir::claims::try_claim_model;
use sardonyx_ir::model::{DeclaredDim, Graph, Model, Node, Type, ValueInfo};
use sardonyx_ir::{Assume, Context, Descriptor, Diagnostic, Error, ErrorKind, Form, Name, NameSet, Scope};
use sardonyx_ir::{Inference, Severity, ShapedNode, error, execution_order, reads};

use super::conformity::{Scrutiny, missing_imports, opset_conflicts, unknown_attributes};
use crate::session::{contained, require_opsets};

/// Every problem of a model: errors, which keep it from running, and warnings, which other tools may refuse.
///
/// A faulty node's outputs count as unknown, so one fault is reported once.
pub fn check(model: &Model, context: &Context) -> Vec<Diagnostic> {
    let mut scope = Scope::new(context, context.executor_or_serial());
    let room = try_claim_model(model).map(|()| scope.import(model));
    let shapes = Inference::new(&scope, Assume::Nothing);
    let mut checker = Checker { context, shapes, found: Vec::new() };
    if let Err(error) = room.and_then(|()| require_opsets(model)) {
        checker.report(Severity::Error, error);
        return checker.found;
    }
    if let Err(error) = sardonyx_onnx::verify_external_data(model) {
        checker.report(Severity::Error, error);
    }
    if let Err(error) = scope.check_no_internals(&model.graph.nodes) {
        checker.report(Severity::Error, error);
        return checker.found;
    }
    if !context.allows_unregistered()
        && let Err(error) = scope.check_supported(&model.graph.nodes)
    {
        checker.report(Severity::Error, error);
    }
    checker.declarations(&model.graph);
    let mut repaired = model.clone();
    for function in &mut repaired.functions {
        checker.define_once(&mut function.nodes, function.inputs.iter().cloned().collect(), &mut Vec::new());
    }
    checker.define_once_in(&mut repaired.graph, &mut Vec::new());
    checker.shapes.scope_mut().import(&repaired);
    checker.shapes.collect_faults();
    checker.nodes(&repaired.graph.nodes);
    model.graph.outputs.iter().for_each(|output| checker.output(output));
    checker.found.extend(unknown_attributes(model, context, Scrutiny::Thorough));
    checker.found.extend(missing_imports(model, context));
    checker.found.extend(scope.warnings().cloned());
    checker.found.extend(opset_conflicts(model));
    checker.found
}

/// The control-flow nodes and attributes that enclose a place, outermost first.
pub(super) type Path = Vec<(Name, Name)>;

pub(super) fn located(error: Error, path: &Path) -> Error {
    path.iter().rfold(error, |error, (node, attribute)| error.in_subgraph(node, attribute))
}

struct Checker<'a> {
    context: &'a Context,
    shapes: Inference,
    found: Vec<Diagnostic>,
}

impl Checker<'_> {
    fn report(&mut self, severity: Severity, error: Error) {
        self.found.push(Diagnostic::from_error(severity, &error));
    }

    fn report_at(&mut self, node: &Node, severity: Severity, error: Error) {
        // Unregistered operators have been listed together.
        if !(error.kind() == ErrorKind::Unsupported && error.message().starts_with("unsupported operator")) {
            self.found.push(self.context.diagnostics().about(node, severity, error));
        }
    }

    fn declarations(&mut self, graph: &Graph) {
        let (mut seen, inputs) = (NameSet::default(), graph.inputs.iter().map(|input| &input.name));
        inputs.for_each(|name| self.shapes.set(name.clone(), Descriptor::Unknown));
        if let Err(error) = self.shapes.declare_inputs(&graph.inputs) {
            self.report(Severity::Error, error);
        }
        for initializer in &graph.initializers {
            let name = &initializer.name;
            if !seen.insert(name.clone()) {
                self.report(Severity::Error, error!(InvalidModel, "initializer `{name}` is defined twice"));
            }
            self.shapes.set(name.clone(), initializer.value.clone().into());
        }
        for info in graph.inputs.iter().chain(&graph.outputs) {
            let problem = match &info.r#type {
                None => "has no type".to_owned(),
                Some(extended @ Type::Extended(..)) => {
                    let message =
                        error!(Unsupported, "`{}` has the type {extended}, which ONNX lacks", info.name);
                    self.report(Severity::Error, message);
                    continue;
                }
                Some(opaque @ Type::Opaque { domain, name })
                    if self.context.dialect(domain).and_then(|own| own.opaque_type(name)).is_none() =>
                {
                    format!("has the unregistered type {opaque}")
                }
                _ => continue,
            };
            self.report(Severity::Warning, error!(InvalidModel, "`{}` {problem}", info.name));
        }
    }

    fn define_once_in(&mut self, graph: &mut Graph, path: &mut Path) {
        let given = graph.inputs.iter().map(|x| &x.name).chain(graph.initializers.iter().map(|x| &x.name));
        self.define_once(&mut graph.nodes, given.cloned().collect(), path);
    }

    /// Reports each output that is defined already, in subgraphs too, and renames it so that the check goes on.
    fn define_once(&mut self, nodes: &mut [Node], mut defined: NameSet, path: &mut Path) {
        for node in nodes {
            for index in 0..node.outputs.len() {
                let name = node.outputs[index].clone();
                if !name.is_empty() && !defined.insert(name.clone()) {
                    let error = located(error!(InvalidModel, "`{name}` is defined twice"), path);
                    self.report_at(node, Severity::Error, error);
                    node.outputs[index] = format!("{name} (again, {})", self.found.len()).into();
                }
            }
            let label = node.label().clone();
            for attribute in &mut node.attributes {
                for graph in attribute.value.graphs_mut() {
                    path.push((label.clone(), attribute.name.clone()));
                    self.define_once_in(Arc::make_mut(graph), path);
                    path.pop();
                }
            }
        }
    }

    fn nodes(&mut self, nodes: &[Node]) {
        let computed: NameSet = nodes.iter().flat_map(|node| &node.outputs).cloned().collect();
        for node in nodes {
            for name in reads(node).filter(|name| !computed.contains(name)) {
                if self.shapes.get(&name).is_none() {
                    self.report_at(
                        node,
                        Severity::Error,
                        error!(InvalidModel, "input `{name}` is not defined anywhere"),
                    );
                    self.shapes.set(name, Descriptor::Unknown);
                }
            }
        }
        let order = match execution_order(nodes, &|name| self.shapes.get(name).is_some(), None) {
            Ok(order) if order.is_sorted() => order,
            Ok(order) => {
                self.report(
                    Severity::Warning,
                    error!(InvalidModel, "the nodes are not in an order in which they can run"),
                );
                order
            }
            Err(cycle) => {
                self.report(Severity::Error, cycle);
                computed.into_iter().for_each(|name| self.shapes.set(name, Descriptor::Unknown));
                (0..nodes.len()).collect()
            }
        };
        for node in order.into_iter().map(|index| &nodes[index]) {
            let earlier = self.shapes.faults().len();
            let shaped = contained(|| self.shapes.infer_node(node.clone()));
            let inlined = self.shapes.faults()[earlier..].to_vec();
            inlined.into_iter().for_each(|fault| self.report_at(node, Severity::Error, fault));
            match shaped {
                Ok(shaped) => self.bodies(&shaped, &mut Vec::new(), Severity::Error),
                Err(error) => {
                    let is_final = error.kind() == ErrorKind::Limit;
                    self.report_at(node, Severity::Error, error);
                    node.outputs.iter().for_each(|name| self.shapes.set(name.clone(), Descriptor::Unknown));
                    if is_final {
                        return computed_as_unknown(nodes, &mut self.shapes);
                    }
                }
            }
        }
    }

    /// A branch that cannot run is only a warning, since exporters write some that are never taken.
    fn bodies(&mut self, node: &ShapedNode, path: &mut Path, severity: Severity) {
        match &node.form {
            Form::Expanded(parts) => parts.iter().for_each(|part| self.bodies(part, path, severity)),
            Form::Direct(direct) => {
                let severity = if node.node.op_type == "If" { Severity::Warning } else { severity };
                for body in &direct.bodies {
                    path.push((node.node.label().clone(), body.attribute.clone()));
                    let faults =
                        body.graph.as_ref().map_or_else(std::slice::from_ref, |own| own.shapes.faults());
                    for fault in faults {
                        self.report_at(&node.node, severity, located(fault.clone(), path));
                    }
                    for inner in body.graph.iter().flat_map(|graph| &graph.nodes) {
                        self.bodies(inner, path, severity);
                    }
                    path.pop();
                }
            }
            Form::Late => {}
        }
    }

    fn output(&mut self, output: &ValueInfo) {
        let name = &output.name;
        let Some(inferred) = self.shapes.get(name) else {
            return self
                .report(Severity::Error, error!(InvalidModel, "output `{name}` is not defined anywhere"));
        };
        let Some(Type::Tensor(declared)) = &output.r#type else { return };
        let size_differs = |(declared, dim): (&DeclaredDim, &Dim)| matches!((declared, dim.as_const()), (DeclaredDim::Size(a @ 0..), Some(b)) if *a != b);
        let shapes = declared.shape.as_deref().zip(inferred.shape());
        if declared.dtype.zip(inferred.dtype()).is_some_and(|(a, b)| a != b)
            || shapes.is_some_and(|(a, b)| a.len() != b.len() || a.iter().zip(b).any(size_differs))
        {
            let message = error!(InvalidModel, "output `{name}` is declared as {declared} but is {inferred}");
            self.report(Severity::Warning, message);
        }
    }
}

fn computed_as_unknown(nodes: &[Node], shapes: &mut Inference) {
    nodes
        .iter()
        .flat_map(|node| &node.outputs)
        .for_each(|name| shapes.set(name.clone(), Descriptor::Unknown));
}
