//! Block sizes and parallel thresholds.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use sardonyx_cpu::Processor;

/// How kernels divide their work. No value changes an algorithm or the order of a sum.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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

    /// The values in force.
    #[inline]
    pub fn current() -> Self {
        let [depth_block, row_block_bytes, parallel_products, parallel_elements] =
            CURRENT.each_ref().map(|field| field.load(Relaxed));
        Self { depth_block, row_block_bytes, parallel_products, parallel_elements }
    }

    /// Puts these values in force for the whole process, each clamped to its useful range.
    pub fn install(self) {
        CURRENT.iter().zip(self.fields()).for_each(|(field, value)| field.store(value, Relaxed));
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

/// The grain of a memory-bound loop whose iterations each touch `elements` elements.
pub(crate) fn element_grain(elements: usize) -> usize {
    Tuning::current().parallel_elements.div_ceil(elements.max(1))
}

/// The grain of a loop whose iterations each do `products` multiply-adds.
pub(crate) fn product_grain(products: usize) -> usize {
    Tuning::current().parallel_products.div_ceil(products.max(1))
}

/// The size of the fewest equal blocks, each a multiple of `unit`, that cover `total` within `limit`.
pub(crate) fn balanced_block(total: usize, limit: usize, unit: usize) -> usize {
    let units = total.div_ceil(unit).max(1);
    units.div_ceil(units.div_ceil((limit / unit).max(1))) * unit
}

/// Cuts a range into pieces of `size`, the last perhaps shorter.
#[inline]
pub(crate) fn blocks(
    range: std::ops::Range<usize>,
    size: usize,
) -> impl Iterator<Item = std::ops::Range<usize>> {
    let mut rest = range;
    std::iter::from_fn(move || {
        let block = rest.start..rest.end.min(rest.start.saturating_add(size));
        rest.start = block.end;
        (!block.is_empty()).then_some(block)
    })
}
