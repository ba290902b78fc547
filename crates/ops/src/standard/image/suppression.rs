//! NonMaxSuppression.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use sardonyx_tensor::TensorError;

use crate::support::formulas::scalar_value;
use crate::support::indexed::copy_grain;
use crate::support::prelude::*;

/// For each image and class, picks boxes by falling score, skipping those that overlap a picked one.
pub struct NonMaxSuppression {
    /// Whether a box is its centre and size, rather than two corners.
    centred: bool,
}

impl NonMaxSuppression {
    pub(super) fn parse(attrs: &Attrs) -> Result<Self> {
        Ok(Self { centred: attrs.or("center_point_box", false)? })
    }
}

impl Op for NonMaxSuppression {
    type Geometry = ();

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        if cx.shape(0).and(cx.shape(1)).is_err() {
            let count = cx.fresh("NonMaxSuppression_n", None);
            cx.output(0, DType::I64, [count, 3.into()]);
        }
        let ([images, boxes, coordinates], [scored_images, classes, scored]) =
            (cx.shape_of_rank(0)?, cx.shape_of_rank(1)?);
        cx.require_equal(coordinates, 4, "a box must have four coordinates")?;
        cx.require_equal(images, scored_images, "the boxes and the scores must be of the same images")?;
        cx.require_equal(boxes, scored, "each box must have a score")?;
        let most = scalar_value(cx, 2).map_or(boxes.clone(), |most| boxes.min(most.max(0)));
        let count = cx.fresh("NonMaxSuppression_n", Some(images * classes * most));
        cx.output(0, DType::I64, [count, 3.into()]);
        Ok(())
    }

    fn lower(&self, _: &(), cx: &mut Lower) -> Result<Lowered> {
        let centred = self.centred;
        cx.kernel(move |io| {
            let (shape, boxes, scores) =
                (io.input(1)?.shape(), io.read::<f32>(0)?.as_chunks().0, io.read::<f32>(1)?);
            let first = |index| io.read_optional::<f32>(index).map(|values| values?.first().copied());
            let most = io
                .read_optional::<i64>(2)?
                .and_then(|most| most.first())
                .map_or(0, |&most| most.max(0) as usize);
            let limits = Limits { centred, most, overlap: first(3)?.unwrap_or(0.0), score: first(4)? };
            ensure!(
                (0.0..=1.0).contains(&limits.overlap),
                InvalidInput,
                "iou_threshold must be between 0 and 1"
            );
            let (classes, count) = (shape[1], shape[2]);
            let mut picked = try_filled(Vec::new(), if scores.is_empty() { 0 } else { shape[0] * classes })?;
            io.executor().parallel_chunks("suppress", &mut picked, 1, copy_grain(count), |first, picked| {
                for (row, picked) in (first..).zip(picked) {
                    *picked = limits
                        .pick(&boxes[row / classes * count..], &scores[row * count..][..count])
                        .unwrap_or_else(refuse);
                }
            });
            let triples = picked
                .iter()
                .enumerate()
                .flat_map(|(row, picked)| picked.iter().map(move |&at| [row / classes, row % classes, at]));
            let indices = try_collect(triples.flatten().map(|index| index as i64))?;
            io.set(0, Tensor::new(&[indices.len() / 3, 3], indices)?)
        })
    }
}

struct Limits {
    centred: bool,
    most: usize,
    overlap: f32,
    score: Option<f32>,
}

/// The low and the high end of a box along both axes.
type Extent = [[f32; 2]; 2];

impl Limits {
    fn pick(&self, boxes: &[[f32; 4]], scores: &[f32]) -> Result<Vec<usize>, TensorError> {
        // The bits of a float, made to order as it does.
        let rank = |score: f32| {
            let bits = (score + 0.0).to_bits() as i32;
            bits ^ (bits >> 31 & i32::MAX)
        };
        let passes =
            scores.iter().enumerate().filter(|&(_, &score)| self.score.is_none_or(|least| score > least));
        let mut candidates =
            BinaryHeap::from(try_collect(passes.map(|(at, &score)| (rank(score), Reverse(at))))?);
        let lefts = candidates.iter().map(|&(_, Reverse(at))| self.extent(boxes[at])[0][0]);
        let (mut picked, mut strips) = (Vec::new(), Strips::spanning(lefts, self.most.min(candidates.len())));
        let mut cancel_check = CancelCheck::default();
        while picked.len() < self.most
            && cancel_check.allows(8 * picked.len())
            && let Some((_, Reverse(at))) = candidates.pop()
        {
            let extent = self.extent(boxes[at]);
            if !strips.near(&extent).any(|others| others.overlap(&extent, self.overlap)) {
                try_push(&mut picked, at)?;
                strips.add(extent)?;
            }
        }
        Ok(picked)
    }

    fn extent(&self, [a, b, c, d]: [f32; 4]) -> Extent {
        [(a, c), (b, d)]
            .map(|(x, y)| if self.centred { [x - y / 2.0, x + y / 2.0] } else { [x.min(y), x.max(y)] })
    }
}

/// The picked boxes, sorted into strips by where they start on the first axis, so that a box is compared only with
/// those near it. Detectors move each class's boxes far from the others', and suppress thousands at once.
struct Strips {
    origin: f32,
    strips_per_unit: f32,
    /// The ends between which a strip's boxes lie on that axis, and the boxes.
    strips: Vec<([f32; 2], Vec<Bundle>)>,
}

/// A few boxes with each coordinate in an array, so that they are compared at once. Those not yet given overlap nothing.
#[derive(Clone, Default)]
struct Bundle {
    ends: [[[f32; Self::SIZE]; 2]; 2],
    len: usize,
}

impl Bundle {
    const SIZE: usize = 8;

    /// Whether the intersection over union of `extent` and any of them is above `limit`, which is not negative.
    fn overlap(&self, extent: &Extent, limit: f32) -> bool {
        let area = |extent: &Extent| (extent[0][1] - extent[0][0]) * (extent[1][1] - extent[1][0]);
        (0..Self::SIZE).fold(false, |any, index| {
            let other = self.ends.each_ref().map(|[low, high]| [low[index], high[index]]);
            let shared = |axis: usize| {
                let ([low, high], [other_low, other_high]) = (extent[axis], other[axis]);
                let length = (if other_high < high { other_high } else { high })
                    - (if other_low > low { other_low } else { low });
                if length > 0.0 { length } else { 0.0 }
            };
            let both = shared(0) * shared(1);
            any | ((both > 0.0) & (both / (area(extent) + area(&other) - both) > limit))
        })
    }
}

impl Strips {
    /// For up to `count` boxes that start at some of `starts`.
    fn spanning(starts: impl Iterator<Item = f32>, count: usize) -> Self {
        let strips = if count < 256 { 1 } else { count.isqrt() };
        let none = [f32::INFINITY, f32::NEG_INFINITY];
        let [low, high] =
            starts.filter(|_| strips > 1).fold(none, |[low, high], x| [low.min(x), high.max(x)]);
        Self {
            origin: low,
            strips_per_unit: strips as f32 / (high - low),
            strips: vec![(none, Vec::new()); strips],
        }
    }

    fn add(&mut self, extent: Extent) -> Result<(), TensorError> {
        let index =
            (((extent[0][0] - self.origin) * self.strips_per_unit) as usize).min(self.strips.len() - 1);
        let ([low, high], boxes) = &mut self.strips[index];
        (*low, *high) = (low.min(extent[0][0]), high.max(extent[0][1]));
        if boxes.last().is_none_or(|last| last.len == Bundle::SIZE) {
            try_push(boxes, Bundle::default())?;
        }
        if let Some(Bundle { ends, len }) = boxes.last_mut() {
            ends.as_flattened_mut()
                .iter_mut()
                .zip(extent.as_flattened())
                .for_each(|(all, &own)| all[*len] = own);
            *len += 1;
        }
        Ok(())
    }

    /// The boxes that may overlap `extent`.
    fn near(&self, &[[start, end], _]: &Extent) -> impl Iterator<Item = &Bundle> {
        let strips = self.strips.iter().filter(move |([low, high], _)| *low < end && start < *high);
        strips.flat_map(|(_, boxes)| boxes)
    }
}
