//! Moving a model to another opset of the standard domain.

use sardonyx_ir::claims::try_copy;
use sardonyx_ir::model::{Graph, Model, Node, Opset, ValueInfo, canonical_domain};
use sardonyx_ir::{Context, Descriptor, Error, ErrorKind, Name, NameSet, Result, Scope};
use sardonyx_ir::{bail, ensure, error, imported_version, reads};

use super::formulas;
use super::signatures::Signature;
use super::steps::Step;
use crate::shapes::ShapesContext;
use crate::tools::compare::tally::shapes_of;
use crate::tools::conformity::versions;
use crate::tools::emit::{Emitter, Names, freeze_defaults, hoist_constants, is_standard, subgraphs_mut};

/// Before this, operators do not broadcast as NumPy does.
const OLDEST: u32 = 7;

/// The first opset of each version of the file format, from version 4 on.
const IR_VERSIONS: [u32; 11] = [0, 10, 11, 12, 15, 19, 21, 23, 24, 25, 28];

pub fn to_opset(model: Model, to: u32, context: &Context) -> Result<Model> {
    let newest = context.dialect("").map_or(OLDEST, |dialect| dialect.latest_opset());
    ensure!(
        (OLDEST..=newest).contains(&to),
        InvalidInput,
        "the opset must be from {OLDEST} to {newest}, not {to}"
    );
    match converted(try_copy(&model)?, to, context) {
        // Inlining and folding can make the types and constants known that a node's conversion needs.
        Err(refusal) if refusal.kind() == ErrorKind::Unsupported => {
            let simplified =
                crate::tools::optimize::simplified(model, Scope::new(context, context.executor_or_serial()));
            converted(simplified.map_err(|_| refusal)?, to, context)
        }
        result => result,
    }
}

fn converted(mut model: Model, to: u32, context: &Context) -> Result<Model> {
    let from = imported_version(&model.opsets, "").unwrap_or(to);
    if model.ir_version < 4 {
        freeze_defaults(&mut model.graph);
    }
    let (shapes, names) = (shapes_of(&model, context), Names::of([&model.graph]));
    let mut converter = Converter { context, names: &names, from, to, refusals: Vec::new() };
    converter.graph(&mut model.graph, Some(&shapes));
    let mut refusals = converter.refusals;
    for function in &mut model.functions {
        let mut body = Graph::default();
        body.nodes = std::mem::take(&mut function.nodes);
        [body.inputs, body.outputs] = [&function.inputs, &function.outputs]
            .map(|names| names.iter().map(|name| ValueInfo::new(name, None)).collect());
        let (names, from) = (Names::of([&body]), imported_version(&function.opsets, "").unwrap_or(from));
        let mut converter = Converter { context, names: &names, from, to, refusals };
        converter.nodes(&mut body, None);
        (function.nodes, refusals) = (body.nodes, converter.refusals);
        import(&mut function.opsets, to);
    }
    if let Some((first, others)) = refusals.split_first() {
        const MOST_LISTED: usize = 8;
        let mut seen = std::collections::HashSet::from([first.message()]);
        let kinds = others.iter().filter(|other| seen.insert(other.message())).take(MOST_LISTED);
        let error = kinds.fold(first.clone(), |error, other| error.with_note(format!("also {other}")));
        return Err(
            error.with_note(format!("nodes that cannot be converted to opset {to}: {}", refusals.len()))
        );
    }
    import(&mut model.opsets, to);
    let needed = 3 + IR_VERSIONS.iter().filter(|&&first| first <= to).count() as i64;
    let is_plain = model.functions.is_empty() && model.opsets.iter().all(|own| own.domain != "ai.onnx.ml");
    // An older runtime refuses a newer file format, whatever is in it.
    model.ir_version = if to < from && is_plain { needed } else { needed.max(model.ir_version) };
    Ok(model)
}

fn import(opsets: &mut Vec<Opset>, version: u32) {
    opsets.retain(|own| !canonical_domain(&own.domain).is_empty());
    opsets.insert(0, Opset::new("", version.into()));
}

/// What a conversion may ask about the values around a node.
#[derive(Clone, Copy)]
pub struct Surroundings<'a> {
    shapes: Option<&'a ShapesContext>,
    /// The values that something reads.
    pub used: &'a NameSet,
}

impl Surroundings<'_> {
    pub fn describe(&self, name: &Name) -> &Descriptor {
        self.shapes.and_then(|shapes| shapes.get(name)).unwrap_or(&Descriptor::Unknown)
    }
}

struct Converter<'a> {
    context: &'a Context,
    names: &'a Names,
    from: u32,
    to: u32,
    refusals: Vec<Error>,
}

impl Converter<'_> {
    fn graph(&mut self, graph: &mut Graph, shapes: Option<&ShapesContext>) {
        self.nodes(graph, shapes);
        // Until opset 9 a Constant holds only floats.
        if self.to < 9 {
            hoist_constants(graph);
        }
        // Faults of the graph are not for a conversion to report.
        let _ = graph.tidy();
    }

    fn nodes(&mut self, graph: &mut Graph, shapes: Option<&ShapesContext>) {
        let used = graph
            .nodes
            .iter()
            .flat_map(reads)
            .chain(graph.outputs.iter().map(|own| own.name.clone()))
            .collect();
        for (index, mut node) in std::mem::take(&mut graph.nodes).into_iter().enumerate() {
            let holders =
                node.attributes.iter().flat_map(|own| own.value.graphs().iter().map(|_| own.name.clone()));
            for (attribute, body) in Vec::from_iter(holders).iter().zip(subgraphs_mut(&mut node)) {
                self.graph(body, shapes.and_then(|shapes| shapes.child(index, attribute)));
            }
            let around = Surroundings { shapes, used: &used };
            if let Err(refusal) = self.node(node.clone(), self.from, around, &mut graph.nodes) {
                self.refusals.push(refusal.with_kind(ErrorKind::Unsupported).at(&node));
            }
        }
    }

    /// Appends what stands in the new opset for `node`, which is of the opset `from`.
    fn node(&self, node: Node, from: u32, around: Surroundings, into: &mut Vec<Node>) -> Result<()> {
        let (to, e) = (self.to, Emitter::new(self.names, node.label()));
        // ONNX Runtime has its own normalisations in the standard domain, which mean the same in every opset.
        let is_vendors =
            node.op_type.ends_with("LayerNormalization") && Signature::of(&node.op_type, from).is_none();
        if !is_standard(&node) || is_vendors || from == to {
            into.push(node);
            return Ok(());
        }
        let op_type = node.op_type.clone();
        ensure!(Signature::is_published(&op_type), Unsupported, "the standard has no such operator");
        let changes = Vec::from_iter(versions(&node).into_iter().flatten().map(|(since, _)| since));
        let next = match from < to {
            true => changes.iter().find(|&&since| from < since && since <= to),
            false => changes.iter().rfind(|&&since| to < since && since <= from),
        };
        let Some(&version) = next else {
            admitted(&node, to, around)?;
            into.push(node);
            return Ok(());
        };
        let step = Step { node, version, around, e: &e };
        // The opset of the nodes that the step emits.
        let written_in = match from < to {
            true => step.up().map(|()| version)?,
            false if Signature::of(&op_type, version - 1).is_none() => formulas::spell_out(step)?,
            false => step.down().map(|()| version - 1)?,
        };
        let parts = e.finish();
        let inner = (parts.len() > 1).then(|| self.describe(&parts, written_in, around));
        let used = parts.iter().flat_map(|part| &part.inputs).cloned();
        let outer = parts.iter().flat_map(|part| &part.outputs).filter(|name| around.used.contains(name));
        let used = used.chain(outer.cloned()).collect();
        let around = Surroundings { shapes: inner.as_ref().or(around.shapes), used: &used };
        parts.into_iter().try_for_each(|part| match written_in == to {
            true => admitted(&part, to, around).map(|()| into.push(part)),
            false => self.node(part, written_in, around, into),
        })
    }

    /// The shapes of what new nodes read and make, which their own steps may need.
    fn describe(&self, parts: &[Node], opset: u32, around: Surroundings) -> ShapesContext {
        let mut shapes = ShapesContext::with_operators(self.context);
        shapes.set_opset("", opset);
        for part in parts {
            for name in reads(part) {
                if !shapes.has(&name) {
                    shapes.set(name.clone(), around.describe(&name).clone());
                }
            }
            // A node that cannot be inferred only leaves its outputs unknown.
            let _ = shapes.infer_node(part);
        }
        shapes
    }
}

/// Fails unless `opset` has the node's operator with its attributes and types.
fn admitted(node: &Node, opset: u32, around: Surroundings) -> Result<()> {
    let op_type = &node.op_type;
    let Some(signature) = Signature::of(op_type, opset) else {
        bail!(Unsupported, "opset {opset} has no {op_type}, and no equivalent is known")
    };
    let version = versions(node).into_iter().flatten().take_while(|(since, _)| *since <= opset).last();
    for name in node.attributes.iter().map(|own| &own.name).filter(|name| !name.starts_with("__")) {
        let is_known = version.is_some_and(|(_, names)| names.split(',').any(|own| name == own));
        ensure!(is_known, Unsupported, "in opset {opset}, {op_type} has nothing like the attribute `{name}`");
    }
    let is_variadic = |side| {
        (0..=opset + 32)
            .filter_map(|x| Signature::of(op_type, x))
            .all(|x| x.count(side) <= signature.count(side))
    };
    for (side, names) in [&node.inputs, &node.outputs].into_iter().enumerate() {
        let role = ["input", "output"][side];
        let has_room =
            names.len() <= signature.count(side) || is_variadic(side) || (side, &**op_type) == (0, "Scan");
        ensure!(has_room, Unsupported, "in opset {opset}, {op_type} has no {role} {}", names.len() - 1);
        // Constants become initializers where they must.
        for (position, name) in names.iter().enumerate().filter(|_| op_type != "Constant") {
            let value = around.describe(name);
            if !signature.admits(side, position, value) {
                let kind = value.dtype().map_or("a sequence or an optional", |dtype| dtype.name());
                return Err(error!(
                    Unsupported,
                    "in opset {opset}, {op_type} cannot have {kind} as {role} {position}"
                ));
            }
        }
    }
    Ok(())
}
