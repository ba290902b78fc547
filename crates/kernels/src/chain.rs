//! Several element-wise functions in one pass: each block goes through all of them while it is in cache.

use std::ops::Range;

use sardonyx_cpu::Executor;
use smallvec::SmallVec;

use crate::binary::{Binary, Side, zip_rows};
use crate::cpu::Cpu;
use crate::elementwise::Elementwise;
use crate::quantized::Codes;
use crate::quantized::convert::{dequantize_rows, quantize_rows};
use crate::scratch::Scratch;
use crate::unary::{Unary, map_rows};
use crate::view::{Grid, volume};

/// The elements of a block.
const BLOCK: usize = 1024;

/// Where a [`Link`] takes a value from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// An input of the chain.
    Input(usize),
    /// The result of an earlier link.
    Link(usize),
}

/// One function of a [`Chain`]. Only [`Link::Binary`] can broadcast an input.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Link {
    Unary(Unary, [Source; 1]),
    Binary(Binary, [Source; 2]),
    Quantize(Codes, [Source; 1]),
    Dequantize(Codes, [Source; 1]),
}

impl Link {
    /// What it reads.
    pub fn sources(&self) -> &[Source] {
        match self {
            Self::Binary(_, sources) => sources,
            Self::Unary(_, source) | Self::Quantize(_, source) | Self::Dequantize(_, source) => source,
        }
    }

    /// The same function of other sources.
    pub fn with_sources(self, change: impl FnMut(Source) -> Source) -> Self {
        match self {
            Self::Unary(function, source) => Self::Unary(function, source.map(change)),
            Self::Binary(function, sources) => Self::Binary(function, sources.map(change)),
            Self::Quantize(codes, source) => Self::Quantize(codes, source.map(change)),
            Self::Dequantize(codes, source) => Self::Dequantize(codes, source.map(change)),
        }
    }
}

/// Element-wise functions, of which the last gives the result.
#[derive(Clone, Debug)]
pub struct Chain {
    links: Vec<Link>,
    /// The block of scratch that holds each link's result.
    slots: Vec<usize>,
}

/// An input of a chain.
#[derive(Clone, Copy, Debug)]
pub struct ChainInput<'a> {
    /// Its floats or codes, or `None` for the floats that the output holds beforehand.
    pub bytes: Option<&'a [u8]>,
    /// Whether it varies along each of the output's three axes.
    pub varies: [bool; 3],
    /// The elements from one of its rows to the next, if it is some columns of a wider matrix.
    pub stride: Option<usize>,
}

impl Chain {
    /// `None` if there is no link, or one reads a result that is not earlier or is of the wrong type.
    pub fn new(links: Vec<Link>) -> Option<Self> {
        let mut slots: Vec<usize> = Vec::new();
        for (index, link) in links.iter().enumerate() {
            for source in link.sources() {
                if let &Source::Link(earlier) = source {
                    let gives_codes = matches!(links[..index].get(earlier)?, Link::Quantize(..));
                    (gives_codes == matches!(link, Link::Dequantize(..))).then_some(())?;
                }
            }
            let is_live =
                |earlier| links[index..].iter().any(|link| link.sources().contains(&Source::Link(earlier)));
            slots.push(
                (0..).find(|&slot| !(0..index).any(|earlier| slots[earlier] == slot && is_live(earlier)))?,
            );
        }
        (!links.is_empty()).then_some(Self { links, slots })
    }

    /// The functions, in order.
    pub fn links(&self) -> &[Link] {
        &self.links
    }

    /// The size of an element of the result.
    fn result_bytes(&self) -> usize {
        if matches!(self.links.last(), Some(Link::Quantize(..))) { 1 } else { 4 }
    }

    #[track_caller]
    fn check(&self, sizes: [usize; 3], inputs: &[ChainInput], output: &[u8]) {
        let holds = |bytes: &[u8], len: usize, size: usize| {
            bytes.len() == volume([len, size]) && bytes.as_ptr().addr().is_multiple_of(size)
        };
        assert!(holds(output, volume(sizes), self.result_bytes()), "the output differs from its shape");
        for link in &self.links {
            for source in link.sources() {
                let &Source::Input(index) = source else { continue };
                let ChainInput { bytes, varies, stride } = inputs[index];
                let mut len = volume((0..3).filter(|&axis| varies[axis]).map(|axis| sizes[axis]));
                if let Some(stride) = stride {
                    assert!(bytes.is_some() && varies == [true; 3], "this input cannot have a stride");
                    len = volume([len / sizes[2] - 1, stride]).saturating_add(sizes[2]);
                }
                let size = if matches!(link, Link::Dequantize(..)) { 1 } else { 4 };
                assert!(holds(bytes.unwrap_or(output), len, size), "an input differs from its shape");
                let may_broadcast = bytes.is_some() && matches!(link, Link::Binary(..));
                assert!(varies == [true; 3] || may_broadcast, "this input cannot be broadcast");
                assert!(bytes.is_some() || size + self.result_bytes() == 8, "only floats can be overwritten");
            }
        }
    }
}

/// A checked call.
struct Call<'a> {
    cpu: Cpu,
    chain: &'a Chain,
    sizes: [usize; 3],
    inputs: &'a [ChainInput<'a>],
    output: Grid<u8>,
}

impl Elementwise {
    /// Computes a chain for each element of an output of three axes, given as the bytes of floats or codes.
    pub fn chain(
        self,
        executor: &Executor,
        chain: &Chain,
        sizes: [usize; 3],
        inputs: &[ChainInput],
        output: &mut [u8],
    ) {
        if volume(sizes) == 0 {
            return;
        }
        chain.check(sizes, inputs, output);
        let call = Call { cpu: self.cpu, chain, sizes, inputs, output: Grid::new(output.as_mut_ptr(), 0) };
        let cost = chain
            .links
            .iter()
            .map(|link| if let Link::Unary(function, _) = link { function.cost() } else { 1 });
        let grain = self.cpu.shared_flat_grain(executor, volume(sizes), cost.sum());
        // SAFETY: the operands were checked, and the ranges are disjoint.
        executor.parallel_for("chain", volume(sizes), grain, |range| unsafe { call.run(range) });
    }
}

impl Call<'_> {
    /// Computes some elements of the output.
    ///
    /// # Safety
    /// The operands must have passed [`Chain::check`]. The elements must be within the output, and no other thread may
    /// touch them.
    unsafe fn run(&self, mut elements: Range<usize>) {
        let ([_, height, width], Chain { links, slots }) = (self.sizes, self.chain);
        let memory = Scratch::<f32>::new(slots.iter().max().map_or(0, |most| most + 1) * BLOCK);
        while !elements.is_empty() {
            // A block is part of one row, or whole rows of one matrix; either way its results are contiguous.
            let (line, column) = (elements.start / width, elements.start % width);
            let (index, room) = ([line / height, line % height, column], elements.len().min(BLOCK));
            let columns = room.min(width - column);
            let rows = if columns == width { (room / width).min(height - index[1]) } else { 1 };
            let slot = |link: usize| Grid::new(memory.ptr().wrapping_add(slots[link] * BLOCK), columns);
            for (position, link) in links.iter().enumerate() {
                let size = if matches!(link, Link::Dequantize(..)) { 1 } else { 4 };
                let side = |source: &Source| match *source {
                    Source::Link(earlier) => Side::rows(slot(earlier)),
                    Source::Input(input) => self.input(input, index, size),
                };
                let sides: SmallVec<[Side; 2]> = link.sources().iter().map(side).collect();
                let result =
                    Grid::new(self.output.at(0, elements.start * self.chain.result_bytes()).cast(), columns);
                let (from, to) =
                    (sides[0].grid, if position + 1 == links.len() { result } else { slot(position) });
                let (cpu, is_dense) = (self.cpu, from.stride == columns);
                let (lines, len) = if is_dense { (1, rows * columns) } else { (rows, columns) };
                // SAFETY: each grid holds the block. Slots that a link reads are not the one that it writes,
                // and an overwritten input is the output itself.
                unsafe {
                    match *link {
                        Link::Unary(function, _) => map_rows(cpu, function, from, to, lines, len),
                        Link::Binary(function, _) => {
                            zip_rows(cpu, function, &sides[0], &sides[1], to, rows, columns)
                        }
                        Link::Quantize(codes, _) => {
                            quantize_rows(cpu, codes, from, Grid::new(to.ptr.cast(), columns), lines, len)
                        }
                        Link::Dequantize(codes, _) => dequantize_rows(
                            cpu,
                            codes,
                            Grid::new(from.ptr.cast(), from.stride),
                            to,
                            lines,
                            len,
                        ),
                    }
                }
            }
            elements.start += rows * columns;
        }
    }

    /// An input of elements of `size` bytes, from the given index of the output on.
    fn input(&self, input: usize, index: [usize; 3], size: usize) -> Side {
        let ChainInput { bytes, varies, stride } = self.inputs[input];
        let lengths = [self.sizes[0], self.sizes[1], stride.unwrap_or(self.sizes[2])];
        let offset =
            (0..3).filter(|&axis| varies[axis]).fold(0, |outer, axis| outer * lengths[axis] + index[axis]);
        let start = bytes.map_or(self.output.ptr.cast_const(), <[u8]>::as_ptr).wrapping_add(offset * size);
        let stride = usize::from(varies[1]) * if varies[2] { lengths[2] } else { 1 };
        Side { grid: Grid::new(start.cast(), stride), splat: !varies[2] }
    }
}
