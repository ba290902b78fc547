//! The values that rounded weights can take, and choosing their steps.

use crate::peak;

/// Which weights of a row a processor adds up in 16 bits after multiplying them by bytes. Such a sum cannot
/// saturate if its positive weights come to at most 128, and so do its negative ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Sums {
    /// None are, so each weight has all 8 bits.
    Wide,
    /// Each pair of neighbours, as on x86 without VNNI. That leaves about 7.5 bits.
    Pairs,
    /// Two pairs that are four apart, which is faster there. That leaves about 7 bits.
    Quads,
}

impl Sums {
    /// The positions before `position` that share its sum.
    pub(crate) fn partners(self, position: usize) -> impl Iterator<Item = usize> {
        let offsets: &[usize] = match self {
            Self::Wide => &[],
            Self::Pairs => &[1],
            Self::Quads => &[1, 4, 5],
        };
        offsets.iter().map(move |offset| position ^ offset).filter(move |&other| other < position)
    }
}

/// How weights are rounded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Grid {
    /// To signed bytes, with one step for each row.
    Rows(Sums),
    /// To unsigned codes, with a step for each block of a row. Zero is 128 in 8 bits, and each block's own choice in 4.
    Blocks {
        /// The bits of a code: 4 or 8.
        bits: usize,
        /// The weights in a block.
        block: usize,
    },
}

/// The values `(code - zero) * step`.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Levels {
    pub step: f32,
    pub zero: f32,
}

/// The nearest whole number to a small one. `round` is a library call on baseline x86-64.
#[inline(always)]
pub(crate) fn nearest(value: f32) -> f32 {
    const SHIFT: f32 = 1.5 * (1 << 23) as f32;
    (value + SHIFT) - SHIFT
}

/// The step of weights that are all zero. It is small, but its products with other steps are not subnormal.
const LEAST_STEP: f32 = 1e-20;

impl Grid {
    /// The weights of a row of `depth` that share a step.
    pub(crate) fn block(self, depth: usize) -> usize {
        if let Self::Blocks { block, .. } = self { block } else { depth }
    }

    /// The least and the greatest code.
    pub(crate) fn codes(self) -> (f32, f32) {
        match self {
            Self::Rows(_) => (-127.0, 127.0),
            Self::Blocks { bits, .. } => (0.0, ((1 << bits) - 1) as f32),
        }
    }

    /// About the step that a block will get.
    pub(crate) fn rough_step(self, block: &[f32]) -> f32 {
        peak(block)
            / match self {
                Self::Rows(Sums::Pairs) => 92.0,
                Self::Rows(Sums::Quads) => 70.0,
                Self::Blocks { bits: 4, .. } => 8.5,
                _ => 127.0,
            }
    }

    /// The levels for a block, each of whose weights has an `importance`.
    pub(crate) fn levels(self, block: &[f32], importance: &[f32]) -> Levels {
        let step = (peak(block) / 127.0).max(LEAST_STEP);
        match self {
            Self::Rows(Sums::Wide) => Levels { step, zero: 0.0 },
            Self::Rows(sums) => Levels { step: step.max(largest_sum(block, sums) / 128.0), zero: 0.0 },
            Self::Blocks { bits: 8, .. } => Levels { step, zero: 128.0 },
            Self::Blocks { .. } => nibble_levels(block, importance),
        }
    }
}

fn largest_sum(row: &[f32], sums: Sums) -> f32 {
    let sum_at = |position: usize| {
        let members = sums.partners(position).chain([position]).map(|at| row[at]);
        let (total, magnitude) = members.fold((0.0, 0.0), |(a, b), x: f32| (a + x, b + x.abs()));
        (magnitude + f32::abs(total)) / 2.0
    };
    (0..row.len()).map(sum_at).fold(0.0, f32::max)
}

/// Sixteen levels are so few that clipping the extremes can pay. This tries several spans, fits the step to the codes
/// that each gives by least squares, and keeps the best.
fn nibble_levels(block: &[f32], importance: &[f32]) -> Levels {
    const LANES: usize = 8;
    let (low, high) = block.iter().fold((0f32, 0f32), |(low, high), &x| (low.min(x), high.max(x)));
    let full = ((high - low) / 15.0).max(LEAST_STEP);
    let (mut best, mut most_explained) = (Levels { step: full, zero: nearest(-low / full) }, 0.0);
    for share in [1.04, 1.0, 0.97, 0.94, 0.91, 0.88, 0.84, 0.8] {
        let inverse = 1.0 / (full * share);
        let zero = nearest(7.5 - (low + high) / 2.0 * inverse).clamp(0.0, 15.0);
        let (mut crossed, mut squared) = ([0f32; LANES], [0f32; LANES]);
        for (values, importance) in block.chunks(LANES).zip(importance.chunks(LANES)) {
            for (((crossed, squared), value), importance) in
                crossed.iter_mut().zip(&mut squared).zip(values).zip(importance)
            {
                let steps = nearest(value * inverse).clamp(-zero, 15.0 - zero);
                *crossed += importance * steps * value;
                *squared += importance * steps * steps;
            }
        }
        let [crossed, squared] = [crossed, squared].map(|sums| f64::from(sums.iter().sum::<f32>()));
        if squared > 0.0 && crossed * crossed / squared > most_explained {
            most_explained = crossed * crossed / squared;
            best = Levels { step: ((crossed / squared) as f32).max(LEAST_STEP), zero };
        }
    }
    best
}
