//! The machine's cores and caches, and those cores that this process may use, which decide the default number of threads.

use std::{collections::HashSet, num::NonZero, sync::OnceLock};

use super::Processor;
use crate::system;

/// What the system lets the calling thread run on.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Allowance {
    /// The hardware threads in its affinity mask, where the system tells.
    mask: Option<Vec<u16>>,
    /// One for each physical core among those, up to the quota. Two threads of one core share its vector units, so
    /// the second would add only waiting.
    pub threads: usize,
    /// Whether some of those cores are slower than others.
    pub is_hybrid: bool,
}

/// The machine as the operating system describes it.
#[derive(Default)]
pub(crate) struct Topology {
    /// Those that are online.
    pub(super) threads: Vec<HardwareThread>,
    /// The data and unified caches of one core.
    pub(super) caches: Vec<Cache>,
}

pub(super) struct HardwareThread {
    pub number: u16,
    /// The first hardware thread of its core.
    pub core: Option<u16>,
    pub is_slow: bool,
}

/// A size of zero is not known.
pub(super) struct Cache {
    pub level: usize,
    pub bytes: usize,
    pub line_bytes: usize,
}

impl Allowance {
    pub fn current() -> Self {
        Topology::current()
            .allowance(system::affinity(), std::thread::available_parallelism().map_or(1, NonZero::get))
    }
}

impl Topology {
    /// This machine's, read once per process.
    pub fn current() -> &'static Self {
        static CURRENT: OnceLock<Topology> = OnceLock::new();
        CURRENT.get_or_init(system::topology)
    }

    /// Replaces what the processor says of itself, as the system corrects errata.
    pub(super) fn add_to(&self, processor: &mut Processor) {
        self.caches.iter().for_each(|cache| processor.set_cache(cache.level, cache.bytes, cache.line_bytes));
        (processor.logical_cores, processor.physical_cores) = self.counts();
    }

    /// The number of hardware threads, and of their cores.
    fn counts(&self) -> (Option<usize>, Option<usize>) {
        let cores: Option<HashSet<u16>> = self.threads.iter().map(|thread| thread.core).collect();
        let known = |count: usize| Some(count).filter(|&count| count > 0);
        (known(self.threads.len()), cores.and_then(|cores| known(cores.len())))
    }

    /// What is allowed within `mask`, when the system grants the time of `quota` hardware threads.
    pub(super) fn allowance(&self, mask: Option<Vec<u16>>, quota: usize) -> Allowance {
        let find = |&number: &u16| self.threads.iter().find(|thread| thread.number == number);
        let all = Vec::from_iter(self.threads.iter().map(|thread| thread.number));
        let allowed = || mask.as_ref().unwrap_or(&all).iter();
        // What the system does not describe, as in some sandboxes, counts as a core of its own.
        let core = |number: &u16| find(number).and_then(|thread| thread.core).ok_or(*number);
        let cores = allowed().map(core).collect::<HashSet<_>>().len();
        let has = |is_slow: bool| allowed().filter_map(find).any(|thread| thread.is_slow == is_slow);
        let is_hybrid = has(true) && has(false);
        Allowance { threads: if cores == 0 { quota } else { cores.min(quota) }, is_hybrid, mask }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::processor::sysfs::parse_list;

    /// A machine whose hardware threads have these siblings and capacities, and these efficient cores.
    fn machine(
        count: usize,
        siblings: fn(usize) -> String,
        capacities: &[u32],
        efficient: Option<&str>,
    ) -> Topology {
        Topology::from_sysfs(&|path| match path {
            "online" => Some(format!("0-{}\n", count - 1)),
            "../../cpu_atom/cpus" => efficient.map(|list| format!("{list}\n")),
            _ => {
                let (cpu, file) = path.strip_prefix("cpu")?.split_once('/')?;
                let cpu = cpu.parse().ok()?;
                match file {
                    "cpu_capacity" => capacities.get(cpu).map(|capacity: &u32| format!("{capacity}\n")),
                    _ => Some(siblings(cpu) + "\n"),
                }
            }
        })
    }

    fn allowed(machine: &Topology, mask: &str, quota: usize) -> (usize, bool) {
        let allowance = machine.allowance(parse_list(mask), quota);
        (allowance.threads, allowance.is_hybrid)
    }

    /// The capacities are recorded ones: of a virtual machine on a Xeon, and from the Linux kernel's mailing list.
    #[test]
    fn cores_are_told_apart_by_capacity() {
        let of = |capacities: &[u32]| machine(capacities.len(), |cpu| cpu.to_string(), capacities, None);
        let (xeon, pinebook_pro) = (of(&[1024, 1024]), of(&[381, 381, 381, 381, 1024, 1024]));
        let (m1, juno) =
            (of(&[459, 459, 459, 459, 1024, 1024, 1024, 1024]), of(&[446, 1024, 1024, 446, 446, 446]));
        assert_eq!(allowed(&xeon, "0-1", 2), (2, false));
        assert_eq!(allowed(&pinebook_pro, "0-5", 6), (6, true));
        assert_eq!(
            ["0-7", "0-3", "4-7"].map(|mask| allowed(&m1, mask, 8)),
            [(8, true), (4, false), (4, false)]
        );
        assert_eq!(["1-2", "0-1"].map(|mask| allowed(&juno, mask, 2)), [(2, false), (2, true)]);
    }

    /// Not recorded: 32 cores whose second threads are numbered after all the first, as on most servers.
    #[test]
    fn a_core_counts_once_within_the_mask_and_the_quota() {
        let server = machine(64, |cpu| format!("{},{}", cpu % 32, cpu % 32 + 32), &[], None);
        assert_eq!(server.counts(), (Some(64), Some(32)));
        let cases = [("0-63", 64, 32), ("0-63", 6, 6), ("0-7", 8, 8), ("0-3,32-35", 8, 4), ("40-43", 4, 4)];
        for (mask, quota, threads) in cases {
            assert_eq!(allowed(&server, mask, quota), (threads, false), "{mask}");
        }
    }

    /// Not recorded: the layout of a Core i7-12700, with eight cores of two threads and four efficient ones.
    #[test]
    fn intels_efficient_cores_make_a_processor_hybrid() {
        let siblings =
            |cpu: usize| if cpu < 16 { format!("{}-{}", cpu & !1, cpu | 1) } else { cpu.to_string() };
        let desktop = machine(20, siblings, &[1024; 20], Some("16-19"));
        assert_eq!(["0-19", "0-15"].map(|mask| allowed(&desktop, mask, 20)), [(12, true), (8, false)]);
    }

    #[test]
    fn without_a_topology_or_a_mask_every_thread_counts() {
        assert_eq!(
            [("0-5", 6), ("", 3)].map(|(mask, quota)| allowed(&Topology::default(), mask, quota).0),
            [6, 3]
        );
    }
}
