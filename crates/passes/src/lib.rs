//! Graph rewrites, a file per rewrite or tight family.
//!
//! A rule matches what nodes compute, after expansion, so one rule serves every opset and exporter that
//! writes the same arithmetic. It checks the meaning; the engine proves that shapes and types are kept.
//!
//! This crate is internal to Sardonyx: depend on `sardonyx` instead.
#![forbid(unsafe_code)]

mod activation;
mod attention;
mod blocked;
mod branches;
mod carried;
mod chain;
mod columns;
mod convolution;
mod duplicates;
mod epilogue;
mod layout;
mod matching;
mod norm;
mod operators;
mod padding;
mod parts;
mod pooling;
mod precision;
mod products;
mod quantized;
mod requantize;
mod reshaped_convolution;
mod reshaping;
mod rotary;
mod rows;
mod rowwise;
mod selection;
mod separable;
mod siblings;
pub mod simplify;
#[cfg(test)]
mod testing;
mod trivial;
mod weight_only;

pub use carried::growing_axis;
pub use padding::Padding;
use sardonyx_ir::{Goal, Rewrite, Rule, ShapedGraph, apply_rewrites, rewrite_for, run_pass};

/// Removes what a run does not need, and changes nothing else.
pub fn prune(graph: ShapedGraph) -> ShapedGraph {
    apply_rewrites(graph, &[])
}

/// Rewrites a graph into the internal operators that run it fastest.
pub fn fuse(graph: ShapedGraph, padding: Padding) -> ShapedGraph {
    // Patterns are recognised before layouts change or epilogues take their nodes apart.
    let stages: [&[&[Rule]]; 10] = [
        &[precision::RULES],
        &[blocked::RULES],
        &[activation::RULES, norm::RULES, attention::RULES, rotary::RULES, quantized::RULES],
        &[layout::RULES],
        &[
            attention::RULES,
            norm::RULES,
            carried::RULES,
            products::RULES,
            quantized::CONVOLVE,
            branches::RULES,
            epilogue::RULES,
            columns::RULES,
            rotary::RULES,
        ],
        &[rows::RULES, epilogue::RULES, convolution::RULES, reshaped_convolution::RULES],
        &[epilogue::FLUSH, attention::LAST, pooling::FIRST],
        &[requantize::RULES, separable::RULES, pooling::RULES],
        &[convolution::LAST],
        &[chain::RULES, siblings::RULES, carried::LAST, rotary::LAST],
    ];
    let always = [trivial::RULES, reshaping::RULES, duplicates::RULES];
    let stages = stages.map(|own| {
        always.iter().chain(own).copied().flatten().map(|rule| rule as &dyn Rewrite).collect::<Vec<_>>()
    });
    let mut is_skipped = true;
    let graph = run_pass("fuse", with_custom_rewrites(graph), |mut graph| {
        is_skipped = false;
        if weight_only::may_apply(&graph) {
            graph = rewrite_for(Goal::AsWritten, graph, &[&[&weight_only::RULE]]);
        }
        graph = apply_rewrites(graph, &stages.each_ref().map(Vec::as_slice));
        if let Some(compaction) = padding::Compaction::prepare(&mut graph, padding) {
            graph = apply_rewrites(graph, &[&[&compaction], &[&duplicates::RULES[0]]]);
        }
        // This comes last, since no other rule sees through a chain that reads parts.
        if parts::may_apply(&graph) {
            graph = apply_rewrites(graph, &[&[&parts::RULES[0], &parts::RULES[1]]]);
        }
        graph
    });
    if is_skipped { prune(graph) } else { graph }
}

/// Applies the context's own rewrites, which see operators as the model writes them.
fn with_custom_rewrites(graph: ShapedGraph) -> ShapedGraph {
    let context = graph.shapes.scope().context().clone();
    match Vec::from_iter(context.rewrites()).as_slice() {
        [] => graph,
        rules => run_pass("custom rewrites", graph, |graph| rewrite_for(Goal::AsWritten, graph, &[rules])),
    }
}
