//! What the input of a layer holds on sample data.

/// The bits that are dropped from a magnitude to give its bin, which leaves 8 bins to an octave.
const BIN_SHIFT: u32 = 20;

/// Statistics of a tensor's channels over all its positions, and the values at some of them.
#[derive(Clone, Debug)]
pub struct Activations {
    pub(crate) low: Vec<f32>,
    pub(crate) high: Vec<f32>,
    sums: Vec<f64>,
    positions: usize,
    /// How many magnitudes fall in each bin.
    histogram: Vec<u64>,
    kept: Vec<f32>,
}

impl Activations {
    /// Nothing has been seen yet.
    pub fn new(channels: usize) -> Self {
        let (low, high, sums) = (vec![0.0; channels], vec![0.0; channels], vec![0.0; channels]);
        Self { low, high, sums, positions: 0, histogram: vec![0; 1 << (31 - BIN_SHIFT)], kept: Vec::new() }
    }

    /// The number of channels.
    pub fn channels(&self) -> usize {
        self.low.len()
    }

    /// Takes in a tensor with its channels last, leaving out the positions where `is_real` is false or a value is
    /// not finite. About `keep` of the rest are kept.
    pub fn add(&mut self, values: &[f32], is_real: Option<&[bool]>, keep: usize) {
        let rows = values.chunks_exact(self.channels()).enumerate();
        let rows =
            rows.filter(|(at, row)| is_real.is_none_or(|all| all[*at]) && crate::peak(row).is_finite());
        let rows = Vec::from_iter(rows.map(|(_, row)| row));
        for row in &rows {
            self.low.iter_mut().zip(*row).for_each(|(low, &x)| *low = low.min(x));
            self.high.iter_mut().zip(*row).for_each(|(high, &x)| *high = high.max(x));
            self.sums.iter_mut().zip(*row).for_each(|(sum, &x)| *sum += f64::from(x));
            row.iter().for_each(|x| self.histogram[(x.abs().to_bits() >> BIN_SHIFT) as usize] += 1);
        }
        self.positions += rows.len();
        let keep = keep.min(rows.len());
        sardonyx_tensor::claim(2 * size_of::<f32>() * (self.kept.len() + keep * self.channels()));
        (0..keep).for_each(|index| self.kept.extend(rows[index * rows.len() / keep]));
    }

    /// Ends the gathering; `None` if there was nothing but zeros.
    ///
    /// Transformers have a few tokens with huge values, which the next normalisation scales down with their errors.
    /// So that they do not decide everything, kept positions are scaled down to twice the median length.
    pub fn finish(mut self) -> Option<Self> {
        let length = |row: &[f32]| row.iter().map(|x| x * x).sum::<f32>().sqrt();
        let most = 2.0 * median(self.rows().map(length))?;
        let channels = self.channels();
        for row in self.kept.chunks_exact_mut(channels) {
            let factor = (most / length(row)).min(1.0);
            row.iter_mut().for_each(|x| *x *= factor);
        }
        Some(self)
    }

    pub(crate) fn rows(&self) -> impl ExactSizeIterator<Item = &[f32]> + Clone {
        self.kept.chunks_exact(self.channels())
    }

    /// The mean of each channel.
    pub fn means(&self) -> Vec<f32> {
        self.sums.iter().map(|sum| (sum / self.positions as f64) as f32).collect()
    }

    /// The mean square of each channel, at the kept positions.
    pub fn energy(&self) -> Vec<f32> {
        let (mut sums, share) = (vec![0.0; self.channels()], 1.0 / self.rows().len() as f32);
        self.rows().for_each(|row| sums.iter_mut().zip(row).for_each(|(sum, x)| *sum += x * x * share));
        sums
    }

    /// The part of `low..=high` that is best covered by 256 levels: what is clipped costs less than finer steps save.
    pub(crate) fn best_range(&self, low: f32, high: f32) -> (f32, f32) {
        let middle = |bin: usize| f64::from(f32::from_bits((2 * bin as u32 + 1) << (BIN_SHIFT - 1)));
        let bins = self.histogram.iter().enumerate().skip(1).filter(|(_, count)| **count > 0);
        let bins = Vec::from_iter(bins.map(|(bin, &count)| (middle(bin), count as f64)));
        let cost = |&(low, high): &(f32, f32)| -> f64 {
            let (limit, noise) = (f64::from(high.max(-low)), (f64::from(high - low) / 255.0).powi(2) / 12.0);
            bins.iter().map(|(size, count)| count * ((size - limit).max(0.0).powi(2) + noise)).sum()
        };
        let limits = (0..24).map(|step| high.max(-low) * 0.92f32.powi(step));
        let ranges = limits.map(|limit| (low.max(-limit), high.min(limit)));
        ranges.min_by(|a, b| cost(a).total_cmp(&cost(b))).unwrap_or((low, high))
    }
}

/// The median of the positive numbers.
pub(crate) fn median(values: impl Iterator<Item = f32>) -> Option<f32> {
    let mut positive = Vec::from_iter(values.filter(|value| *value > 0.0));
    positive.sort_by(f32::total_cmp);
    positive.get(positive.len() / 2).copied()
}
