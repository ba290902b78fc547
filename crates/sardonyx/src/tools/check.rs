//! Finding everything that is wrong with a model.

use sardonyx_cpu::Executor;
use sardonyx_ir::model::{Graph, Model, Node, Type, ValueInfo};
use sardonyx_ir::{Assume, Context, Descriptor, Diagnostic, Error, ErrorKind, Form, Name, NameSet, Scope};
use sardonyx_ir::{Severity, ShapedNode, ShapesContext, error, execution_order, reads};

use crate::session::contained;

/// Every problem of a model: errors, which keep it from running, and warnings, which other tools may refuse.
///
/// A faulty node's outputs count as unknown, so one fault is reported once. Within a subgraph or a function
/// only the first fault is found.
pub fn check(model: &Model, context: &Context) -> Vec<Diagnostic> {
    let mut scope = Scope::new(context, Executor::serial());
    scope.import(model);
    let mut checker =
        Checker { context, shapes: ShapesContext::new(&scope, Assume::Nothing), found: Vec::new() };
    if let Err(error) = sardonyx_onnx::verify_external_data(model) {
        checker.report(Severity::Error, error);
    }
    if model.opsets.is_empty() {
        checker.report(
            Severity::Error,
            error!(InvalidModel, "the model imports no opset, so its operators have no meaning"),
        );
        return checker.found;
    }
    if !context.allows_unregistered()
        && let Err(error) = scope.check_supported(&model.graph.nodes)
    {
        checker.report(Severity::Error, error);
    }
    checker.declarations(&model.graph);
    checker.nodes(&model.graph);
    model.graph.outputs.iter().for_each(|output| checker.output(output));
    checker.found
}

struct Checker<'a> {
    context: &'a Context,
    shapes: ShapesContext,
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

    /// The nodes without those outputs that are defined already, which are reported.
    fn with_single_definitions(&mut self, graph: &Graph) -> (Vec<Node>, NameSet) {
        let (mut nodes, mut computed) = (graph.nodes.clone(), NameSet::default());
        for (node, original) in nodes.iter_mut().zip(&graph.nodes) {
            for name in node.outputs.iter_mut().filter(|name| !name.is_empty()) {
                if self.shapes.get(name).is_some() || !computed.insert(name.clone()) {
                    self.report_at(
                        original,
                        Severity::Error,
                        error!(InvalidModel, "`{name}` is defined twice"),
                    );
                    *name = format!("{name} (again, {})", self.found.len()).into();
                }
            }
        }
        (nodes, computed)
    }

    fn nodes(&mut self, graph: &Graph) {
        let (nodes, computed) = self.with_single_definitions(graph);
        for node in &nodes {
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
        let order = match execution_order(&nodes, &|name| self.shapes.get(name).is_some(), None) {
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
            match contained(|| self.shapes.infer_node(node.clone())) {
                Ok(shaped) => self.bodies(&shaped, &mut Vec::new()),
                Err(error) => {
                    let is_final = error.kind() == ErrorKind::Limit;
                    self.report_at(node, Severity::Error, error);
                    node.outputs.iter().for_each(|name| self.shapes.set(name.clone(), Descriptor::Unknown));
                    if is_final {
                        return computed_as_unknown(&nodes, &mut self.shapes);
                    }
                }
            }
        }
    }

    /// A branch that cannot run is only a warning, since exporters write some that are never taken.
    fn bodies(&mut self, node: &ShapedNode, path: &mut Vec<(Name, Name)>) {
        match &node.form {
            Form::Expanded(parts) => parts.iter().for_each(|part| self.bodies(part, path)),
            Form::Direct(direct) => {
                for body in &direct.bodies {
                    path.push((node.node.label().clone(), body.attribute.clone()));
                    match &body.graph {
                        Ok(graph) => graph.nodes.iter().for_each(|inner| self.bodies(inner, path)),
                        Err(error) => {
                            let located = path.iter().rfold(error.clone(), |error, (node, attribute)| {
                                error.in_subgraph(node, attribute)
                            });
                            let severity =
                                if node.node.op_type == "If" { Severity::Warning } else { Severity::Error };
                            self.report_at(&node.node, severity, located);
                        }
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
        let size_differs = |(declared, dim): (&crate::model::DeclaredDim, &sardonyx_dim::Dim)| matches!((declared, dim.as_const()), (crate::model::DeclaredDim::Size(a @ 0..), Some(b)) if *a != b);
        let shapes = declared.shape.as_deref().zip(inferred.shape());
        if declared.dtype.zip(inferred.dtype()).is_some_and(|(a, b)| a != b)
            || shapes.is_some_and(|(a, b)| a.len() != b.len() || a.iter().zip(b).any(size_differs))
        {
            let message = error!(InvalidModel, "output `{name}` is declared as {declared} but is {inferred}");
            self.report(Severity::Warning, message);
        }
    }
}

fn computed_as_unknown(nodes: &[Node], shapes: &mut ShapesContext) {
    nodes
        .iter()
        .flat_map(|node| &node.outputs)
        .for_each(|name| shapes.set(name.clone(), Descriptor::Unknown));
}
