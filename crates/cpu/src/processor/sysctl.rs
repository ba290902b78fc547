//! Decodes the caches and cores that macOS gives through `sysctl`.
//!
//! Each kind of core is a performance level, the fastest first. The plain keys, such as `hw.l2cachesize`, describe the
//! slowest kind, so they serve only where there are no levels.

use super::topology::{Cache, HardwareThread, Topology};

impl Topology {
    pub fn from_sysctl(sysctl: &dyn Fn(&str) -> Option<usize>) -> Self {
        let has_cores = |level: &String| sysctl(&format!("{level}.physicalcpu")).is_some();
        let mut levels =
            Vec::from_iter((0..8).map(|level| format!("hw.perflevel{level}")).take_while(has_cores));
        if levels.is_empty() {
            levels.push("hw".into());
        }
        let read = |level: &str, key: &str| sysctl(&format!("{level}.{key}")).unwrap_or(0);
        let mut threads = Vec::new();
        for (index, level) in levels.iter().enumerate() {
            let (first, logical) = (threads.len(), read(level, "logicalcpu"));
            let per_core = logical.checked_div(read(level, "physicalcpu")).filter(|&count| count > 0);
            threads.extend((0..logical).map(|own| HardwareThread {
                number: (first + own) as u16,
                core: per_core.map(|count| (first + own - own % count) as u16),
                is_slow: index > 0,
            }));
        }
        let cache = |(level, key)| Cache {
            level,
            bytes: read(&levels[0], key),
            line_bytes: read("hw", "cachelinesize"),
        };
        Self {
            threads,
            caches: [(1, "l1dcachesize"), (2, "l2cachesize"), (3, "l3cachesize")].map(cache).into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::processor::tests::summary;

    fn from_listing(listing: &str) -> Topology {
        Topology::from_sysctl(&|key| {
            listing.lines().find_map(|line| line.trim().strip_prefix(key)?.strip_prefix(": ")?.parse().ok())
        })
    }

    /// Recorded on an M1 Pro, and published by its owner.
    #[test]
    fn apple_silicon_is_described_by_its_fast_cores() {
        let m1_pro = from_listing(
            "hw.perflevel0.physicalcpu: 8
             hw.perflevel0.logicalcpu: 8
             hw.perflevel0.l1dcachesize: 131072
             hw.perflevel0.l2cachesize: 12582912
             hw.perflevel1.physicalcpu: 2
             hw.perflevel1.logicalcpu: 2
             hw.perflevel1.l1dcachesize: 65536
             hw.perflevel1.l2cachesize: 4194304
             hw.physicalcpu: 10
             hw.logicalcpu: 10
             hw.cachelinesize: 128
             hw.l1dcachesize: 65536
             hw.l2cachesize: 4194304",
        );
        assert_eq!(summary(&m1_pro), ([128, 128 << 10, 12 << 20, 0, 10, 10], 10, true));
    }

    /// Not recorded: an Intel Mac with six cores of two threads, from before there were levels.
    #[test]
    fn without_levels_the_plain_keys_serve() {
        let intel = from_listing(
            "hw.physicalcpu: 6
             hw.logicalcpu: 12
             hw.cachelinesize: 64
             hw.l1dcachesize: 32768
             hw.l2cachesize: 262144
             hw.l3cachesize: 12582912",
        );
        assert_eq!(summary(&intel), ([64, 32 << 10, 256 << 10, 12 << 20, 6, 12], 6, false));
        assert_eq!(summary(&from_listing("")).0, [0; 6]);
    }
}
