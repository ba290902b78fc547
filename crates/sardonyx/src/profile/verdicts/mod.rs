//! Conclusions from a profile, in plain words. Each is a function of the data alone.

use std::collections::{BTreeMap, BTreeSet};

use sardonyx_cpu::{Feature, RegionEvent};
use sardonyx_ir::Diagnostic;
use serde::Serialize;

use super::{NodeProfile, Profile};

/// Something that costs time, and what to do about it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Verdict {
    /// What was found.
    pub kind: VerdictKind,
    /// The fraction of the run that it concerns.
    pub share: f64,
    /// The finding, as a sentence.
    pub message: String,
}

/// What a [`Verdict`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum VerdictKind {
    /// Much of the run is not divided among the threads.
    SmallRegions,
    /// Threads had work and no core to do it on.
    WaitedForCore,
    /// An operator that matters runs without vector code.
    PortableKernel,
    /// Nodes that matter are planned anew in each run.
    LatePath,
    /// A fusion nearly applied.
    DeclinedFusion,
    /// The run is limited by reading the weights.
    WeightBound,
    /// The record is incomplete.
    DroppedEvents,
    /// Nodes that matter have a vector kernel, and are still far below the ceiling.
    BelowCeiling,
}

/// A node or operator is worth a word from this share of the run on.
const NOTABLE: f64 = 0.05;
/// A property of the whole run is worth a word from this share on.
const LARGE: f64 = 0.25;

pub(super) fn judge(profile: &Profile, remarks: &[Diagnostic]) -> Vec<Verdict> {
    let rules = [small_regions, waited_for_core, late_path, weight_bound, dropped_events];
    let mut verdicts: Vec<_> = rules.iter().filter_map(|rule| rule(profile)).collect();
    verdicts.extend(portable_kernels(profile));
    verdicts.extend(below_ceiling(profile));
    verdicts.extend(declined_fusions(profile, remarks));
    verdicts.sort_by(|a, b| b.share.total_cmp(&a.share));
    verdicts
}

/// A verdict that starts with its share, if that reaches `least`.
fn spent(kind: VerdictKind, share: f64, least: f64, rest: &str) -> Option<Verdict> {
    let message = format!("{:.0}% of the time {rest}", 100.0 * share);
    (share >= least).then_some(Verdict { kind, share, message })
}

fn share_of<'a>(profile: &Profile, nodes: impl IntoIterator<Item = &'a NodeProfile>) -> f64 {
    profile.share(nodes.into_iter().map(|node| node.time_ns).sum())
}

/// Whether a region got fewer threads than it had work for, as it does when the pool is short of cores.
fn is_held_back(region: &RegionEvent) -> bool {
    let parts = region.total_iterations.div_ceil(region.grain_size);
    !region.nested_inline && region.admitted_threads < region.requested_threads.min(parts)
}

fn small_regions(profile: &Profile) -> Option<Verdict> {
    let threads = Some(profile.threads).filter(|&threads| threads > 1 && profile.dropped_events == 0)?;
    let wide =
        profile.regions.iter().filter(|region| region.admitted_threads == threads || is_held_back(region));
    let share = 1.0 - profile.share(wide.map(|region| region.wall_time_ns).sum());
    let rest = format!(
        "is serial or in regions too small for {threads} threads: try a larger batch, or more runs at once on \
         fewer threads each"
    );
    spent(VerdictKind::SmallRegions, share, LARGE, &rest)
}

fn waited_for_core(profile: &Profile) -> Option<Verdict> {
    // A sleeping thread that has a core wakes well within this time.
    const WAKING_NS: u64 = 200_000;
    let missed = profile.regions.iter().filter(|region| {
        is_held_back(region)
            || region.wall_time_ns > WAKING_NS && region.observed_threads < region.admitted_threads
    });
    let (time, attended) = missed.fold((0, 0), |(time, attended), region| {
        (time + region.wall_time_ns, attended + region.wall_time_ns * region.observed_threads as u64)
    });
    // A thread that came may still have lost its core for much of the region.
    let queued = profile.core_wait_ns.unwrap_or(0);
    let running = ((1.0 - profile.share(queued)) * profile.threads as f64) as u64;
    let threads = if queued > time { running } else { attended.checked_div(time)? }.max(1);
    let advice =
        if profile.threads > 1 { format!("try --threads {threads}") } else { "the machine is busy".into() };
    let rest = format!("passed while threads waited for a core: {advice}");
    spent(VerdictKind::WaitedForCore, profile.share(time.max(queued)), LARGE, &rest)
}

fn late_path(profile: &Profile) -> Option<Verdict> {
    let late = profile.nodes.iter().filter(|node| node.late);
    let rest = format!(
        "is in nodes that are planned anew in each run whose sizes differ, such as `{}`, because a rank or an axis depends on the \
         data: make those constant",
        late.clone().max_by_key(|node| node.time_ns)?.name
    );
    spent(VerdictKind::LatePath, share_of(profile, late), NOTABLE, &rest)
}

fn weight_bound(profile: &Profile) -> Option<Verdict> {
    let ceilings = Some(profile.ceilings).filter(|own| profile.memory.weight_bytes > own.cache_bytes)?;
    let is_bound = |node: &&NodeProfile| {
        let reading = (node.weight_bytes * node.calls) as f64 / ceilings.memory_gbps;
        node.operations.is_some_and(|operations| reading > operations as f64 / ceilings.gflops)
    };
    let rest = "is in nodes limited by reading their weights: quantise them, or run a larger batch";
    spent(
        VerdictKind::WeightBound,
        share_of(profile, profile.nodes.iter().filter(is_bound)),
        2.0 * LARGE,
        rest,
    )
}

fn dropped_events(profile: &Profile) -> Option<Verdict> {
    let count = profile.dropped_events;
    let message = format!(
        "{count} events found no room, so the timeline and thread use are incomplete: raise the capacity"
    );
    (count > 0).then_some(Verdict { kind: VerdictKind::DroppedEvents, share: 0.0, message })
}

fn portable_kernels(profile: &Profile) -> Vec<Verdict> {
    let mut by_operator = BTreeMap::<&str, Vec<&NodeProfile>>::new();
    // Vector code would not help a node that is brief, is near the ceiling, or only runs a subgraph.
    let is_slow =
        |node: &&NodeProfile| node.time_ns > 10_000 * node.calls && node.time_ns / 10 > node.ideal_time_ns;
    let has_vectors =
        [Feature::Avx2, Feature::Neon].into_iter().any(|own| profile.processor.features.has(own));
    let portable = profile.nodes.iter().filter(|node| node.instruction_set == "portable" && !node.late);
    let holders: BTreeSet<&str> =
        profile.nodes.iter().filter_map(|node| Some(profile.nodes[node.parent?].operator.as_str())).collect();
    for node in portable
        .filter(|node| !holders.contains(node.operator.as_str()))
        .filter(|node| !has_vectors || is_slow(node))
    {
        by_operator.entry(&node.operator).or_default().push(node);
    }
    let verdict = |(operator, nodes): (&str, Vec<&NodeProfile>)| {
        let longest = nodes.iter().max_by_key(|node| node.time_ns)?;
        let reason = match longest.inputs.first() {
            _ if !has_vectors => {
                "neither AVX2 nor NEON may be used: see `sardonyx cpu` and SARDONYX_MAX_ISA".into()
            }
            Some(input) => format!("there is no vector kernel for this form of it on {}", input.dtype),
            None => "there is no vector kernel for it".into(),
        };
        let rest =
            format!("is in {operator} (`{}`), which uses the portable kernel because {reason}", longest.name);
        spent(VerdictKind::PortableKernel, share_of(profile, nodes), NOTABLE, &rest)
    };
    by_operator.into_iter().filter_map(verdict).collect()
}

fn below_ceiling(profile: &Profile) -> Vec<Verdict> {
    // A brief node is mostly the cost of starting it, and one without vector code has a verdict of its own.
    let is_slow = |node: &&NodeProfile| {
        node.time_ns > 10_000 * node.calls
            && node.time_ns / 4 > node.ideal_time_ns
            && node.operations.is_some()
            && node.instruction_set != "portable"
    };
    let mut by_operator = BTreeMap::<&str, Vec<&NodeProfile>>::new();
    profile
        .nodes
        .iter()
        .filter(is_slow)
        .for_each(|node| by_operator.entry(&node.operator).or_default().push(node));
    let verdict = |(operator, nodes): (&str, Vec<&NodeProfile>)| {
        let longest = nodes.iter().max_by_key(|node| node.time_ns)?;
        let rest = format!(
            "is in {operator} nodes under a quarter of the ceiling, such as `{}` ({}) at {:.0}%: the kernel suits \
             this shape badly, so try a larger batch, or report it",
            longest.name,
            longest.shapes(),
            100.0 * longest.ideal_time_ns as f64 / longest.time_ns as f64
        );
        spent(VerdictKind::BelowCeiling, share_of(profile, nodes), NOTABLE, &rest)
    };
    by_operator.into_iter().filter_map(verdict).collect()
}

/// The remarks about nodes that still run as they were when the remark was made, one for each reason.
fn declined_fusions(profile: &Profile, remarks: &[Diagnostic]) -> Vec<Verdict> {
    let mut by_reason = BTreeMap::<&str, Vec<&NodeProfile>>::new();
    for remark in remarks {
        let Some((name, operator)) = &remark.location.node else { continue };
        let is_meant = |node: &&NodeProfile| {
            *name == node.name.as_str() && operator.rsplit('.').next() == Some(node.operator.as_str())
        };
        by_reason.entry(&remark.message).or_default().extend(profile.nodes.iter().find(is_meant));
    }
    let verdict = |(reason, nodes): (&str, Vec<&NodeProfile>)| {
        let more = if nodes.len() > 1 { format!(" and {} more", nodes.len() - 1) } else { String::new() };
        let message = format!("at `{}`{more}, {reason}", nodes.first()?.name);
        Some(Verdict { kind: VerdictKind::DeclinedFusion, share: share_of(profile, nodes), message })
    };
    by_reason.into_iter().filter_map(verdict).collect()
}

#[cfg(test)]
mod tests;
