//! Finding whether a file's blocks have 8 channels or 16.
//!
//! ONNX Runtime takes the size from the processor and does not write it down, but nearly all files give it away: by
//! a count of channels that only one size allows, by the zeros that fill up a block of weights, or by the period with
//! which the weights' magnitudes recur.

use std::collections::HashMap;

use sardonyx_cpu::{Architecture, Feature, Processor};
use sardonyx_ir::elements::to_ints;
use sardonyx_ir::model::{Attribute, AttributeValue, Model, Node};
use sardonyx_ir::{Diagnostic, Severity, Survey};

use super::DOMAIN;
use crate::support::prelude::*;

const ATTRIBUTE: &str = "block_size";
const SMALL: usize = 8;
const LARGE: usize = 16;

/// The block size of the model that a node is in.
pub(super) fn of(attrs: &Attrs) -> usize {
    attrs.implied(ATTRIBUTE).unwrap_or_else(of_this_processor)
}

/// The size that ONNX Runtime would read any file with here.
fn of_this_processor() -> usize {
    let processor = Processor::current();
    let is_large =
        processor.architecture == Some(Architecture::Aarch64) || processor.features.has(Feature::Avx512F);
    if is_large { LARGE } else { SMALL }
}

pub(super) fn survey(model: &Model) -> Survey {
    let graphs = model.graph.with_subgraphs();
    let initializers = graphs.iter().flat_map(|graph| &graph.initializers);
    let constants = initializers.map(|own| (&own.name, &own.value)).collect();
    let mut clues = Clues { constants, blocked: HashMap::new(), filters: Vec::new() };
    let found = graphs.iter().flat_map(|graph| &graph.nodes).find_map(|node| clues.read(node));
    let found = found.or_else(|| clues.filters.iter().find_map(|filters| by_padding(filters)));
    let found = found.or_else(|| by_magnitudes(&clues.filters));
    let block = found.unwrap_or_else(of_this_processor);
    // Only filters are stored in an order that depends on the size.
    let warning = (found.is_none() && !clues.filters.is_empty()).then(|| {
        let doubt = error!(
            InvalidModel,
            "the file does not show whether its `{DOMAIN}` weights are in blocks of {SMALL} channels or {LARGE}; \
             {block} is assumed, as ONNX Runtime does on this processor"
        );
        let advice = "if it was saved on another kind of processor, the results are wrong: use the original model";
        Diagnostic::from_error(Severity::Warning, &doubt.with_note(advice))
    });
    Survey { attributes: vec![Attribute::new(ATTRIBUTE, block)], warning }
}

/// What has been seen of a model so far.
struct Clues<'a> {
    constants: HashMap<&'a Name, &'a Constant>,
    /// The values that are blocked, with their channels where a convolution has fixed those.
    blocked: HashMap<&'a Name, Option<usize>>,
    /// The weights of the convolutions.
    filters: Vec<&'a Constant>,
}

impl<'a> Clues<'a> {
    /// Takes in the next node, and gives the block size if only one fits it.
    fn read(&mut self, node: &'a Node) -> Option<usize> {
        let (input, output) = (self.blocked.get(node.inputs.first()?).copied(), node.outputs.first()?);
        let constant = node.inputs.get(1).and_then(|name| self.constants.get(name).copied());
        let number = |name| match node.attribute(name) {
            Some(&AttributeValue::Int(value)) => usize::try_from(value).ok().filter(|&value| value > 0),
            _ => None,
        };
        let (channels, block) = match (node.domain == DOMAIN, node.op_type.as_str()) {
            (true, "ReorderOutput") => {
                let padding = input??.checked_sub(number("channels")?)?;
                return (padding >= SMALL).then_some(LARGE);
            }
            (true, "Conv") => match constant.map(Constant::shape) {
                Some(&[filters, channels, _, _]) => {
                    self.filters.extend(constant);
                    (
                        Some(filters),
                        by_shape(filters, channels, number("group").unwrap_or(1), input.is_some()),
                    )
                }
                _ => (None, None),
            },
            (true, _) => (input.flatten(), None),
            // Images that broadcast are first given their true shape, whose last axis is the block.
            (false, "Reshape") => (input?, constant.and_then(last_of_five)),
            (false, "Concat") => (input.map(|_| None)?, None),
            (false, _) => (input?, None),
        };
        self.blocked.insert(output, channels);
        block
    }
}

fn last_of_five(shape: &Constant) -> Option<usize> {
    let sizes = to_ints((shape.len() == 5).then(|| shape.load())?.ok()?.view()).ok()?;
    [SMALL, LARGE].into_iter().find(|&block| sizes[4] == block as i64)
}

/// The only block size, if there is one, that allows a convolution with `filters` of `channels` each.
fn by_shape(filters: usize, channels: usize, groups: usize, reads_blocked: bool) -> Option<usize> {
    let allows = |block: usize| match channels {
        1 if filters == groups => filters.is_multiple_of(block),
        _ if channels < block => !reads_blocked && (filters / groups).is_multiple_of(block),
        _ => reads_blocked && channels.is_multiple_of(block) && (filters / groups).is_multiple_of(block),
    };
    only(allows)
}

/// The only block size, if there is one, under which the zeros among the last filters are just padding: whole
/// filters and whole channels that fill up the last block of either. Under the other size they look scattered.
fn by_padding(weights: &Constant) -> Option<usize> {
    let (&[filters, channels, ..], tensor) = (weights.shape(), weights.load().ok()?) else { return None };
    let elements = tensor.as_slice::<f32>().ok()?;
    let filter_len = elements.len().checked_div(filters)?;
    let tail = &elements[elements.len().checked_sub(LARGE * filter_len)?..];
    // Filters of one element lie in the same order under either size.
    (filter_len > 1 && tail.contains(&0.0)).then_some(())?;
    let taps = filter_len / channels;
    only(|block| {
        let inner = if channels < block { 1 } else { block };
        let (mut real_filters, mut real_channels, mut count) = (0, 0, 0);
        for position in (0..tail.len()).filter(|&position| tail[position] != 0.0) {
            let (outer, run) = (position / (block * filter_len), position / block % filter_len);
            real_filters = real_filters.max(outer * block + position % block + 1);
            real_channels = real_channels.max(run / (taps * inner) * inner + run % inner + 1);
            count += 1;
        }
        count == real_filters * real_channels * taps
            && real_filters + block > LARGE
            && real_channels + inner > channels
    })
}

/// The block size that most samples of the weights speak for, if hardly any speak against it.
fn by_magnitudes(all: &[&Constant]) -> Option<usize> {
    const SAMPLES_PER_LAYER: usize = 4;
    const FEWEST_VOTES: usize = 4;
    let mut votes = Vec::new();
    for weights in all.iter().filter(|weights| weights.shape()[1] >= LARGE && !weights.is_empty()) {
        let (tensor, filter_len) = (weights.load().ok()?, weights.len() / weights.shape()[0]);
        let samples = tensor.as_slice().ok()?.chunks_exact(LARGE * filter_len).take(SAMPLES_PER_LAYER);
        votes.extend(samples.map(vote));
    }
    let count = |block| votes.iter().filter(|&&vote| vote == Some(block)).count();
    let decided = count(SMALL) + count(LARGE);
    only(|block| count(block) >= FEWEST_VOTES.max(votes.len() / 3) && 10 * count(block) >= 9 * decided)
}

/// The block size that the weights of 16 filters clearly speak for, if any.
///
/// Trained filters differ in magnitude, and the weights are runs of 8 elements from 8 filters. With blocks of 16,
/// even and odd runs belong to different filters. With blocks of 8, the first and second half of the runs do. So
/// the true division is the one across which the magnitudes differ far more. Random weights favour neither.
fn vote(weights: &[f32]) -> Option<usize> {
    const CLEAR_RATIO: f64 = 4.0;
    let runs = weights.as_chunks::<SMALL>().0;
    let mut squares = [[f64::MIN_POSITIVE; SMALL]; 4];
    for (index, run) in runs.iter().enumerate() {
        let quarter = &mut squares[2 * usize::from(index >= runs.len() / 2) + index % 2];
        quarter.iter_mut().zip(run).for_each(|(sum, &x)| *sum += f64::from(x).powi(2));
    }
    // Taking away the mean leaves out what the channels that a quarter reads do to all of its filters.
    let levels = squares.map(|quarter| {
        let logarithms = quarter.map(f64::ln);
        logarithms.map(|own| own - logarithms.iter().sum::<f64>() / SMALL as f64)
    });
    let gap = |a: usize, b: usize| levels[a].iter().zip(levels[b]).map(|(a, b)| (a - b).powi(2)).sum::<f64>();
    let (by_half, by_parity) = (gap(0, 2) + gap(1, 3), gap(0, 1) + gap(2, 3));
    only(
        |block| {
            if block == SMALL { by_half > CLEAR_RATIO * by_parity } else { by_parity > CLEAR_RATIO * by_half }
        },
    )
}

/// The block size that `fits`, unless both or neither do.
fn only(fits: impl Fn(usize) -> bool) -> Option<usize> {
    match (fits(SMALL), fits(LARGE)) {
        (true, false) => Some(SMALL),
        (false, true) => Some(LARGE),
        _ => None,
    }
}
