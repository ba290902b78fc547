//! A depthwise convolution together with what comes before and after it, so that what passes between them
//! stays in cache. The results are those of the separate steps, to the bit.
//!
//! A large image goes through in strips of lines, with the lines that windows still need kept in a ring.
//! A small one goes through a few channels at a time, which reads each weight once.

use std::ops::Range;

use sardonyx_cpu::Executor;
use smallvec::SmallVec;

use super::stencil::{self, Stencil};
use super::window::{Walk, WindowAxis, Windows};
use super::{Conv, ConvWeights, checked_pixels};
use crate::blocking::{balanced_block, blocks, enough_pieces, shared_grain};
use crate::cpu::Cpu;
use crate::epilogue::{CheckedEpilogue, Epilogue};
use crate::gemm::division::Work;
use crate::gemm::driver::Block;
use crate::gemm::pack::PanelView;
use crate::scratch::Scratch;
use crate::view::{Grid, Rows, RowsMut, volume};

/// So few threads find enough strips or channels in any image that is worth dividing.
const FEW_THREADS: usize = 2;

/// One convolution of a series. The matrices of its epilogue have a row for each of its own output pixels.
#[derive(Clone, Copy, Debug)]
pub struct Stage<'a> {
    /// Its weights.
    pub weights: &'a ConvWeights,
    /// Its epilogue.
    pub epilogue: Epilogue<'a>,
}

/// The dense pixels that a depthwise convolution reads.
#[derive(Clone, Copy, Debug)]
pub enum Before<'a> {
    /// These.
    Floats(&'a [f32]),
    /// A pointwise convolution of these.
    Pointwise(&'a [f32], Stage<'a>),
}

/// The dense pixels that are made of a depthwise convolution's result.
#[derive(Debug)]
pub enum After<'a> {
    /// The result itself.
    Floats(&'a mut [f32]),
    /// A pointwise convolution of the result.
    Pointwise(&'a mut [f32], Stage<'a>),
}

/// A checked pointwise [`Stage`].
#[derive(Clone, Copy)]
struct Pointwise {
    right: PanelView,
    columns: usize,
    epilogue: CheckedEpilogue,
}

impl Pointwise {
    fn new(cpu: Cpu, stage: &Stage, pixels: usize) -> Self {
        let Stage { weights, epilogue } = stage;
        let is_pointwise = weights.groups == 1 && weights.steps.iter().all(|step| step[..2] == [1, 1]);
        assert!(
            weights.cpu == cpu && is_pointwise && weights.phases.len() == 1,
            "the stage is not pointwise"
        );
        let columns = weights.channels[1];
        Self { right: weights.phases[0].1.view(0), columns, epilogue: epilogue.checked(pixels, columns) }
    }

    /// Computes all columns for the first `pixels` pixels, in parallel.
    ///
    /// # Safety
    /// That of [`Self::run`].
    unsafe fn run_all(&self, executor: &Executor, cpu: Cpu, from: Grid, to: Grid, pixels: usize) {
        let work = Work {
            batches: 1,
            rows: pixels,
            columns: self.columns,
            depth: self.right.depth,
            prepacked: true,
        };
        work.divide(executor, "separable", cpu, &|_, rows, columns| {
            // SAFETY: the caller's contract, and blocks are disjoint.
            unsafe {
                self.run(cpu, from.from(rows.start, 0), to.from(rows.start, columns.start), rows, columns)
            }
        });
    }

    /// Computes some columns for some pixels. `from` starts at the first pixel, and `to` at its first column.
    ///
    /// # Safety
    /// The stage must have been checked for `cpu` and for these pixels, and `columns` must be among its own and start
    /// at a panel. For each pixel, `from` must hold the stage's whole depth and `to` those columns, which no other
    /// thread may touch.
    unsafe fn run(&self, cpu: Cpu, from: Grid, to: Grid, pixels: Range<usize>, columns: Range<usize>) {
        for rows in
            blocks(0..pixels.len(), balanced_block(pixels.len(), 16 * cpu.tile_rows(), cpu.tile_rows()))
        {
            let output = Grid::new(to.at(rows.start, 0).wrapping_sub(columns.start), to.stride);
            let epilogue = Some(self.epilogue.from(pixels.start + rows.start, 0));
            let block = Block { cpu, right: &self.right, columns: columns.clone(), output, epilogue };
            // SAFETY: the caller vouches for both grids.
            unsafe { block.multiply_rows(from.from(rows.start, 0), rows.len()) };
        }
    }
}

/// A checked [`Before`] or [`After`].
#[derive(Clone, Copy)]
enum End {
    Floats(Grid),
    Pointwise(Grid, Pointwise),
}

/// A checked call.
#[derive(Clone, Copy)]
struct Call<'a> {
    cpu: Cpu,
    axes: &'a [Walk],
    /// The pixels in a line of the input and of the output: all axes but the first.
    line: [usize; 2],
    filters: Grid,
    is_finite: bool,
    epilogue: CheckedEpilogue,
    zeros: Grid,
    before: End,
    after: End,
}

impl Conv {
    /// Convolves `images` images of at least two axes with the `depthwise` stage, which is not transposed.
    pub fn convolve_separable(
        self,
        executor: &Executor,
        images: usize,
        window: &[WindowAxis],
        before: Before,
        depthwise: &Stage,
        after: After,
    ) {
        let (cpu, weights, channels) = (self.cpu, depthwise.weights, depthwise.weights.groups);
        weights.check(cpu, window);
        assert!(
            weights.is_depthwise() && !weights.transposed && window.len() >= 2,
            "the stage is not depthwise"
        );
        let (inputs, outputs) = checked_pixels(images, window);
        let before = match before {
            Before::Floats(x) => End::Floats(Rows::new(x, channels).checked(inputs, channels)),
            Before::Pointwise(x, stage) => {
                let [depth, columns] = stage.weights.channels;
                assert_eq!(columns, channels, "the stages differ in their channels");
                End::Pointwise(
                    Rows::new(x, depth).checked(inputs, depth),
                    Pointwise::new(cpu, &stage, inputs),
                )
            }
        };
        let after = match after {
            After::Floats(y) => End::Floats(RowsMut::new(y, channels).checked(outputs, channels)),
            After::Pointwise(y, stage) => {
                let [depth, columns] = stage.weights.channels;
                assert_eq!(depth, channels, "the stages differ in their channels");
                End::Pointwise(
                    RowsMut::new(y, columns).checked(outputs, columns),
                    Pointwise::new(cpu, &stage, outputs),
                )
            }
        };
        if outputs == 0 {
            return;
        }
        let axes: SmallVec<[Walk; 4]> = window.iter().map(WindowAxis::walk).collect();
        let (zeros, (line_in, line_out)) = (Scratch::filled(channels, 0f32), checked_pixels(1, &window[1..]));
        let call = Call {
            cpu,
            axes: &axes,
            line: [line_in, line_out],
            filters: weights.phases[0].1.rows_of_panels(),
            is_finite: weights.skips_padding,
            epilogue: depthwise.epilogue.checked(outputs, channels),
            zeros: Grid::new(zeros.ptr(), 0),
            before,
            after,
        };
        // SAFETY: the operands were just checked.
        unsafe { call.divide(executor, images, channels) }
    }
}

impl Call<'_> {
    /// The input lines that some output lines read.
    fn reach(&self, lines: Range<usize>) -> Range<usize> {
        let axis = &self.axes[0];
        let clamp = |line: isize| line.clamp(0, axis.input as isize) as usize;
        clamp(axis.position(lines.start, 0))..clamp(axis.position(lines.end - 1, axis.taps - 1) + 1)
    }

    /// The most input lines that `lines` consecutive output lines read.
    fn span(&self, lines: usize) -> usize {
        let axis = &self.axes[0];
        ((axis.position(lines - 1, axis.taps - 1) - axis.origin) as usize + 1).min(axis.input).max(1)
    }

    /// Computes the whole output.
    ///
    /// # Safety
    /// The call must have been checked for so many images and channels, and its output must not be empty.
    unsafe fn divide(&self, executor: &Executor, images: usize, channels: usize) {
        let (axis, [line_in, line_out]) = (self.axes[0], self.line);
        // Channels are divided where both kinds of panel begin.
        let (mut width, step) = (self.cpu.panel_width(), self.cpu.panel_width());
        while !width.is_multiple_of(stencil::panel_width(self.cpu)) {
            width += step;
        }
        let (lines, cache) = (axis.outputs, self.cpu.tuning.row_block_bytes / 4);
        let products =
            |end: End| if let End::Pointwise(_, stage) = end { stage.right.depth * stage.columns } else { 0 };
        let taps = volume(self.axes.iter().map(|axis| axis.taps));
        let line_cost = volume([line_in, products(self.before)])
            .saturating_add(volume([line_out, products(self.after) + 2 * taps * channels]));

        // Where a thread's lines begin, those that it shares with the lines before are computed again.
        let least_lines = (4 * (self.span(1) - 1) / axis.stride as usize).max(1);
        let is_small = volume([axis.input, line_in, width]) <= cache / 2
            && images * lines < 3 * least_lines * executor.threads();
        let pieces = images * if is_small { channels.div_ceil(width) } else { lines / least_lines };
        if executor.threads() > FEW_THREADS && pieces < enough_pieces(executor) / 2 {
            // SAFETY: the caller's contract.
            return unsafe { self.in_stages(executor, images, channels) };
        }
        if !is_small {
            let fitting = (cache / volume([channels, line_in * axis.stride as usize + line_out]).max(1))
                .saturating_sub(axis.taps / 2);
            let strip = fitting.max(48usize.div_ceil(line_out)).min(lines);
            let grain = balanced_block(lines, least_lines.max(self.cpu.product_grain(line_cost)), 1);
            return executor.parallel_for("separable", images * lines, grain, |mut rest| {
                while !rest.is_empty() {
                    let (image, first) = (rest.start / lines, rest.start % lines);
                    let own = first..lines.min(first + rest.len());
                    rest.start += own.len();
                    // SAFETY: each line is written by one thread.
                    unsafe {
                        self.band(image, own.clone(), 0..channels, balanced_block(own.len(), strip, 1))
                    };
                }
            });
        }

        // A pointwise convolution after it needs all the channels, and so waits until they are there.
        let pixels = images * lines * line_out;
        let memory = Scratch::new(if products(self.after) > 0 { volume([pixels, channels]) } else { 0 });
        let between = Grid::new(memory.ptr(), channels);
        let first =
            if products(self.after) > 0 { Self { after: End::Floats(between), ..*self } } else { *self };
        let (panels, limit) =
            (channels.div_ceil(width), (cache / 4 / volume([axis.input, line_in]).max(1)).max(width));
        executor.parallel_for(
            "separable",
            images * panels,
            self.cpu.product_grain(lines * line_cost / panels),
            |mut rest| {
                while !rest.is_empty() {
                    let (image, panel) = (rest.start / panels, rest.start % panels);
                    let count = balanced_block(rest.len().min(panels - panel), limit / width, 1);
                    // SAFETY: each channel is written by one thread.
                    unsafe {
                        first.band(
                            image,
                            0..lines,
                            panel * width..channels.min((panel + count) * width),
                            lines,
                        )
                    };
                    rest.start += count;
                }
            },
        );
        if let End::Pointwise(output, stage) = self.after {
            // SAFETY: `between` holds every pixel.
            unsafe { stage.run_all(executor, self.cpu, between, output, pixels) };
        }
    }

    /// Computes one stage after the other, each of which can be divided as finely as any convolution.
    ///
    /// # Safety
    /// That of [`Self::divide`].
    unsafe fn in_stages(&self, executor: &Executor, images: usize, channels: usize) {
        let (cpu, axis) = (self.cpu, self.axes[0]);
        let (inputs, outputs) = (images * axis.input * self.line[0], images * axis.outputs * self.line[1]);
        let room = |end: End, pixels| {
            Scratch::new(if let End::Floats(_) = end { 0 } else { volume([pixels, channels]) })
        };
        let (before, after) = (room(self.before, inputs), room(self.after, outputs));
        let [from, to] = [(self.before, &before), (self.after, &after)].map(|(end, room)| {
            if let End::Floats(own) = end { own } else { Grid::new(room.ptr(), channels) }
        });
        let windows = Windows::new(self.axes, from, channels, self.zeros);
        let stencil = Stencil::Weighted { panels: self.filters, is_finite: self.is_finite };
        // SAFETY: the operands were checked, each stage has room for its pixels, and each pixel is one thread's.
        unsafe {
            if let End::Pointwise(x, stage) = self.before {
                stage.run_all(executor, cpu, x, from, inputs);
            }
            let grain =
                shared_grain(executor, outputs, cpu.element_grain(windows.segments().0 * channels / 2));
            executor.parallel_for("separable", outputs, grain, |own| {
                stencil.run(
                    cpu,
                    &windows,
                    own.clone(),
                    to.from(own.start, 0),
                    &self.epilogue.from(own.start, 0),
                )
            });
            if let End::Pointwise(y, stage) = self.after {
                stage.run_all(executor, cpu, to, y, outputs);
            }
        }
    }

    /// Computes some channels of some output lines, `strip` lines at a time.
    ///
    /// # Safety
    /// That of [`Self::divide`]. The image, lines and channels must be the call's, and no other thread may touch their
    /// outputs. The channels must start at a panel of both the stencil and the microkernel, and be all of them if a
    /// pointwise convolution follows.
    unsafe fn band(&self, image: usize, lines: Range<usize>, channels: Range<usize>, strip: usize) {
        let (cpu, axis, [line_in, line_out], count) = (self.cpu, self.axes[0], self.line, channels.len());
        let (first_input, first_output) = (image * axis.input * line_in, image * axis.outputs * line_out);
        let (ring, pitch) = (self.span(strip), count.next_multiple_of(cpu.lanes()));
        let room = |end: End, pixels: usize| {
            Scratch::new(if matches!(end, End::Floats(_)) { 0 } else { volume([pixels, pitch]) })
        };
        let held = room(self.before, ring * line_in);
        let results = room(self.after, strip * line_out);
        let (held, results) = (Grid::new(held.ptr(), pitch), Grid::new(results.ptr(), pitch));
        let windows = match self.before {
            End::Floats(x) => Windows::new(self.axes, x.from(first_input, channels.start), count, self.zeros),
            _ => Windows { ring, ..Windows::new(self.axes, held, count, self.zeros) },
        };
        let panels = self.filters.from(channels.start / stencil::panel_width(cpu), 0);
        let stencil = Stencil::Weighted { panels, is_finite: self.is_finite };
        let mut next_line = 0;
        for lines in blocks(lines, strip) {
            let (reach, own) = (self.reach(lines.clone()), lines.start * line_out..lines.end * line_out);
            let pixels = first_output + own.start..first_output + own.end;
            next_line = next_line.max(reach.start);
            // SAFETY: the operands were checked. The ring holds the lines of a strip, and `results` its pixels.
            unsafe {
                while next_line < reach.end {
                    let new = (reach.end - next_line).min(ring - next_line % ring);
                    let (first, to) =
                        (first_input + next_line * line_in, held.from(next_line % ring * line_in, 0));
                    if let End::Pointwise(x, stage) = self.before {
                        stage.run(cpu, x.from(first, 0), to, first..first + new * line_in, channels.clone());
                    }
                    next_line += new;
                }
                let to = if let End::Floats(y) = self.after {
                    y.from(pixels.start, channels.start)
                } else {
                    results
                };
                stencil.run(cpu, &windows, own, to, &self.epilogue.from(pixels.start, channels.start));
                if let End::Pointwise(y, stage) = self.after {
                    stage.run(cpu, results, y.from(pixels.start, 0), pixels, 0..stage.columns);
                }
            }
        }
    }
}
