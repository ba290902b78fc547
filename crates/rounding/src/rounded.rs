//! Rounding a matrix of weights.

use half::f16;
use sardonyx_tensor::{TensorError, try_filled};

use crate::feedback::{BAND, part};
use crate::grid::{Levels, nearest};
use crate::weights::transpose;
use crate::{Engine, Feedback, Grid, Weights};

/// Weights on a [`Grid`].
#[derive(Clone, Debug)]
pub struct Rounded {
    grid: Grid,
    depth: usize,
    /// One for each weight. Signed ones are in two's complement.
    codes: Vec<u8>,
    levels: Vec<Levels>,
    has_half_steps: bool,
}

/// The rows that are rounded together, so that their feedback is one product.
const ROWS: usize = 96;

impl Rounded {
    /// Rounds `weights`. `importance` has the mean square of the input at each position of a row.
    pub fn new(
        engine: Engine,
        weights: &Weights,
        grid: Grid,
        importance: Option<&[f32]>,
        feedback: Option<&Feedback>,
    ) -> Result<Self, TensorError> {
        let (depth, block, ones) = (weights.depth, grid.block(weights.depth), vec![1.0; weights.depth]);
        let (blocks, importance) = (depth.div_ceil(block), importance.unwrap_or(&ones));
        let mut levels = try_filled(Levels::default(), weights.outputs() * blocks)?;
        engine.executor.parallel_chunks("steps", &mut levels, blocks, ROWS, |first, levels| {
            let rows = weights.values[first * depth..].chunks_exact(depth);
            let all = rows.flat_map(|row| row.chunks(block).zip(importance.chunks(block)));
            levels.iter_mut().zip(all).for_each(|(to, (block, each))| *to = grid.levels(block, each));
        });
        // Blocks have many steps, so those are worth keeping in 16 bits. Rounding them up clips no weight.
        let largest = levels.iter().map(|own| own.step).fold(0.0, f32::max);
        let has_half_steps = matches!(grid, Grid::Blocks { .. }) && (1e-5..6e4).contains(&largest);
        for own in levels.iter_mut().filter(|_| has_half_steps) {
            let near = f16::from_f32(own.step);
            own.step = f16::from_bits(near.to_bits() + u16::from(near.to_f32() < own.step)).to_f32();
        }
        let mut codes = try_filled(0, weights.values.len())?;
        engine.executor.parallel_chunks("round", &mut codes, ROWS * depth, 1, |first, codes| {
            for (batch, codes) in (first..).zip(codes.chunks_mut(ROWS * depth)) {
                let values = &weights.values[batch * ROWS * depth..][..codes.len()];
                let rows = Rows { grid, depth, values, levels: &levels[batch * ROWS * blocks..] };
                rows.round(engine, feedback, codes);
            }
        });
        Ok(Self { grid, depth, codes, levels, has_half_steps })
    }

    /// The step of each block of each row.
    pub fn steps(&self) -> Vec<f32> {
        self.levels.iter().map(|levels| levels.step).collect()
    }

    /// Whether all steps are exact in 16-bit floats.
    pub fn has_half_steps(&self) -> bool {
        self.has_half_steps
    }

    /// The codes as matrices of `rows` by `columns`, each transposed.
    pub fn transposed_codes(&self, rows: usize, columns: usize) -> Result<Vec<u8>, TensorError> {
        transpose(&self.codes, rows, columns)
    }

    /// The codes of each row in whole blocks, with the earlier of two nibbles low.
    pub fn packed_codes(&self) -> Result<Vec<u8>, TensorError> {
        let bits = if let Grid::Blocks { bits, .. } = self.grid { bits } else { 8 };
        pack(&self.codes, self.depth, self.depth.next_multiple_of(self.grid.block(self.depth)), bits)
    }

    /// The zero points of blocks of nibbles, packed like them, with each row starting on a byte.
    pub fn packed_zeros(&self) -> Result<Vec<u8>, TensorError> {
        let zeros = Vec::from_iter(self.levels.iter().map(|levels| levels.zero as u8));
        let blocks = self.depth.div_ceil(self.grid.block(self.depth));
        pack(&zeros, blocks, blocks.next_multiple_of(2), 4)
    }

    /// The values that the codes of one row stand for.
    pub(crate) fn row(&self, output: usize) -> impl Iterator<Item = f32> {
        let (block, is_signed) = (self.grid.block(self.depth), matches!(self.grid, Grid::Rows(_)));
        let levels = &self.levels[output * self.depth.div_ceil(block)..];
        self.codes[output * self.depth..][..self.depth].chunks(block).zip(levels).flat_map(
            move |(codes, own)| {
                let number = move |code: u8| if is_signed { f32::from(code as i8) } else { f32::from(code) };
                codes.iter().map(move |&code| (number(code) - own.zero) * own.step)
            },
        )
    }

    /// How much rounding has raised each output on average, given the mean of each input channel.
    pub fn mean_shift(&self, weights: &Weights, means: &[f32]) -> Vec<f32> {
        let shift = |output| {
            let errors = self.row(output).zip(weights.row(output)).map(|(rounded, exact)| rounded - exact);
            errors.zip(weights.of_group(means, output).iter().cycle()).map(|(error, mean)| error * mean).sum()
        };
        (0..weights.outputs()).map(shift).collect()
    }
}

/// Packs each row of `len` codes into the room for `padded`.
fn pack(codes: &[u8], len: usize, padded: usize, bits: usize) -> Result<Vec<u8>, TensorError> {
    let mut packed = try_filled(0, codes.len() / len * (padded * bits / 8))?;
    for (to, row) in packed.chunks_exact_mut(padded * bits / 8).zip(codes.chunks_exact(len)) {
        if bits == 8 {
            to[..len].copy_from_slice(row);
        } else {
            let pairs = row.chunks(2).map(|pair| pair[0] | pair.get(1).map_or(0, |high| high << 4));
            to.iter_mut().zip(pairs).for_each(|(to, pair)| *to = pair);
        }
    }
    Ok(packed)
}

/// Some rows of weights, with their levels.
struct Rows<'a> {
    grid: Grid,
    depth: usize,
    values: &'a [f32],
    levels: &'a [Levels],
}

impl Rows<'_> {
    fn round(&self, engine: Engine, feedback: Option<&Feedback>, codes: &mut [u8]) {
        let Self { grid, depth, values, levels } = *self;
        let (count, block) = (values.len() / depth, grid.block(depth));
        let mut errors = vec![0.0; if feedback.is_some() { values.len() } else { 0 }];
        let mut owed = vec![0.0; count * BAND];
        for start in (0..depth).step_by(BAND) {
            let end = depth.min(start + BAND);
            if let Some(feedback) = feedback {
                let shares = part(feedback.from(0, start), depth, start, end - start);
                engine.multiply(part(&errors, depth, count, start), shares, &mut owed);
            }
            for (row, codes) in codes.chunks_exact_mut(depth).enumerate() {
                let owed = &mut owed[row * BAND..][..end - start];
                let levels = &levels[row * depth.div_ceil(block)..];
                for at in start..end {
                    let (exact, Levels { step, zero }) = (values[row * depth + at], levels[at / block]);
                    let (low, high) = self.free_codes(codes, at);
                    let code = nearest(((exact + owed[at - start]) / step + zero).clamp(low, high));
                    codes[at] = code as i16 as u8;
                    if let Some(feedback) = feedback {
                        let error = exact - (code - zero) * step;
                        errors[row * depth + at] = error;
                        let later = owed[at + 1 - start..].iter_mut().zip(feedback.from(at, at + 1));
                        later.for_each(|(owed, share)| *owed += error * share);
                    }
                }
            }
        }
    }

    /// The least and greatest code that the codes before position `at` leave for it.
    #[inline(always)]
    fn free_codes(&self, codes: &[u8], at: usize) -> (f32, f32) {
        let (low, high) = self.grid.codes();
        let Grid::Rows(sums) = self.grid else { return (low, high) };
        let taken = sums.partners(at).map(|other| f32::from(codes[other] as i8));
        let (below, above) = taken.fold((0f32, 0f32), |(a, b), code| (a + code.min(0.0), b + code.max(0.0)));
        (low.max(-128.0 - below), high.min(128.0 - above))
    }
}
