//! Decodes the caches and cores that Linux lists under `/sys/devices/system/cpu`.

use super::{Processor, allowance::Topology};

/// Gives the text of a file, by its path within that folder.
pub(super) type Sysfs<'a> = &'a dyn Fn(&str) -> Option<String>;

/// Adds what sysfs knows. It replaces what the processor says of itself, as the kernel corrects errata.
pub(super) fn add_topology(processor: &mut Processor, sysfs: Sysfs, topology: &Topology) {
    for index in 0..16 {
        let read = |file| sysfs(&format!("cpu0/cache/index{index}/{file}"));
        let number = |file| read(file).and_then(|text| parse_size(&text)).unwrap_or(0);
        let Some(kind) = read("type") else { break };
        if kind.trim() != "Instruction" {
            processor.set_cache(number("level"), number("size"), number("coherency_line_size"));
        }
    }
    (processor.logical_cores, processor.physical_cores) = topology.counts();
}

/// Parses `64`, `32K` or `2M`.
fn parse_size(text: &str) -> Option<usize> {
    let text = text.trim();
    let scaled = |suffix, scale| Some((text.strip_suffix(suffix)?, scale));
    let (digits, scale) = scaled('K', 1 << 10).or(scaled('M', 1 << 20)).unwrap_or((text, 1));
    digits.parse::<usize>().ok()?.checked_mul(scale)
}

/// Parses `0-3,8,10-11`.
pub(super) fn parse_list(text: &str) -> Option<Vec<u16>> {
    let mut cpus = Vec::new();
    for range in text.trim().split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        cpus.extend(first.parse::<u16>().ok()?..=last.parse().ok()?);
    }
    Some(cpus)
}
