//! Right-hand sides of 8-bit products, in the fastest form that is exact for their values.
//!
//! Without VNNI, x86 multiplies bytes into sums of 16 bits, which can saturate. They cannot if the positive
//! weights in a sum add up to at most 128, and so do the negative ones. The few weights that break this are
//! taken out of the matrix and applied separately.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use sardonyx_cpu::Executor;
use sardonyx_tensor::{Buffer, OutOfMemory, try_claim};

use crate::cpu::Cpu;
use crate::gemm::driver::RightOperand;
use crate::gemm::operands::{Format, Panels};
use crate::gemm::pack::PanelView;
use crate::simd::{MAX_LANES, Vector, vectorized};
use crate::view::{Matrix, volume};

/// The formats that may saturate, the faster first, each with the number of weights that pay for one outlier.
const NARROW_FORMATS: [(Format, usize); 2] = [(Format::I8Octets, 400), (Format::I8Quads, 800)];

/// A weight that is zero in the panels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Outlier {
    pub column: usize,
    pub depth: usize,
    pub weight: i8,
}

sardonyx_tensor::stored!(struct Outlier { column, depth, weight });

/// An 8-bit right-hand side laid out for one kernel.
#[derive(Debug)]
pub struct PackedIntegers {
    pub(super) cpu: Cpu,
    pub(super) signed: bool,
    pub(super) rows: usize,
    pub(crate) format: Format,
    buffer: Buffer,
    /// Of the weights as `i8`, outliers included.
    pub(super) column_sums: Vec<i32>,
    /// Sorted.
    outliers: Vec<Outlier>,
}

sardonyx_tensor::stored!(struct PackedIntegers { cpu, signed, rows, format, buffer, column_sums, outliers });

impl PackedIntegers {
    pub(crate) fn build(executor: &Executor, cpu: Cpu, source: &Unpacked) -> Result<Self, OutOfMemory> {
        let (Matrix { rows, columns, .. }, width) = (source.matrix, cpu.panel_width());
        let buffer = Buffer::long_lived(volume([columns.div_ceil(width), rows.next_multiple_of(8), width]))?;
        let (signed, format, column_sums, outliers) =
            (source.signed, Format::I8Quads, Vec::new(), Vec::new());
        let mut packed = Self { cpu, signed, rows, format, buffer, column_sums, outliers };
        try_claim(columns.saturating_mul(size_of::<i32>()))?;
        let (sums, risks) =
            (Mutex::new(vec![0; columns.next_multiple_of(width)]), [0, 0].map(AtomicUsize::new));
        packed.for_each_panel(executor, &|column, panel| {
            interleave(cpu, source, Format::I8Quads, 0, column, panel);
            let (own_sums, own_risks) = survey(cpu, panel);
            let mut sums = sums.lock().unwrap_or_else(PoisonError::into_inner);
            sums[column..][..width].copy_from_slice(&own_sums[..width]);
            risks.iter().zip(own_risks).for_each(|(all, own)| _ = all.fetch_add(own, Relaxed));
        });
        packed.column_sums = sums.into_inner().unwrap_or_else(PoisonError::into_inner);
        packed.column_sums.truncate(columns);

        if cpu.microkernel().tiles(Format::I8Eights).is_some() {
            packed.format = Format::I8Eights;
            packed.for_each_panel(executor, &|column, panel| {
                interleave(cpu, source, Format::I8Eights, 0, column, panel)
            });
        }
        if cpu.has_byte_dot() {
            return Ok(packed);
        }
        let pays = |&((format, price), risks): &((Format, usize), usize)| {
            cpu.microkernel().tiles(format).is_some() && risks * price <= rows * columns
        };
        let narrow = NARROW_FORMATS.into_iter().zip(risks.map(AtomicUsize::into_inner)).find(pays);
        let (format, risks) = narrow.map_or((Format::I8Pairs, 0), |((format, _), risks)| (format, risks));
        packed.format = format;
        if format == Format::I8Pairs {
            packed
                .for_each_panel(executor, &|column, panel| interleave(cpu, source, format, 0, column, panel));
        } else if risks > 0 {
            try_claim(2 * risks * size_of::<Outlier>())?;
            let all = Mutex::new(Vec::with_capacity(risks));
            packed.for_each_panel(executor, &|column, panel| {
                let own = take_outliers(cpu, format, column, panel);
                all.lock().unwrap_or_else(PoisonError::into_inner).extend(own);
            });
            packed.outliers = all.into_inner().unwrap_or_else(PoisonError::into_inner);
            packed.outliers.sort_unstable();
        }
        Ok(packed)
    }

    /// The memory that it takes.
    pub fn bytes(&self) -> usize {
        self.buffer.len() + size_of_val(&self.column_sums[..]) + size_of_val(&self.outliers[..])
    }

    fn panel_bytes(&self) -> usize {
        self.rows.next_multiple_of(8) * self.cpu.panel_width()
    }

    /// Calls `body` in parallel with each panel and its first column.
    fn for_each_panel(&mut self, executor: &Executor, body: &(dyn Fn(usize, &mut [u8]) + Sync)) {
        let (size, width) = (self.panel_bytes(), self.cpu.panel_width());
        executor.parallel_chunks(
            "pack",
            self.buffer.as_mut_bytes(),
            size,
            self.cpu.element_grain(size),
            |first, panels| {
                (first..)
                    .zip(panels.chunks_exact_mut(size))
                    .for_each(|(index, panel)| body(index * width, panel))
            },
        );
    }

    pub(super) fn view(&self) -> PanelView {
        let start = crate::view::Grid::new(self.buffer.as_bytes().as_ptr(), self.panel_bytes());
        PanelView { start, format: self.format, depth: self.rows.div_ceil(self.format.bytes()) }
    }

    pub(super) fn outliers(&self, columns: &Range<usize>) -> &[Outlier] {
        let before = |column: usize| self.outliers.partition_point(|outlier| outlier.column < column);
        &self.outliers[before(columns.start)..before(columns.end)]
    }
}

/// A checked right-hand side that is not packed.
pub(crate) struct Unpacked<'a> {
    pub matrix: Matrix<'a, u8>,
    pub signed: bool,
    /// That of the panels which products build of it.
    pub format: Format,
}

impl<'a> Unpacked<'a> {
    pub fn new(cpu: Cpu, matrix: Matrix<'a, u8>, signed: bool) -> Self {
        let are_quads_exact = cpu.has_byte_dot() && cpu.microkernel().tiles(Format::I8Quads).is_some();
        Self { matrix, signed, format: if are_quads_exact { Format::I8Quads } else { Format::I8Pairs } }
    }
}

vectorized! {
    /// Adds up each of the columns from `first` on, as `i8`.
    pub(super) fn sum_columns<V>(source: &Unpacked, first: usize, sums: &mut [i32]) {
        let Matrix { data, rows, row_stride, column_stride, .. } = source.matrix;
        let flip = if source.signed { 0 } else { 0x80 };
        let number = |byte: &u8| i32::from((byte ^ flip) as i8);
        if column_stride == 1 {
            for row in 0..rows {
                let line = &data[row * row_stride + first..][..sums.len()];
                sums.iter_mut().zip(line).for_each(|(sum, byte)| *sum = sum.wrapping_add(number(byte)));
            }
        } else {
            for (column, sum) in (first..).zip(sums) {
                let bytes = (0..rows).map(|row| &data[row * row_stride + column * column_stride]);
                *sum = bytes.map(number).fold(0, i32::wrapping_add);
            }
        }
    }
}

impl RightOperand for Unpacked<'_> {
    fn depth(&self) -> usize {
        self.matrix.rows.div_ceil(self.format.bytes())
    }

    unsafe fn panels(
        &self,
        cpu: Cpu,
        depth: Range<usize>,
        columns: Range<usize>,
        _: usize,
        spare: *mut f32,
    ) -> Panels {
        let (step, format) = (self.format.bytes() * cpu.panel_width(), self.format);
        Panels::build(cpu, format, depth.len(), columns, spare, |column, to| {
            // SAFETY: `spare` has room for four bytes at each depth.
            let panel = unsafe { std::slice::from_raw_parts_mut(to.cast(), depth.len() * step) };
            interleave(cpu, self, format, format.bytes() * depth.start, column, panel)
        })
    }
}

vectorized! {
    /// Fills `panel` with `i8` from the given row and column on, padded with zeros.
    fn interleave<V>(source: &Unpacked, format: Format, row: usize, column: usize, panel: &mut [u8]) {
        match format {
            Format::I8Pairs => source.interleave::<V, 2>(row, column, panel),
            #[cfg(target_arch = "aarch64")]
            Format::I8Eights => source.interleave::<V, 8>(row, column, panel),
            _ => source.interleave::<V, 4>(row, column, panel),
        }
    }
}

impl Unpacked<'_> {
    /// Puts `N` consecutive rows in each lane.
    #[inline(always)]
    fn interleave<V: Vector, const N: usize>(&self, first: usize, column: usize, panel: &mut [u8]) {
        let width = 2 * V::LANES;
        let Matrix { data, rows, columns, row_stride, column_stride } = self.matrix;
        let (flip, live) = (if self.signed { 0 } else { 0x80 }, width.min(columns - column));
        for (step, to) in panel.as_chunks_mut::<N>().0.chunks_exact_mut(width).enumerate() {
            let row = first + step * N;
            let (count, start) = (N.min(rows.saturating_sub(row)), row * row_stride + column * column_stride);
            if N == 4 && count == N && live == width && column_stride == 1 {
                for half in [0, V::LANES] {
                    let mut quads = V::splat_byte(flip);
                    for i in 0..N {
                        let line = &data[start + i * row_stride + half..][..V::LANES];
                        // SAFETY: the line holds a byte for each lane.
                        quads = quads ^ unsafe { V::load_bytes(line.as_ptr()) }.shift_left(8 * i as i32);
                    }
                    // SAFETY: each half of `to` holds a vector.
                    unsafe { quads.store(to[half..].as_mut_ptr().cast()) };
                }
            } else if count == N && live == width && column_stride == 1 {
                let lines: [&[u8]; N] = std::array::from_fn(|i| &data[start + i * row_stride..][..width]);
                for lane in 0..width {
                    for i in 0..N {
                        to[lane][i] = lines[i][lane] ^ flip;
                    }
                }
            } else if count == N && live == width && row_stride == 1 {
                for (lane, to) in to.iter_mut().enumerate() {
                    to.copy_from_slice(&data[start + lane * column_stride..][..N]);
                }
                to.as_flattened_mut().iter_mut().for_each(|byte| *byte ^= flip);
            } else {
                to.fill([0; N]);
                for (lane, to) in to[..live].iter_mut().enumerate() {
                    (0..count)
                        .for_each(|i| to[i] = data[start + i * row_stride + lane * column_stride] ^ flip);
                }
            }
        }
    }
}

/// Whether a sum of these `i8`, each times any `u8`, can leave 16 bits.
#[inline(always)]
fn can_saturate<const N: usize>(weights: [u8; N]) -> bool {
    let (mut total, mut magnitude) = (0i16, 0i16);
    for weight in weights {
        let weight = i16::from(weight as i8);
        (total, magnitude) = (total + weight, magnitude + weight.abs());
    }
    magnitude + total.abs() > 256
}

/// For each of [`NARROW_FORMATS`], how many of the sums in two steps of quads can saturate.
#[inline(always)]
fn risks(steps: &[u8]) -> [u16; 2] {
    let (first, second) = steps.as_chunks::<2>().0.split_at(steps.len() / 4);
    let mut risks = [0; 2];
    for (&[a, b], &[c, d]) in first.iter().zip(second) {
        risks[0] += u16::from(can_saturate([a, b, c, d]));
        risks[1] += u16::from(can_saturate([a, b])) + u16::from(can_saturate([c, d]));
    }
    risks
}

vectorized! {
    /// The sum of each column of a panel of quads, and its [`risks`].
    fn survey<V>(panel: &[u8]) -> ([i32; 2 * MAX_LANES], [usize; 2]) {
        let (mut sums, mut all) = ([0i32; 2 * MAX_LANES], [0; 2]);
        for steps in panel.chunks_exact(16 * V::LANES) {
            let own = risks(steps);
            all = [all[0] + usize::from(own[0]), all[1] + usize::from(own[1])];
            for quads in steps.as_chunks::<4>().0.chunks_exact(2 * V::LANES) {
                for (sum, quad) in sums.iter_mut().zip(quads) {
                    let word = i32::from_ne_bytes(*quad);
                    *sum = sum.wrapping_add((word >> 24) + (word << 8 >> 24) + (word << 16 >> 24) + (word << 24 >> 24));
                }
            }
        }
        (sums, all)
    }
}

vectorized! {
    /// Zeroes the largest weights of a panel of quads until none of the sums of `format` can saturate.
    fn take_outliers<V>(format: Format, first_column: usize, panel: &mut [u8]) -> Vec<Outlier> {
        let (step, octets, mut outliers) = (8 * V::LANES, format == Format::I8Octets, Vec::new());
        for (index, steps) in panel.chunks_exact_mut(2 * step).enumerate() {
            if risks(steps)[usize::from(!octets)] == 0 {
                continue;
            }
            for at in (0..if octets { step } else { 2 * step }).step_by(2) {
                let places = [at, at + 1, at + step, at + step + 1];
                let places = &places[..if octets { 4 } else { 2 }];
                while can_saturate::<4>(std::array::from_fn(|i| places.get(i).map_or(0, |&at| steps[at]))) {
                    let at = places.iter().copied().max_by_key(|&at| (steps[at] as i8).unsigned_abs()).unwrap_or(at);
                    let (column, depth) = (first_column + at % step / 4, 8 * index + at / step * 4 + at % 4);
                    outliers.push(Outlier { column, depth, weight: std::mem::take(&mut steps[at]) as i8 });
                }
            }
        }
        outliers
    }
}
