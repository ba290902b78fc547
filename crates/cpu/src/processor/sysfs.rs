//! Decodes the caches and cores that Linux lists under `/sys/devices/system/cpu`.

use super::topology::{Cache, HardwareThread, Topology};

/// Gives the text of a file, by its path within that folder.
pub(crate) type Sysfs<'a> = &'a dyn Fn(&str) -> Option<String>;

impl Topology {
    pub fn from_sysfs(sysfs: Sysfs) -> Self {
        let list = |path: &str| sysfs(path).and_then(|text| parse_list(&text)).unwrap_or_default();
        // Intel's efficient cores have counters of their own. Elsewhere the scheduler rates each core out of 1024.
        let (online, efficient) = (list("online"), list("../../cpu_atom/cpus"));
        let describe = |number: u16| {
            let capacity =
                sysfs(&format!("cpu{number}/cpu_capacity")).and_then(|text| text.trim().parse().ok());
            HardwareThread {
                number,
                core: list(&format!("cpu{number}/topology/thread_siblings_list")).first().copied(),
                is_slow: efficient.contains(&number)
                    || capacity.is_some_and(|capacity: u32| capacity < 1024 * 3 / 4),
            }
        };
        Self { threads: online.into_iter().map(describe).collect(), caches: caches(sysfs) }
    }
}

fn caches(sysfs: Sysfs) -> Vec<Cache> {
    let mut caches = Vec::new();
    for index in 0..16 {
        let read = |file| sysfs(&format!("cpu0/cache/index{index}/{file}"));
        let number = |file| read(file).and_then(|text| parse_size(&text)).unwrap_or(0);
        let Some(kind) = read("type") else { break };
        if kind.trim() != "Instruction" {
            let [level, bytes, line_bytes] = ["level", "size", "coherency_line_size"].map(number);
            caches.push(Cache { level, bytes, line_bytes });
        }
    }
    caches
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
