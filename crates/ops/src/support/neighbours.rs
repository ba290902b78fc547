//! Reading every channel of an image at the same points between its pixels.

use bytemuck::{Pod, Zeroable};
use sardonyx_cpu::Executor;

use super::indexed::copy_grain;
use super::number::Real;

/// So many channels share each pass over the neighbours, which are larger than the results.
const CHANNELS: usize = 4;

/// The place of a neighbour that counts as zero.
pub const NOWHERE: u64 = u64::MAX;

/// A place in a channel that a point reads, and its weight.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Neighbour {
    /// The index of the pixel.
    pub place: u64,
    /// It starts with the weight, in the image's type.
    room: [u8; 8],
}

impl Neighbour {
    /// A neighbour with a weight of the image's type.
    pub fn new<T: Pod>(place: u64, weight: T) -> Self {
        let mut room = [0; 8];
        room[..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&weight));
        Self { place, room }
    }

    /// The weight, which must have been given as a `T`.
    pub fn weight<T: Pod>(&self) -> T {
        bytemuck::pod_read_unaligned(&self.room[..size_of::<T>()])
    }
}

/// Writes, for each channel of `x` in turn, the weighted sum of the `taps` neighbours of each point.
pub fn interpolate<T: Real>(
    executor: &Executor,
    x: &[T],
    neighbours: &[Neighbour],
    taps: usize,
    y: &mut [T],
) {
    let points = neighbours.len() / taps;
    let plane = x.len() / (y.len() / points);
    let term =
        |x: &[T], own: &Neighbour| x.get(own.place as usize).map_or(T::zero(), |&value| value * own.weight());
    let together = if taps == 4 && y.len() >= 2 * CHANNELS * points { CHANNELS } else { 1 };
    executor.parallel_chunks(
        "interpolate",
        y,
        together * points,
        copy_grain(together * points * taps),
        |first, y| {
            for (group, y) in (first..).zip(y.chunks_mut(together * points)) {
                let channel = |index: usize| &x[(group * together + index) * plane..][..plane];
                if y.len() == CHANNELS * points {
                    let planes: [&[T]; CHANNELS] = std::array::from_fn(channel);
                    for (point, [a, b, c, d]) in neighbours.as_chunks().0.iter().copied().enumerate() {
                        for (index, x) in planes.into_iter().enumerate() {
                            y[index * points + point] =
                                term(x, &a) + term(x, &b) + (term(x, &c) + term(x, &d));
                        }
                    }
                    continue;
                }
                for (x, y) in (0..).map(channel).take(y.len() / points).zip(y.chunks_exact_mut(points)) {
                    let sum = |own: &[Neighbour]| match own {
                        [a, b, c, d] => term(x, a) + term(x, b) + (term(x, c) + term(x, d)),
                        _ => own.iter().fold(T::zero(), |sum, own| sum + term(x, own)),
                    };
                    y.iter_mut().zip(neighbours.chunks_exact(taps)).for_each(|(y, own)| *y = sum(own));
                }
            }
        },
    );
}
