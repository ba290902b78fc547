//! A profile as one screen of text.

use std::fmt::{self, Display, Formatter};
use std::time::Duration;

use sardonyx_ir::text::{bytes, harmless, time};

use super::{Group, NodeProfile, Profile, TensorInfo};

const RATE_HEADINGS: &str = "     time  share  calls  GFLOP/s    GB/s  ceiling";

/// The last `width` characters of a name, on one line. The end of a path says the most.
fn fitted(name: &str, width: usize) -> String {
    let name = harmless(name);
    match name.chars().count().saturating_sub(width) {
        0 => name,
        excess => std::iter::once('…').chain(name.chars().skip(excess + 1)).collect(),
    }
}

impl NodeProfile {
    /// The shapes of the first inputs and outputs: `8x384, 384x96 -> 8x96`.
    pub(super) fn shapes(&self) -> String {
        let shape = |tensor: &TensorInfo| match &tensor.model_shape[..] {
            [] => "scalar".to_owned(),
            sizes => sizes.iter().map(usize::to_string).collect::<Vec<_>>().join("x"),
        };
        let list = |tensors: &[TensorInfo]| tensors.iter().take(2).map(shape).collect::<Vec<_>>().join(", ");
        format!("{} -> {}", list(&self.inputs), list(&self.outputs))
    }
}

impl Profile {
    fn rates(&self, group: &Group) -> String {
        let per_ns = |amount: u64| amount as f64 / group.time_ns.max(1) as f64;
        let gflops =
            if group.operations > 0 { format!("{:.1}", per_ns(group.operations)) } else { "-".into() };
        format!(
            "{:>9} {:>5.1}% {:>6} {gflops:>8} {:>7.1} {:>7.0}%",
            time(Duration::from_nanos(group.time_ns)),
            100.0 * self.share(group.time_ns),
            group.calls,
            per_ns(group.bytes),
            100.0 * per_ns(group.ideal_time_ns)
        )
    }

    fn write_operators(&self, f: &mut Formatter<'_>, rows: usize) -> fmt::Result {
        writeln!(f, "\n{:<30} {RATE_HEADINGS}  kernel", "operator")?;
        for group in self.operators.iter().take(rows) {
            let own = self.nodes.iter().filter(|node| node.operator == group.name);
            let kernel = own.max_by_key(|node| node.time_ns).map_or("", |node| node.kernel);
            writeln!(f, "{:<30} {}  {}", fitted(&group.name, 30), self.rates(group), fitted(kernel, 40))?;
        }
        for group in self.operators.iter().take(rows) {
            let node = self.nodes.iter().find(|node| node.operator == group.name);
            if let Some(summary) = node.and_then(|node| node.summary) {
                writeln!(f, "  {}: {summary}", group.name)?;
            }
        }
        Ok(())
    }

    fn write_nodes(&self, f: &mut Formatter<'_>, rows: usize) -> fmt::Result {
        let mut nodes: Vec<_> = self.nodes.iter().collect();
        nodes.sort_by_key(|node| std::cmp::Reverse(node.time_ns));
        writeln!(f, "\n{:<30} {RATE_HEADINGS}  kernel and shapes", "node")?;
        for node in nodes.iter().take(rows) {
            let mut group = Group::default();
            group.add(node);
            let (name, kernel) = (fitted(&node.name, 30), fitted(node.kernel, 40));
            writeln!(f, "{name:<30} {}  {kernel}  {}", self.rates(&group), node.shapes())?;
        }
        if let Some(rest) = nodes.get(rows..).filter(|rest| !rest.is_empty()) {
            let share = 100.0 * self.share(rest.iter().map(|node| node.time_ns).sum());
            writeln!(f, "and {} more, {share:.1}% in all", rest.len())?;
        }
        Ok(())
    }
}

/// The precision, as in `{:.30}`, is the most rows of each table.
impl Display for Profile {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (Self { ceilings, memory, threads, .. }, rows) = (self, f.precision().unwrap_or(10));
        writeln!(
            f,
            "run      {} (the median of {}), {:.1}% of it in nodes",
            time(Duration::from_nanos(self.wall_time_ns)),
            self.runs,
            100.0 * self.share(self.nodes.iter().map(|node| node.time_ns).sum())
        )?;
        writeln!(
            f,
            "ceiling  {:.0} GFLOP/s, {:.0} GB/s from cache, {:.0} GB/s from memory",
            ceilings.gflops, ceilings.cache_gbps, ceilings.memory_gbps
        )?;
        writeln!(
            f,
            "threads  {:.2} of {threads} busy; {} of {} regions divided",
            self.busy_threads(),
            self.divided_regions().count(),
            self.regions.len()
        )?;
        let [peak, outputs, weights] =
            [memory.peak_working_bytes, memory.output_bytes, memory.weight_bytes].map(bytes);
        writeln!(
            f,
            "memory   {peak} of working memory at the peak, {outputs} of outputs, {weights} of packed weights"
        )?;
        self.write_operators(f, rows)?;
        self.write_nodes(f, rows)?;
        if self.verdicts.is_empty() {
            return write!(f, "\nNothing stands out.");
        }
        self.verdicts.iter().try_for_each(|verdict| write!(f, "\n* {}", fitted(&verdict.message, usize::MAX)))
    }
}
