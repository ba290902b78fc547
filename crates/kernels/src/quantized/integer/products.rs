//! Takes blocks of 8-bit products through the tile, and hands their sums to a sink.

use std::ops::Range;

use sardonyx_cpu::Executor;

use super::left::{Left, LeftForm, sum_rows};
use super::pack::{PackedIntegers, Unpacked, sum_columns};
use super::sink::Sink;
use crate::blocking::blocks;
use crate::cpu::Cpu;
use crate::gemm::division::Work;
use crate::gemm::driver::{Block, RightOperand};
use crate::gemm::operands::Format;
use crate::quantized::Quantization;
use crate::scratch::{Scratch, Temporary};
use crate::simd::{MAX_LANES, vectorized};
use crate::view::Grid;

/// The columns whose sums are held at a time, a multiple of every tile's width.
const STRIP: usize = 128;

/// The right-hand sides.
pub(crate) enum Rights<'a> {
    /// One for each group of channels, all of one size.
    Packed(&'a [PackedIntegers]),
    Plain(Unpacked<'a>),
}

/// Checked products, whose results lie side by side.
pub(crate) struct Products<'a> {
    pub cpu: Cpu,
    pub left: Left<'a>,
    pub rights: Rights<'a>,
    /// Of each product.
    pub columns: usize,
    /// Of the right-hand sides; a channel is a column of the output.
    pub quantization: Quantization<'a>,
    pub sink: &'a Sink<'a>,
}

/// Some rows and columns of one product.
struct Part<'a> {
    all: &'a Products<'a>,
    left: Left<'a>,
    form: LeftForm,
    right: &'a dyn RightOperand,
    packed: Option<&'a PackedIntegers>,
    /// The sum of each of its columns, unless the form of the rows needs none.
    column_sums: &'a [i32],
    /// The output's column for the product's first.
    origin: usize,
    rows: Range<usize>,
    columns: Range<usize>,
}

impl Products<'_> {
    /// Computes the output.
    ///
    /// # Safety
    /// Both sides must have been checked and have one depth, and packed ones must be for `cpu`. Each right-hand side
    /// must have `columns` columns, and the sink must have been checked for the left's rows by the columns of all the
    /// products.
    pub unsafe fn run(&self, executor: &Executor) {
        let (cpu, Left { rows, depth, .. }) = (self.cpu, self.left);
        let packed = if let Rights::Packed(all) = self.rights { all } else { &[] };
        let form = |group: usize| match &self.rights {
            Rights::Packed(all) => {
                LeftForm::new(cpu, all.get(group).map_or(Format::I8Pairs, |b| b.format), depth)
            }
            Rights::Plain(plain) => LeftForm::new(cpu, plain.format, depth),
        };
        let zero_points = self.quantization.zero_points.len().max(1);
        let needs_row_sums = (0..zero_points).any(|column| self.quantization.zero(column) != 128);
        let (batches, prepacked) = (packed.len().max(1), !packed.is_empty());
        let work = Work { batches, rows, columns: self.columns, depth: form(0).words, prepacked };
        work.divide(executor, "integer gemm", cpu, &|group, rows, columns| {
            let (view, mut sums);
            let (right, column_sums): (&dyn RightOperand, &[i32]) = match &self.rights {
                Rights::Packed(all) => {
                    view = all[group].view();
                    (&view, &all[group].column_sums[columns.clone()])
                }
                // Wide rows have had their zero point taken off.
                Rights::Plain(plain) if plain.format == Format::I8Pairs => (plain, &[]),
                Rights::Plain(plain) => {
                    sums = Temporary::zeros(columns.len());
                    sum_columns(cpu, plain, columns.start, &mut sums);
                    (plain, &sums)
                }
            };
            let (left, form, origin) = (self.left.of_group(group), form(group), group * self.columns);
            let part = Part {
                all: self,
                left,
                form,
                right,
                packed: packed.get(group),
                column_sums,
                origin,
                rows,
                columns,
            };
            // SAFETY: the caller's contract, and blocks are disjoint.
            unsafe { part.run(needs_row_sums) }
        });
    }
}

impl Part<'_> {
    /// # Safety
    /// That of [`Products::run`]. The rows and columns must be within the product, the columns must start at a panel,
    /// and no other thread may touch their outputs.
    unsafe fn run(&self, needs_row_sums: bool) {
        let (&Self { left, form, .. }, rows) = (self, &self.rows);
        let has_outliers = self.packed.is_some_and(|b| !b.outliers(&self.columns).is_empty());
        // SAFETY: the contract of `Products::run`; the scratch has a sum for each row.
        unsafe {
            if let Some(windows) = left.windows_in_place(form).filter(|_| !needs_row_sums && !has_outliers) {
                return self.each_strip(&|block, _| {
                    windows.each_table(form.cpu, rows.clone(), |table, first| block.accumulate(table, first))
                });
            }
            left.with_rows(form, rows.clone(), |presented| {
                let memory = Scratch::filled(if needs_row_sums { rows.len() } else { 0 }, 0);
                let row_sums =
                    std::slice::from_raw_parts_mut(memory.ptr(), if needs_row_sums { rows.len() } else { 0 });
                sum_rows(form.cpu, form, &left, presented, rows.start, row_sums);
                self.each_strip(&|block, columns| {
                    block.multiply_rows(presented, rows.len());
                    if has_outliers {
                        self.add_outliers(presented, block.output, columns);
                    }
                    if needs_row_sums || left.quantization.zero_points.len() > 1 {
                        add_row_terms(form.cpu, self, row_sums, block.output, columns);
                    }
                });
            })
        }
    }

    /// Has `multiply` compute each strip of columns, and delivers the sums.
    ///
    /// # Safety
    /// That of [`Self::run`]. `multiply` must write the sums of all the part's rows to the block that it is given.
    unsafe fn each_strip(&self, multiply: &dyn Fn(&Block, &Range<usize>)) {
        let (&Products { cpu, sink, .. }, rows, quantization) =
            (self.all, &self.rows, self.left.quantization);
        let placed = |columns: &Range<usize>| self.origin + columns.start..self.origin + columns.end;
        let shared_zero = (!self.column_sums.is_empty() && quantization.zero_points.len() <= 1)
            .then(|| (self.column_sums, self.form.remaining_zero(quantization.zero(0))));
        let strip = if self.columns.len() < 2 * STRIP { self.columns.len() } else { STRIP };
        let memory = Scratch::<f32>::new(rows.len() * strip.next_multiple_of(MAX_LANES));
        sink.with_tables(placed(&self.columns), shared_zero, |tables| {
            for columns in blocks(self.columns.clone(), strip) {
                // Packed columns are padded, and whole vectors are faster.
                let padded = columns.len().next_multiple_of(cpu.lanes());
                let computed = if self.packed.is_some() { padded } else { columns.len() };
                let sums = match sink.floats() {
                    // The tile's stores to memory overlap with its arithmetic; those of a later pass would not.
                    Some(output) if computed == columns.len() => {
                        output.from(rows.start, placed(&columns).start)
                    }
                    _ => Grid::new(memory.ptr(), padded),
                };
                let output = Grid::new(sums.ptr.wrapping_sub(columns.start), sums.stride);
                let (right, range) = (self.right, columns.start..columns.start + computed);
                multiply(&Block { cpu, right, columns: range, output, epilogue: None }, &columns);
                // SAFETY: the sums were just written, and no other thread is at this part of the output.
                unsafe { sink.receive(tables, sums, rows.clone(), placed(&columns)) };
            }
        });
    }

    /// Adds the terms that the panels leave out to `sums`, whose origin is at column zero.
    ///
    /// # Safety
    /// `presented` must hold the part's rows as bytes, at the whole depth. `sums` must hold `columns` for each of those
    /// rows, and no other thread may touch them.
    unsafe fn add_outliers(&self, presented: Grid, sums: Grid, columns: &Range<usize>) {
        let outliers = self.packed.map_or(&[][..], |b| b.outliers(columns));
        for row in 0..self.rows.len() {
            for outlier in outliers {
                // SAFETY: only formats that read `u8` have outliers, and each is within the strip.
                unsafe {
                    let code = *presented.at(row, 0).cast::<u8>().add(outlier.depth);
                    let sum = sums.at(row, outlier.column).cast::<i32>();
                    *sum = (*sum).wrapping_add(i32::from(code) * i32::from(outlier.weight));
                }
            }
        }
    }
}

vectorized! {
    /// Takes off `sums`, whose origin is at column zero, the zero points whose share differs from row to row: the
    /// right-hand side's, if there are `row_sums`, and the left-hand side's, if each row has its own.
    ///
    /// # Safety
    /// `sums` must hold `columns` for each of the part's rows, and no other thread may touch them.
    unsafe fn add_row_terms<V>(part: &Part, row_sums: &[i32], sums: Grid, columns: &Range<usize>) {
        let (left, right) = (part.left.quantization, part.all.quantization);
        let (flip, zeros) = (right.flip(), right.zero_points.get(part.origin + columns.start..).filter(|_| right.zero_points.len() > 1));
        for (index, row) in part.rows.clone().enumerate() {
            // SAFETY: the caller vouches for these sums.
            let line = unsafe { std::slice::from_raw_parts_mut(sums.at(index, columns.start).cast::<i32>(), columns.len()) };
            if let Some(&row_sum) = row_sums.get(index) {
                let add = |sum: &mut i32, zero: u8| *sum = sum.wrapping_add((128 - i32::from(zero)).wrapping_mul(row_sum));
                match (zeros, right.zero(0)) {
                    (Some(zeros), _) => line.iter_mut().zip(zeros).for_each(|(sum, zero)| add(sum, zero ^ flip)),
                    (None, zero) => line.iter_mut().for_each(|sum| add(sum, zero)),
                }
            }
            if !part.column_sums.is_empty() && left.zero_points.len() > 1 {
                let zero = part.form.remaining_zero(left.zero(row));
                for (sum, total) in line.iter_mut().zip(&part.column_sums[columns.start - part.columns.start..]) {
                    *sum = sum.wrapping_sub(total.wrapping_mul(zero));
                }
            }
        }
    }
}
