//! The tree along which a region is handed out and reported back.
//!
//! The threads of a region are numbered from the caller, 0. Clearing the last non-zero digit of a position in base 4
//! gives its parent. So 64 threads are at most three steps from the caller, none has more than nine children, and a
//! subtree is a run of consecutive positions, which work on consecutive chunks.

use std::iter::from_fn;

/// The model checker can run only a few threads, so it needs a narrower tree to reach a second level.
const DIGIT_BITS: u32 = if cfg!(loom) { 1 } else { 2 };

/// The place value of the digit that holds `bit`.
fn digit_at(bit: u32) -> usize {
    1 << (bit / DIGIT_BITS * DIGIT_BITS)
}

/// The parent of a position other than 0.
pub(super) fn parent(position: usize) -> usize {
    position & !(((1 << DIGIT_BITS) - 1) * digit_at(position.trailing_zeros()))
}

/// The children of a position among `size`.
#[inline]
pub(super) fn children(position: usize, size: usize) -> impl Iterator<Item = usize> + Clone {
    let end = if position == 0 { size } else { size.min(position + digit_at(position.trailing_zeros())) };
    let (mut next, mut step) = (position + 1, 1);
    from_fn(move || {
        let child = Some(next).filter(|&next| next < end)?;
        if child - position == step << DIGIT_BITS {
            step <<= DIGIT_BITS;
        }
        next += step;
        Some(child)
    })
}

/// Where a thread looks for more work: the positions 1, 2, 4… further on, around the circle.
#[inline]
pub(super) fn neighbours(position: usize, size: usize) -> impl Iterator<Item = usize> {
    let mut step = 1;
    from_fn(move || {
        let further = position + Some(step).filter(|&step| step < size)?;
        step *= 2;
        Some(further.checked_sub(size).unwrap_or(further))
    })
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    /// The positions of a subtree, depth first, and its height.
    fn walk(position: usize, size: usize, seen: &mut Vec<usize>) -> u32 {
        seen.push(position);
        let below = children(position, size).map(|child| {
            assert_eq!(parent(child), position);
            1 + walk(child, size, seen)
        });
        below.max().unwrap_or(0)
    }

    #[test]
    fn every_thread_is_reached_once_in_logarithmically_many_steps() {
        for size in (1..=70).chain([255, 256, 257, 1024usize]) {
            let (mut seen, bits) = (Vec::new(), size.next_power_of_two().ilog2());
            assert!(walk(0, size, &mut seen) <= bits.div_ceil(2));
            assert!(seen.into_iter().eq(0..size));
            for position in 0..size {
                assert!(children(position, size).count() as u32 <= 3 * bits.div_ceil(2));
                assert_eq!(neighbours(position, size).count() as u32, bits);
                assert!(neighbours(position, size).all(|other| other < size && other != position));
            }
        }
    }
}
