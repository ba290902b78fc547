//! Reading the keys and the values: in place, widened, or packed into panels.

use std::ops::Range;

use super::KeysAndValues;
use super::call::Call;
use super::decode::{COLUMNS, Cached, FEW_ROWS};
use super::weights::Row;
use crate::blocking::blocks;
use crate::elementwise::widen;
use crate::gemm::pack::pack_panel;
use crate::scratch::Scratch;
use crate::simd::prefetch;
use crate::view::{Grid, Matrix};

/// The most elements in a block of keys, or of values.
const BLOCK_ELEMENTS: usize = 32 << 10;
/// With up to this many keys, the next head's operands are prefetched.
const SHORT_SEQUENCE: usize = 256;

impl Call<'_> {
    /// Asks for the next head's query and output at a row's place, and for its key and value there. A head of
    /// a short sequence is too little work to hide fetching those scattered rows when they are needed.
    #[inline(always)]
    pub fn prefetch_next_head(&self, &Row { index: [item, head, query], .. }: &Row) {
        let (spec, KeysAndValues::Floats([key, value])) = (self.spec, &self.cache) else { return };
        if spec.keys > SHORT_SEQUENCE || spec.query_heads != spec.key_heads {
            return;
        }
        let ([per_item, per_head, per_row], next) = (self.output_strides, [item, head + 1, query, 0]);
        let output =
            self.output.at(0, item * per_item + (head + 1) * per_head + query * per_row).cast_const();
        let rows = [self.query.at(next), key.at(next), value.at(next), output];
        for at in (0..spec.head_size).step_by(16) {
            rows.iter().for_each(|row| prefetch(row.wrapping_add(at)));
        }
    }

    /// The keys in a block, and how many of them there must be room for.
    pub fn blocks(&self) -> (usize, usize) {
        let block = (BLOCK_ELEMENTS / self.spec.head_size.max(self.padded())).clamp(64, 512) / 64 * 64;
        (block, block.min(self.spec.keys).next_multiple_of(self.cpu.panel_width()))
    }

    /// The item and the head of one key head of the batch, and the rows of the cache with those of `keys` that it has.
    fn locate(&self, head: usize, keys: Range<usize>) -> ([usize; 2], Range<usize>) {
        let (spec, head) = (self.spec, [head / self.spec.key_heads, head % self.spec.key_heads]);
        let end = spec.key_lengths.map_or(spec.keys, |lengths| lengths[head[0]]).clamp(keys.start, keys.end);
        (head, keys.start - self.first_key..end - self.first_key)
    }

    /// Passes `body` the transposed keys and the values of one key head of the batch, for those of `keys` that it has.
    pub fn with_sides<T>(&self, head: usize, keys: Range<usize>, body: impl FnOnce([Matrix; 2]) -> T) -> T {
        let ((head, keys), sizes) = (self.locate(head, keys), [self.spec.head_size, self.spec.value_size]);
        let is_half = matches!(self.cache, KeysAndValues::Halves(_));
        let memory = Scratch::<f32>::new(if is_half { keys.len() * (sizes[0] + sizes[1]) } else { 0 });
        let [key, value] = [0, 1].map(|side| match &self.cache {
            KeysAndValues::Floats(sides) => sides[side].matrix(head, keys.clone(), sizes[side]),
            // SAFETY: the cache was checked, and each side has its own part of the memory, all of which is written.
            KeysAndValues::Halves(sides) => unsafe {
                let wide = Grid::new(memory.ptr().add(side * keys.len() * sizes[0]), sizes[side]);
                for (row, key) in keys.clone().enumerate() {
                    let from = sides[side].at([head[0], head[1], key, 0]);
                    widen(
                        self.cpu,
                        false,
                        from.cast(),
                        std::slice::from_raw_parts_mut(wide.at(row, 0), sizes[side]),
                    );
                }
                Matrix::new(
                    std::slice::from_raw_parts(wide.ptr, keys.len() * sizes[side]),
                    keys.len(),
                    sizes[side],
                )
            },
        });
        body([key.transposed(), value])
    }

    /// The same in place, if [`decode`](super::decode) serves the call. Only its shapes and strides decide that.
    pub fn cached_sides(&self, head: usize, keys: Range<usize>) -> Option<[Cached; 2]> {
        let (([item, head], keys), spec) = (self.locate(head, keys), self.spec);
        let side = |side: usize, columns: usize| {
            let (start, strides, size) = match self.cache {
                KeysAndValues::Floats(sides) => {
                    (sides[side].at([item, head, keys.start, 0]).cast(), sides[side].strides, 4)
                }
                KeysAndValues::Halves(sides) => {
                    (sides[side].at([item, head, keys.start, 0]).cast(), sides[side].strides, 2)
                }
            };
            let rows = Grid::new(start, strides[2] * size);
            (strides[3] == 1 && columns.is_multiple_of(COLUMNS)).then(|| Cached {
                rows,
                count: keys.len(),
                columns,
                is_half: size == 2,
            })
        };
        (spec.queries * self.group() <= FEW_ROWS).then_some(())?;
        Some([side(0, spec.head_size)?, side(1, spec.value_size)?])
    }

    /// Where the two sides are in a packed block.
    pub fn packed_sides(&self, block: *mut f32) -> [*mut f32; 2] {
        [block, block.wrapping_add(self.blocks().1 * self.spec.head_size)]
    }

    /// Packs the two sides of a block of keys at `to`.
    ///
    /// # Safety
    /// The sides must be those that [`Self::with_sides`] gives for at most one block of a checked call. `to` must be
    /// writable for `room * (head_size + padded)` elements, where `room` is the second result of [`Self::blocks`].
    pub unsafe fn pack(&self, [key, value]: [Matrix; 2], to: *mut f32) {
        let (to, width) = (self.packed_sides(to), self.cpu.panel_width());
        // A few rows at a time, so that each is fetched once.
        for keys in blocks(0..value.rows, width) {
            // SAFETY: the operands were checked, and the caller vouches for the room.
            unsafe {
                pack_panel(self.cpu, &key, 0..key.rows, keys.start, to[0].add(keys.start * key.rows));
                for column in (0..value.columns).step_by(width) {
                    pack_panel(
                        self.cpu,
                        &value,
                        keys.clone(),
                        column,
                        to[1].add(column * value.rows + keys.start * width),
                    );
                }
            }
        }
    }
}
