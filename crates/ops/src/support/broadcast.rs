//! Element-wise work on operands that broadcast to the output.
//!
//! The driver knows only element sizes. It cuts the output into pieces and hands a small typed function
//! each operand's elements for a piece as one contiguous run, so it is compiled once for all operators.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use sardonyx_cpu::Executor;
use sardonyx_ir::{Io, Result};
use sardonyx_kernels::Operand;
use sardonyx_kernels::shared_grain;
use sardonyx_tensor::{Shape, TensorView};
use smallvec::SmallVec;

/// The fewest elements of cheap work that are worth a thread.
pub const GRAIN: usize = 1 << 14;

/// Runs of at least this many elements are used where they lie; shorter ones are gathered.
const LONG_RUN: usize = 128;

const BUFFER_WORDS: usize = 512;

/// The most operands that a function may have.
const MAX_OPERANDS: usize = 3;

/// The bytes of each operand's elements for one piece of the output.
pub type Pieces<'a> = [&'a [u8]; MAX_OPERANDS];

/// Computes one piece of the output.
pub type PieceFn = fn(Pieces, &mut [u8]);

/// How an operand's elements spread over a non-empty output.
pub struct Spread {
    /// The size and stride of each axis, innermost first. Axes that can be merged are, so strides of 0
    /// alternate with others.
    axes: SmallVec<[(usize, usize); 6]>,
}

impl Spread {
    /// The spread of `shape`, which must broadcast to `output`.
    pub fn new(shape: &[usize], output: &[usize]) -> Self {
        let mut axes = SmallVec::<[(usize, usize); 6]>::new();
        let (mut own, mut stride) = (shape.iter().rev(), 1);
        for &size in output.iter().rev() {
            let repeats = own.next().is_none_or(|&own| own == 1);
            match axes.last_mut() {
                _ if size == 1 => {}
                Some((merged, step)) if (*step == 0) == repeats => *merged *= size,
                _ => axes.push((size, if repeats { 0 } else { stride })),
            }
            stride *= if repeats { 1 } else { size };
        }
        if axes.is_empty() {
            axes.push((1, 1));
        }
        Self { axes }
    }

    /// The position in the operand of the output's element `index`.
    pub fn offset(&self, mut index: usize) -> usize {
        let mut offset = 0;
        for &(size, stride) in &self.axes {
            if index < size {
                return offset + index * stride;
            }
            offset += index % size * stride;
            index /= size;
        }
        offset
    }

    /// The operand as the vector kernel takes it, with the length of its rows, if it has such a form.
    pub fn as_operand<'a>(&self, values: &'a [f32]) -> Option<(Operand<'a>, Option<usize>)> {
        match *self.axes {
            [(_, 0)] => Some((Operand::Scalar(values[0]), None)),
            [_] => Some((Operand::Slice(values), None)),
            [(width, 0), _] if width >= 16 => Some((Operand::Column(values), Some(width))),
            [(width, 1), _] => Some((Operand::Row(values), Some(width))),
            _ => None,
        }
    }

    /// Copies the operand's elements for the output's from `start` on.
    fn gather<T: Pod>(&self, from: &[u8], mut start: usize, to: &mut [u8]) {
        let (from, mut to) = (cast_slice::<u8, T>(from), cast_slice_mut::<u8, T>(to));
        let mut offset = self.offset(start);
        let mut position = Shape::new();
        for &(size, _) in &self.axes {
            position.push(start % size);
            start /= size;
        }
        let (axes, position) = (&self.axes[..], &mut position[..]);
        let (width, step) = axes[0];
        let mut column = position[0];
        offset -= column * step;
        while !to.is_empty() {
            let run;
            (run, to) = to.split_at_mut(to.len().min(width - column));
            if step == 0 {
                run.fill(from[offset]);
            } else {
                run.copy_from_slice(&from[offset + column..][..run.len()]);
            }
            column = 0;
            for (&(size, stride), at) in axes.iter().zip(&mut *position).skip(1) {
                (*at, offset) = (*at + 1, offset + stride);
                if *at < size {
                    break;
                }
                (*at, offset) = (0, offset - size * stride);
            }
        }
    }
}

/// One operand of [`for_each_piece`].
struct Source<'a> {
    bytes: &'a [u8],
    size: usize,
    spread: Spread,
    /// Whether pieces are copied to a buffer, rather than taken from `bytes`.
    buffered: bool,
}

/// An operand's elements for a piece, where they do not lie together.
struct Buffer {
    words: [u64; BUFFER_WORDS],
    /// The offset of the one element that it repeats, and how many times it does.
    repeated: (usize, usize),
}

impl Source<'_> {
    fn piece<'a>(&'a self, start: usize, len: usize, buffer: &'a mut Option<Buffer>) -> &'a [u8] {
        let ((width, step), offset) = (self.spread.axes[0], self.spread.offset(start));
        if !self.buffered {
            return &self.bytes[offset * self.size..][..self.size * if step == 0 { 1 } else { len }];
        }
        let buffer = buffer.get_or_insert_with(|| Buffer { words: [0; BUFFER_WORDS], repeated: (0, 0) });
        let piece = &mut cast_slice_mut(&mut buffer.words)[..len * self.size];
        if width >= LONG_RUN {
            if buffer.repeated.0 == offset && buffer.repeated.1 >= len {
                return piece;
            }
            buffer.repeated = (offset, len);
        }
        match self.size {
            1 => self.spread.gather::<u8>(self.bytes, start, piece),
            2 => self.spread.gather::<u16>(self.bytes, start, piece),
            4 => self.spread.gather::<u32>(self.bytes, start, piece),
            8 => self.spread.gather::<u64>(self.bytes, start, piece),
            _ => self.spread.gather::<[u64; 2]>(self.bytes, start, piece),
        }
        piece
    }
}

/// How a function wants to be called by [`for_each_piece`].
#[derive(Clone, Copy)]
pub struct Pacing {
    /// Roughly how many times dearer than an addition an element is.
    pub cost: usize,
    /// Whether an operand that is the same throughout a piece may be passed as one element.
    pub takes_scalars: bool,
}

impl Pacing {
    /// For a function as cheap as an addition.
    pub const CHEAP: Self = Self { cost: 1, takes_scalars: false };
    /// For a function that calls the maths library or divides.
    pub const DEAR: Self = Self { cost: 16, takes_scalars: false };
}

/// Computes the first output in parallel from the first `count` inputs, none of which holds strings. The
/// piece of an input that is not passed is empty.
pub fn for_each_piece(
    io: &mut Io,
    count: usize,
    pacing: Pacing,
    function: &(dyn Fn(Pieces, &mut [u8]) + Sync),
) -> Result<()> {
    let output = io.output(0)?;
    let (shape, size) = (output.shape(), output.dtype().size());
    let source = |tensor: TensorView<'_>| {
        let spread = Spread::new(tensor.shape(), shape);
        let (width, step) = spread.axes[0];
        let is_short = width < LONG_RUN && spread.axes.len() > 1;
        (spread, is_short || step == 0 && !pacing.takes_scalars)
    };
    let sources = std::array::from_fn(|index| {
        let tensor = io.optional(index).filter(|_| index < count && io.overwritten() != Some(index))?;
        let (spread, buffered) = source(tensor);
        Some(Source { bytes: tensor.as_bytes(), size: tensor.dtype().size(), spread, buffered })
    });
    let grain = shared_grain(io.executor(), output.len(), GRAIN / pacing.cost).next_multiple_of(64);
    drive(io.executor(), &sources, output.into_bytes(), size, grain, function);
    Ok(())
}

fn drive(
    executor: &Executor,
    sources: &[Option<Source>; MAX_OPERANDS],
    output: &mut [u8],
    size: usize,
    grain: usize,
    function: &(dyn Fn(Pieces, &mut [u8]) + Sync),
) {
    executor.parallel_chunks("elementwise", output, size, grain, |mut start, mut rest| {
        let mut buffers = [const { None }; MAX_OPERANDS];
        while !rest.is_empty() {
            let mut len = rest.len() / size;
            for source in sources.iter().flatten() {
                let (width, _) = source.spread.axes[0];
                if width >= LONG_RUN {
                    len = len.min(width - start % width);
                }
                if source.buffered {
                    len = len.min(BUFFER_WORDS * 8 / source.size);
                }
            }
            let mut pieces = Pieces::default();
            for ((piece, source), buffer) in pieces.iter_mut().zip(sources).zip(&mut buffers) {
                if let Some(source) = source {
                    *piece = source.piece(start, len, buffer);
                }
            }
            let piece;
            (piece, rest) = rest.split_at_mut(len * size);
            function(pieces, piece);
            start += len;
        }
    });
}

/// Applies `function` to the elements of one piece. A `bool` is a `u8`.
#[inline]
pub fn map<A: Pod, Y: Pod>([a, ..]: Pieces, y: &mut [u8], function: impl Fn(A) -> Y) {
    for (y, &a) in cast_slice_mut(y).iter_mut().zip(cast_slice(a)) {
        *y = function(a);
    }
}

/// Applies `function` to the matching elements of two pieces. A `bool` is a `u8`.
#[inline]
pub fn zip<A: Pod, B: Pod, Y: Pod>([a, b, _]: Pieces, y: &mut [u8], function: impl Fn(A, B) -> Y) {
    let (a, b, y) = (cast_slice(a), cast_slice(b), cast_slice_mut(y));
    let (a, b) = (&a[..y.len()], &b[..y.len()]);
    for index in 0..y.len() {
        y[index] = function(a[index], b[index]);
    }
}
