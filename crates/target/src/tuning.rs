//! Block sizes and parallel thresholds.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use sardonyx_cpu::Processor;

/// How kernels divide their work. No value changes an algorithm or the order of a sum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Tuning {
    /// The longest stretch of a matrix product's inner dimension that is summed in one pass.
    pub depth_block: usize,
    /// The size of the block of left-hand rows that stays in cache while the right-hand side streams.
    pub row_block_bytes: usize,
    /// The fewest multiply-adds worth handing to another thread.
    pub parallel_products: usize,
    /// The fewest elements of a memory-bound loop worth handing to another thread.
    pub parallel_elements: usize,
}

static CURRENT: LazyLock<[AtomicUsize; 4]> =
    LazyLock::new(|| Tuning::for_processor(Processor::current()).fields().map(AtomicUsize::new));

impl Tuning {
    /// The defaults for a processor's caches.
    pub fn for_processor(processor: &Processor) -> Self {
        let l2 = processor.l2_bytes.unwrap_or(512 << 10).clamp(256 << 10, 1 << 20);
        // Two panels of the right-hand side, the one in use and the one arriving, take a quarter of L2.
        Self {
            depth_block: (l2 / 512).min(1024),
            row_block_bytes: l2 * 7 / 16,
            parallel_products: 96 << 10,
            parallel_elements: 16 << 10,
        }
    }

    /// The values that a new session starts from, unless the tuning file has some for it.
    pub fn current() -> Self {
        Self::from_fields(CURRENT.each_ref().map(|field| field.load(Relaxed)))
    }

    /// Makes these the values of the sessions that are loaded from now on, each clamped to its useful range.
    pub fn install(self) {
        CURRENT.iter().zip(self.fields()).for_each(|(field, value)| field.store(value, Relaxed));
    }

    pub(crate) fn clamped(self) -> Self {
        Self::from_fields(self.fields())
    }

    fn from_fields([depth_block, row_block_bytes, parallel_products, parallel_elements]: [usize; 4]) -> Self {
        Self { depth_block, row_block_bytes, parallel_products, parallel_elements }
    }

    fn fields(self) -> [usize; 4] {
        [
            self.depth_block.clamp(16, 4096),
            self.row_block_bytes.clamp(1 << 10, 4 << 20),
            self.parallel_products.max(1),
            self.parallel_elements.max(1),
        ]
    }
}
