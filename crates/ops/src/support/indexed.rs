//! Copies runs of elements from and to computed places, for every element type.
//!
//! An operator says where each run lies, a block of runs at a time, in code that knows no element type.

use std::ops::Range;

use sardonyx_cpu::Executor;

use super::broadcast::GRAIN;
use super::prelude::*;

/// Fills in the flat positions of consecutive runs, given the number of the first.
pub type Places<'a> = &'a (dyn Fn(usize, &mut [usize]) + Sync);

/// The number of runs whose places are computed at once.
const BLOCK: usize = 256;

/// How many rows of `row_len` elements are worth giving to a thread, when each element is only copied.
pub fn copy_grain(row_len: usize) -> usize {
    GRAIN.div_ceil(row_len + 4)
}

/// The grain, in positions, for rows that have `positions` and touch `row_len` elements. Short rows stay
/// whole, and a long one is divided.
pub fn position_grain(positions: usize, row_len: usize) -> usize {
    match row_len <= GRAIN / 8 {
        true => copy_grain(row_len) * positions,
        false => positions.saturating_mul(GRAIN).div_ceil(row_len),
    }
}

/// Cuts `y`, which starts at position `first`, where rows end. A row has `positions` of `inner` elements. Each
/// piece comes with its row and its positions in that.
pub fn row_pieces<T>(
    first: usize,
    mut y: &mut [T],
    [positions, inner]: [usize; 2],
) -> impl Iterator<Item = (usize, Range<usize>, &mut [T])> {
    let (mut start, mut left) = (first % positions, y.len() / inner);
    (first / positions..).map_while(move |row| {
        let own = std::mem::take(&mut start);
        let count = left.min(positions - own);
        left -= count;
        Some((row, own..own + count, y.split_off_mut(..count * inner).filter(|_| count > 0)?))
    })
}

/// Whether indices may have this type.
pub fn is_index(dtype: DType) -> bool {
    matches!(dtype, DType::I32 | DType::I64)
}

/// The elements of a tensor of indices.
#[derive(Clone, Copy)]
pub enum Indices<'a> {
    /// `int32`.
    Narrow(&'a [i32]),
    /// `int64`.
    Wide(&'a [i64]),
}

impl<'a> Indices<'a> {
    /// Borrows an `int32` or `int64` tensor.
    pub fn new(tensor: TensorView<'a>) -> Result<Self> {
        Ok(if tensor.dtype() == DType::I32 {
            Self::Narrow(tensor.as_slice()?)
        } else {
            Self::Wide(tensor.as_slice()?)
        })
    }

    /// Checks that each index fits an axis of its size, where `sizes` repeats.
    pub fn check(self, sizes: &[usize]) -> Result<()> {
        fn check<T: Copy + Into<i64>>(indices: &[T], sizes: &[usize]) -> Result<()> {
            let outside =
                |index: T, size: usize| index.into().wrapping_add(size as i64) as u64 >= 2 * size as u64;
            if let &[size] = sizes
                && !indices.iter().fold(false, |any, &index| any | outside(index, size))
            {
                return Ok(());
            }
            for (&index, &size) in indices.iter().zip(sizes.iter().cycle()) {
                ensure!(
                    !outside(index, size),
                    InvalidInput,
                    "index {} is out of range for an axis of size {size}",
                    index.into()
                );
            }
            Ok(())
        }
        match self {
            Self::Narrow(indices) => check(indices, sizes),
            Self::Wide(indices) => check(indices, sizes),
        }
    }

    /// The index at `at`, as it is given.
    #[inline]
    pub fn get(self, at: usize) -> i64 {
        match self {
            Self::Narrow(indices) => indices[at].into(),
            Self::Wide(indices) => indices[at],
        }
    }

    /// The position that the checked index at `at` names on an axis of `size`.
    #[inline]
    pub fn position(self, at: usize, size: usize) -> usize {
        let index = self.get(at);
        (index + (index >> 63 & size as i64)) as usize
    }

    /// Sets each of `places` to `base + k·step + stride·position`, for the position of the `k`th index from `at` on.
    #[inline]
    pub fn place(self, at: usize, size: usize, [base, step, stride]: [usize; 3], places: &mut [usize]) {
        let mut next = base;
        let mut set = |place: &mut usize, index: i64| {
            *place = next + (index + (index >> 63 & size as i64)) as usize * stride;
            next += step;
        };
        match self {
            Self::Narrow(all) => {
                places.iter_mut().zip(&all[at..]).for_each(|(place, &index)| set(place, index.into()))
            }
            Self::Wide(all) => {
                places.iter_mut().zip(&all[at..]).for_each(|(place, &index)| set(place, index))
            }
        }
    }
}

/// Splits `places`, which start at run `first`, where rows of `row_len` runs end. `each` gets the row, the
/// columns and their places.
#[inline]
pub fn by_rows(
    first: usize,
    mut places: &mut [usize],
    row_len: usize,
    mut each: impl FnMut(usize, Range<usize>, &mut [usize]),
) {
    let (mut row, mut column) = (first / row_len, first % row_len);
    while !places.is_empty() {
        let (now, later) = places.split_at_mut(places.len().min(row_len - column));
        each(row, column..column + now.len(), now);
        (row, column, places) = (row + 1, 0, later);
    }
}

/// Fills `to` with runs of `run` elements of `from`.
pub fn gather(
    executor: &Executor,
    from: TensorView,
    to: TensorViewMut,
    run: usize,
    places: Places,
) -> Result<()> {
    by_size!(from.dtype(), T => gather_items::<T>(executor, from.items()?, to.into_items()?, run, places));
    Ok(())
}

fn gather_items<T: Item>(executor: &Executor, from: &[T], to: &mut [T], run: usize, places: Places) {
    let grain = sardonyx_kernels::shared_grain(executor, to.len() / run.max(1), copy_grain(run));
    executor.parallel_chunks("gather", to, run, grain, |first, to| {
        in_blocks(first, to.len() / run, places, &mut |done, places| {
            let to = &mut to[done * run..];
            if run == 1 {
                to.iter_mut().zip(places).for_each(|(to, &at)| to.clone_from(&from[at]));
            } else {
                to.chunks_exact_mut(run)
                    .zip(places)
                    .for_each(|(to, &at)| to.clone_from_slice(&from[at..at + run]));
            }
        });
    });
}

/// Writes the runs of `run` elements in `from` to their places in `to`, in order.
pub fn scatter(from: TensorView, to: TensorViewMut, run: usize, places: Places) -> Result<()> {
    by_size!(from.dtype(), T => scatter_with::<T>(from.items()?, to.into_items()?, run, places, T::clone_from));
    Ok(())
}

/// Like [`scatter`], with `combine` given each element of `to` and the one that goes there.
pub fn scatter_with<T>(from: &[T], to: &mut [T], run: usize, places: Places, combine: impl Fn(&mut T, &T)) {
    in_blocks(0, from.len().checked_div(run).unwrap_or(0), places, &mut |done, places| {
        for (from, &at) in from[done * run..].chunks_exact(run).zip(places) {
            to[at..at + run].iter_mut().zip(from).for_each(|(to, from)| combine(to, from));
        }
    });
}

/// Calls `each` with blocks of the places of `count` runs from `first` on, and the number that came before.
pub fn in_blocks(first: usize, count: usize, places: Places, each: &mut dyn FnMut(usize, &[usize])) {
    let mut block = [0; BLOCK];
    for done in (0..count).step_by(BLOCK) {
        let block = &mut block[..BLOCK.min(count - done)];
        places(first + done, block);
        each(done, block);
    }
}

/// Takes the first output, holding the elements of the first input: in place, or as a copy.
pub fn output_from_input<'a>(io: &mut Io<'a>) -> Result<TensorViewMut<'a>> {
    let mut output = io.output(0)?;
    if io.overwritten().is_none() {
        output.copy_from(io.input(0)?)?;
    }
    Ok(output)
}
