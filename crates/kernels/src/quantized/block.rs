//! Products with weights that are quantised in blocks along the depth.
//!
//! Weights are packed in panels two vectors wide. A lane holds eight consecutive weights of one column:
//! four in the low nibbles of its bytes and four in the high ones. Eight-bit weights are two such planes,
//! of low and of high nibbles, which keeps their products within 16 bits too. Each block of a panel is a
//! record: its scales, its negated zero points if there are any, and then each plane.

use std::ops::Range;

use sardonyx_cpu::Executor;
use sardonyx_tensor::{Buffer, OutOfMemory};

use super::block_rounding::quantize_row;
use super::block_tile::{
    Activations, Layout, dequantize_panel, multiply_panel, multiply_row, prescale_row, tile_rows,
};
use crate::blocking::{balanced_block, blocks, shared_grain};
use crate::cpu::Cpu;
use crate::epilogue::Epilogue;
use crate::family::{Members, kernel, probe_values};
use crate::gemm::driver::RightOperand;
use crate::gemm::long_sums::Cut;
use crate::gemm::operands::{Format, Panels, Stream};
use crate::gemm::siblings::{Family, PackedWeights, Sibling};
use crate::scratch::Scratch;
use crate::view::{Grid, Matrix, RowsMut, volume};

kernel! {
    /// Products of `f32` activations with 4- or 8-bit block-quantised weights.
    BlockGemm: "qb_gemm", ["f32", "u4", "u8"],
    Members::Sets(crate::cpu::BYTE_DOTS, Some(|lanes| (tile_rows(lanes), 2))), scratch: true
}

/// Weights that stand for `(code − zero_point)·scale`, with a scale for each block of each column.
#[derive(Clone, Copy, Debug)]
pub struct BlockWeights<'a> {
    /// The length of the sums.
    pub depth: usize,
    /// The number of columns.
    pub columns: usize,
    /// The bits of a code: 4 or 8.
    pub bits: usize,
    /// The codes in a block: a power of two, at least 16.
    pub block: usize,
    /// The codes of each column in turn, in whole blocks, with the earlier of two nibbles low.
    pub codes: &'a [u8],
    /// The scales of each column in turn.
    pub scales: &'a [f32],
    /// The zero points.
    pub zero_points: BlockZeroPoints<'a>,
}

/// The zero points of [`BlockWeights`].
#[derive(Clone, Copy, Debug)]
pub enum BlockZeroPoints<'a> {
    /// The middle code: 8 or 128.
    Middle,
    /// Stored like codes, with each column starting on a byte.
    Codes(&'a [u8]),
    /// Stored like scales.
    Float(&'a [f32]),
}

/// [`BlockWeights`] laid out for one kernel.
#[derive(Debug)]
pub struct PackedBlocks {
    cpu: Cpu,
    buffer: Buffer,
    layout: Layout,
    columns: usize,
}

/// Some whole blocks of a panel.
struct PanelPart {
    /// Its depth is theirs.
    layout: Layout,
    first_block: usize,
    records: *const f32,
}

/// Writes the sums of some rows and a part of a panel. Its last argument is where they will go in the output.
type PanelProduct<'a> = &'a (dyn Fn(&PanelPart, Range<usize>, Grid, Grid) + Sync);

impl PackedWeights for PackedBlocks {
    fn extent(&self) -> (Cpu, usize, usize) {
        (self.cpu, self.layout.depth, self.columns)
    }
}

sardonyx_tensor::stored!(struct PackedBlocks { cpu, buffer, layout, columns });

impl PackedBlocks {
    /// The memory that they take.
    pub fn bytes(&self) -> usize {
        self.buffer.len()
    }

    /// Applies the epilogues to the sums that `multiply` writes, for some rows of all the products.
    fn by_panels(
        family: &Family<Self>,
        executor: &Executor,
        rows: Range<usize>,
        depth: usize,
        multiply: PanelProduct,
    ) {
        if let Some((weights, output, epilogue)) = family.only()
            && let Some(cut) = Cut::of([rows.len(), depth, weights.columns], weights.layout.block)
        {
            let (cpu, width, output) = (weights.cpu, weights.cpu.panel_width(), output.from(rows.start, 0));
            let sizes = [rows.len(), width, cut.work(2, false).cost(rows.len(), width)];
            let body = |depth, _, columns: Range<usize>, sums| {
                multiply(
                    &weights.part(columns.start, depth),
                    rows.clone(),
                    sums,
                    output.from(0, columns.start),
                )
            };
            // SAFETY: the family was checked, and `multiply` writes whole rows of a panel.
            return unsafe {
                cut.divide(
                    (executor, "block gemm"),
                    cpu,
                    sizes,
                    (output, &epilogue.from(rows.start, 0)),
                    &body,
                )
            };
        }
        family.divide(
            executor,
            "block gemm",
            rows,
            (depth / 2, false),
            &|weights, rows, columns, output, epilogue| {
                let (cpu, width) = (weights.cpu, weights.cpu.panel_width());
                let memory = Scratch::new(rows.len() * width);
                let sums = Grid::new(memory.ptr(), width);
                for columns in blocks(columns, width) {
                    let (epilogue, output) = (epilogue.from(0, columns.start), output.from(0, columns.start));
                    multiply(&weights.part(columns.start, 0..depth), rows.clone(), sums, output);
                    // SAFETY: the family was checked, and blocks are disjoint.
                    unsafe { epilogue.apply(cpu, sums, output, rows.len(), columns.len()) };
                }
            },
        );
    }

    /// The blocks of a column's panel at `depth`, which starts with one.
    fn part(&self, column: usize, depth: Range<usize>) -> PanelPart {
        let first_block = depth.start >> self.layout.block.ilog2();
        let skipped = first_block * self.layout.record_rows() * self.cpu.panel_width();
        let layout = Layout { depth: depth.len(), ..self.layout };
        PanelPart { layout, first_block, records: self.panel(column).wrapping_add(skipped) }
    }

    fn panel(&self, column: usize) -> *const f32 {
        let width = self.cpu.panel_width();
        self.buffer.as_slice::<f32>().as_ptr().wrapping_add(column / width * width * self.layout.panel_rows())
    }
}

impl RightOperand for PackedBlocks {
    fn depth(&self) -> usize {
        self.layout.depth
    }

    unsafe fn panels(
        &self,
        cpu: Cpu,
        depth: Range<usize>,
        columns: Range<usize>,
        _: usize,
        spare: *mut f32,
    ) -> Panels {
        let (layout, row_bytes) = (&self.layout, 4 * cpu.panel_width());
        let record = layout.record_rows() * row_bytes;
        let next = self.panel(columns.start + cpu.tile_width()).cast::<u8>();
        let next_source = Some(Stream {
            start: next.wrapping_add(depth.start / layout.block * record),
            step: record.div_ceil(layout.block),
            stride: layout.panel_rows() * row_bytes,
        });
        // SAFETY: the caller's contract.
        let panels = Panels::build(cpu, Format::F32, depth.len(), columns, spare, |column, to| unsafe {
            dequantize_panel(cpu, layout, self.panel(column), depth.clone(), to)
        });
        Panels { next_source, ..panels }
    }
}

/// Up to this many passes over the nibbles cost less than dequantising them.
const FEW_ROWS: usize = 3;
/// The most bytes of activations that are held in 8 bits at a time.
const ACTIVATION_BYTES: usize = 1 << 20;

impl BlockGemm {
    /// Packs weights.
    pub fn pack(self, executor: &Executor, weights: &BlockWeights) -> Result<PackedBlocks, OutOfMemory> {
        let BlockWeights { depth, columns, bits, block, codes, scales, zero_points } = *weights;
        assert!(
            matches!(bits, 4 | 8) && block >= 16 && block.is_power_of_two(),
            "unsupported bits or block size"
        );
        let layout = Layout {
            depth,
            block,
            planes: bits / 4,
            zero_points: !matches!(zero_points, BlockZeroPoints::Middle),
        };
        let (count, block_bytes, width) = (layout.blocks(), block / 8 * bits, self.cpu.panel_width());
        let zero_bytes = (count * bits).div_ceil(8);
        let zeros_fit = match zero_points {
            BlockZeroPoints::Middle => true,
            BlockZeroPoints::Codes(zeros) => zeros.len() == volume([columns, zero_bytes]),
            BlockZeroPoints::Float(zeros) => zeros.len() == scales.len(),
        };
        let sizes = (volume([columns, count, block_bytes]), volume([columns, count]));
        assert!(zeros_fit && (codes.len(), scales.len()) == sizes, "the weights differ from their shape");
        let zero_point = |column: usize, index: usize| match zero_points {
            BlockZeroPoints::Middle => None,
            BlockZeroPoints::Float(zeros) => Some(zeros[column * count + index]),
            BlockZeroPoints::Codes(zeros) => Some(f32::from(
                zeros[column * zero_bytes + index * bits / 8] >> (index * bits % 8) & (0xff >> (8 - bits)),
            )),
        };

        let size = layout.panel_rows() * width;
        let mut buffer = Buffer::long_lived(volume([columns.div_ceil(width), size, 4]))?;
        executor.parallel_chunks(
            "pack",
            buffer.as_mut_slice::<u32>(),
            size,
            self.cpu.element_grain(size),
            |first, panels| {
                for (panel, words) in (first..).zip(panels.chunks_exact_mut(size)) {
                    let own = panel * width..columns.min((panel + 1) * width);
                    for (index, record) in words.chunks_exact_mut(layout.record_rows() * width).enumerate() {
                        let (header, planes) = record.split_at_mut(layout.header_rows() * width);
                        for (lane, column) in own.clone().enumerate() {
                            header[lane] = scales[column * count + index].to_bits();
                            if let Some(zero) = zero_point(column, index) {
                                header[width + lane] = (-zero).to_bits();
                            }
                        }
                        let codes = &codes[(own.start * count + index) * block_bytes..];
                        interleave(codes, count * block_bytes, own.len(), bits, planes, width);
                    }
                }
            },
        );
        Ok(PackedBlocks { cpu: self.cpu, buffer, layout, columns })
    }

    /// Checks products whose weights must have blocks of one size, and gives the first one's layout.
    #[track_caller]
    fn checked<'a>(
        self,
        sizes: [usize; 2],
        siblings: impl IntoIterator<Item = Sibling<'a, PackedBlocks>>,
    ) -> Option<(Family<'a, PackedBlocks>, Layout)> {
        let mut first = None;
        let check = |sibling: &Sibling<PackedBlocks>| {
            for weights in [sibling.weights].into_iter().chain(sibling.gate.map(|gate| gate.0)) {
                assert_eq!(
                    first.get_or_insert(weights.layout).block,
                    weights.layout.block,
                    "the blocks differ in size"
                );
            }
        };
        let family = Family::checked(self.cpu, sizes, siblings.into_iter().inspect(check));
        Some((family, first?))
    }

    /// Computes products of `a` in `f32`.
    pub fn multiply<'a>(
        self,
        executor: &Executor,
        a: Matrix,
        siblings: impl IntoIterator<Item = Sibling<'a, PackedBlocks>>,
    ) {
        a.check([]);
        let (cpu, Some((family, layout))) = (self.cpu, self.checked([a.rows, a.columns], siblings)) else {
            return;
        };
        if a.rows * layout.planes > FEW_ROWS {
            // SAFETY: `a` was checked.
            return unsafe { family.multiply(executor, &a, false, &|weights, body| body(weights)) };
        }
        let len = layout.blocks() * (layout.block + 1);
        let memory = Scratch::filled(a.rows * len, 0f32);
        let prescaled = Grid::new(memory.ptr(), len);
        for row in 0..a.rows {
            // SAFETY: this is the row's own room.
            let to = unsafe { std::slice::from_raw_parts_mut(prescaled.at(row, 0), len) };
            prescale_row(&layout, |depth| a.data[row * a.row_stride + depth * a.column_stride], to);
        }
        PackedBlocks::by_panels(&family, executor, 0..a.rows, layout.depth, &|part, rows, sums, _| {
            for (index, row) in rows.enumerate() {
                let row = prescaled.at(row, part.first_block * (layout.block + 1));
                // SAFETY: the row was just written for blocks of this size, and `sums` has room for it.
                unsafe { multiply_row(cpu, &part.layout, row, part.records, sums.at(index, 0)) }
            }
        })
    }

    /// Like [`Self::multiply`], but first rounds each block of each row of `a` to 8 bits, with a scale of its own.
    /// This is several times faster, and less accurate. The rows must be contiguous.
    pub fn multiply_rounded<'a>(
        self,
        executor: &Executor,
        a: Matrix,
        siblings: impl IntoIterator<Item = Sibling<'a, PackedBlocks>>,
    ) {
        assert!(a.column_stride == 1, "the rows are not contiguous");
        a.check([]);
        let (cpu, Some((family, layout))) = (self.cpu, self.checked([a.rows, a.columns], siblings)) else {
            return;
        };
        let (rows, words, a) = (a.rows, layout.activation_words(), Grid::new(a.data.as_ptr(), a.row_stride));
        for band in blocks(
            0..rows,
            balanced_block(rows, ACTIVATION_BYTES / (4 * words).max(1), tile_rows(cpu.lanes())),
        ) {
            let memory = Scratch::<f32>::new(band.len() * words);
            let rounded = Grid::new(memory.ptr(), words);
            let round = |rows: Range<usize>| {
                // SAFETY: `a` was checked, and each row has its own room.
                rows.for_each(|row| unsafe {
                    quantize_row(cpu, &layout, a.at(band.start + row, 0), rounded.at(row, 0))
                })
            };
            match band.len() {
                1 => round(0..1),
                len => {
                    let grain = shared_grain(executor, len, cpu.element_grain(2 * layout.depth));
                    executor.parallel_for("round", len, grain, round)
                }
            }
            PackedBlocks::by_panels(
                &family,
                executor,
                band.clone(),
                layout.depth,
                &|part, rows, sums, output| {
                    let activations = Activations {
                        rows: rounded.from(rows.start - band.start, part.first_block * layout.block_words()),
                        count: rows.len(),
                        output,
                    };
                    // SAFETY: the rows were just written for blocks of this size, and `sums` has room for them.
                    unsafe { multiply_panel(cpu, &part.layout, &activations, part.records, sums.ptr) }
                },
            )
        }
    }

    fn probe(self) -> Vec<f32> {
        let (values, mut output) = (probe_values(37 * 32), vec![0.0; 11 * 37]);
        let codes: Vec<u8> = values.iter().map(|value| value.to_bits() as u8).collect();
        let (scales, zero_points) = (&values[..2 * 37], BlockZeroPoints::Middle);
        let weights =
            BlockWeights { depth: 64, columns: 37, bits: 4, block: 32, codes: &codes, scales, zero_points };
        if let Ok(b) = self.pack(Executor::serial(), &weights) {
            let ((exact, rest), serial) = (output.split_at_mut(5 * 37), Executor::serial());
            let ((rounded, single), a) = (rest.split_at_mut(5 * 37), Matrix::new(&values, 5, 64));
            let [exact, rounded, single] = [exact, rounded, single]
                .map(|c| [Sibling::new(&b, RowsMut::new(c, 37), Epilogue::default())]);
            self.multiply(serial, a, exact);
            self.multiply(serial, Matrix { rows: 1, ..a }, single);
            self.multiply_rounded(serial, a, rounded);
        }
        output
    }
}

/// Writes a block's `planes`, in rows of `width`, from the codes of `columns` columns that are `stride` apart.
fn interleave(codes: &[u8], stride: usize, columns: usize, bits: usize, planes: &mut [u32], width: usize) {
    const LOW: u32 = 0x0f0f_0f0f;
    // The words are first put in their lanes as they are, so that the nibbles can move in all lanes at once.
    let gather = |plane: &mut [u32], first: usize| {
        for (index, row) in plane.chunks_exact_mut(width).enumerate() {
            for (lane, word) in row[..columns].iter_mut().enumerate() {
                let at = lane * stride + first + index * bits;
                *word = bytemuck::pod_read_unaligned(&codes[at..at + 4]);
            }
        }
    };
    if bits == 4 {
        let swap = |word: u32, mask: u32, distance: u32| {
            let difference = (word ^ word >> distance) & mask;
            word ^ difference ^ difference << distance
        };
        gather(planes, 0);
        planes.iter_mut().for_each(|word| *word = swap(swap(*word, 0x0000_ff00, 8), 0x00f0_00f0, 4));
    } else {
        let (low, high) = planes.split_at_mut(planes.len() / 2);
        gather(low, 0);
        gather(high, 4);
        for (low, high) in low.iter_mut().zip(high) {
            (*low, *high) = (*low & LOW | (*high & LOW) << 4, *low >> 4 & LOW | *high & !LOW);
        }
    }
}
