//! Decodes the records that Windows gives through `GetLogicalProcessorInformationEx`.
//!
//! Each starts with its kind and its length. The offsets are those of `PROCESSOR_RELATIONSHIP` and
//! `CACHE_RELATIONSHIP` in a 64-bit process.

use super::topology::{Cache, HardwareThread, Topology};

const CORE: u64 = 0;
const CACHE: u64 = 2;
const UNIFIED: u64 = 0;
const DATA: u64 = 2;

/// The numbers of the hardware threads in one group's mask. A group has up to 64.
pub(crate) fn threads_in_group(group: u16, mask: u64) -> impl Iterator<Item = u16> {
    (0..64).filter(move |bit| mask >> bit & 1 == 1).map(move |bit| group.wrapping_mul(64) + bit)
}

#[derive(Clone, Copy)]
struct Record<'a>(&'a [u8]);

impl Record<'_> {
    /// The number of `len` bytes at `offset`, or zero past the end.
    fn number(self, offset: usize, len: usize) -> u64 {
        let bytes = self.0.get(offset..offset + len).unwrap_or_default();
        bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
    }

    /// The hardware threads of the `GROUP_AFFINITY` at `offset`.
    fn threads(self, offset: usize) -> Vec<u16> {
        threads_in_group(self.number(offset + 8, 2) as u16, self.number(offset, 8)).collect()
    }
}

impl Topology {
    pub fn from_relations(mut bytes: &[u8]) -> Self {
        let (mut cores, mut caches) = (Vec::new(), Vec::new());
        while let Some((own, rest)) = bytes.split_at_checked(Record(bytes).number(4, 4).max(8) as usize) {
            let record = Record(own);
            match record.number(0, 4) {
                // A higher class of efficiency is a faster core.
                CORE => cores.push((record.number(9, 1), record.threads(32))),
                CACHE if matches!(record.number(16, 4), UNIFIED | DATA) => caches.push(record),
                _ => {}
            }
            bytes = rest;
        }
        let Some((best, fast)) = cores.iter().max_by_key(|core| core.0) else { return Self::default() };
        let threads = cores.iter().flat_map(|(class, own)| {
            own.iter().map(move |&number| HardwareThread {
                number,
                core: Some(own[0]),
                is_slow: class < best,
            })
        });
        caches.retain(|cache| cache.threads(40).iter().any(|thread| fast.contains(thread)));
        let describe = |cache: Record| {
            let [level, line_bytes, bytes] =
                [(8, 1), (10, 2), (12, 4)].map(|(at, len)| cache.number(at, len) as usize);
            Cache { level, bytes, line_bytes }
        };
        Self { threads: threads.collect(), caches: caches.into_iter().map(describe).collect() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::processor::tests::summary;

    fn record(kind: u64, len: usize, fields: &[(usize, u64)]) -> Vec<u8> {
        let mut bytes = vec![0; len];
        for &(offset, value) in [(0, kind), (4, len as u64)].iter().chain(fields) {
            bytes[offset..offset + 8].copy_from_slice(&value.to_le_bytes());
        }
        bytes
    }

    fn core(class: u64, group: u64, mask: u64) -> Vec<u8> {
        record(CORE, 48, &[(9, class), (32, mask), (40, group)])
    }

    fn cache(level: u64, kind: u64, bytes: u64, mask: u64) -> Vec<u8> {
        record(CACHE, 56, &[(8, level), (10, 64), (12, bytes), (16, kind), (40, mask)])
    }

    /// Not recorded: the documented layout, for two efficient cores followed by two fast ones of two threads.
    #[test]
    fn a_hybrid_processor_is_described_by_its_fast_cores() {
        let cores = [core(0, 0, 0b1), core(0, 0, 0b10), core(1, 0, 0b1100), core(1, 0, 0b11_0000)];
        let caches = [
            cache(1, DATA, 48 << 10, 0b11_0000),
            cache(1, 1, 64 << 10, 0b11_0000),
            cache(2, UNIFIED, 1280 << 10, 0b11_0000),
            cache(1, DATA, 32 << 10, 0b1),
            cache(2, UNIFIED, 2 << 20, 0b11),
            cache(3, UNIFIED, 12 << 20, 0b11_1111),
        ];
        let bytes = [cores.concat(), record(3, 48, &[]), caches.concat()].concat();
        assert_eq!(
            summary(&Topology::from_relations(&bytes)),
            ([64, 48 << 10, 1280 << 10, 12 << 20, 4, 6], 4, true)
        );
    }

    #[test]
    fn groups_do_not_collide_and_a_cut_record_is_left_out() {
        let bytes = [core(0, 0, 0b11), core(0, 1, 0b11), core(0, 2, 0b11)].concat();
        assert_eq!(
            summary(&Topology::from_relations(&bytes[..bytes.len() - 1])),
            ([0, 0, 0, 0, 2, 4], 2, false)
        );
        assert_eq!(summary(&Topology::from_relations(&[0; 5])).0, [0; 6]);
    }
}
