//! Sample inputs: dividing them into runs, and finding their padding.

use sardonyx_dim::Dim;
use sardonyx_ir::elements::to_ints;
use sardonyx_ir::model::{DeclaredDim, ValueInfo};
use sardonyx_ir::{Result, declared_shape};
use sardonyx_tensor::{DType, Tensor};

use crate::tools::emit::{apply, node};

/// The inputs of one run, by name.
pub type Sample = Vec<(String, Tensor)>;

/// The runs that batches are divided into, so that some can be kept for checking.
const WANTED_RUNS: usize = 16;
/// The most items of a batch that one run gets, which bounds its memory.
const LARGEST_BATCH: usize = 32;

/// How one sample holds several.
struct Batch {
    len: usize,
    /// The items that a run must have, if the model says.
    fixed: Option<usize>,
    /// The axis of each input that counts them.
    axes: Vec<Option<usize>>,
    /// Whether that axis is not one of the model's.
    is_stacked: bool,
}

impl Batch {
    fn of(sample: &Sample, inputs: &[ValueInfo]) -> Option<Self> {
        let declared = |name: &str| declared_shape(inputs.iter().find(|input| input.name == name)?);
        let shapes =
            Vec::from_iter(sample.iter().map(|(name, x)| (x.shape(), declared(name).unwrap_or_default())));
        let has_extra_axis = |(own, declared): &(&[usize], &[DeclaredDim])| own.len() == declared.len() + 1;
        if let Some((first, _)) = shapes.iter().find(|pair| has_extra_axis(pair) && !pair.1.is_empty()) {
            let axes = shapes.iter().map(|pair| (has_extra_axis(pair) && pair.0[0] == first[0]).then_some(0));
            return Some(Self { len: first[0], fixed: Some(1), axes: axes.collect(), is_stacked: true });
        }
        let (len, leading) = shapes.iter().find_map(|(own, declared)| {
            let (len, leading) = (*own.first()?, declared.first()?);
            (*leading != DeclaredDim::Size(len as i64)).then_some((len, leading))
        })?;
        let fixed = if let DeclaredDim::Size(size @ 1..) = leading { Some(*size as usize) } else { None };
        let axes = shapes.iter().map(|(own, declared)| {
            let named = leading.name().and_then(|_| declared.iter().position(|dim| dim == leading));
            let is_open = declared.first().is_some_and(|dim| *dim != DeclaredDim::Size(len as i64));
            named.or(is_open.then_some(0)).filter(|&axis| own.get(axis) == Some(&len))
        });
        let is_whole = fixed.is_none_or(|size| len % size == 0);
        is_whole.then(|| Self { len, fixed, axes: axes.collect(), is_stacked: false })
    }

    fn part(&self, sample: &Sample, start: usize, count: usize) -> Result<Sample> {
        let cut = |((name, whole), axis): (&(String, Tensor), &Option<usize>)| {
            let Some(axis) = *axis else { return Ok((name.clone(), whole.clone())) };
            let [start, end, axis] = [start, start + count, axis].map(|at| Tensor::vector(vec![at as i64]));
            let part = apply(node("Slice", &[]), &[whole, &start, &end, &axis].map(Some))?;
            Ok((name.clone(), if self.is_stacked { part.reshaped(&whole.shape()[1..])? } else { part }))
        };
        sample.iter().zip(&self.axes).map(cut).collect()
    }
}

/// `samples` as runs of a model with these `inputs`. A batch that the model cannot take whole is divided, and with
/// `wants_many` so is any other.
pub(in crate::tools) fn runs(
    samples: &[Sample],
    inputs: &[ValueInfo],
    wants_many: bool,
) -> Result<Vec<Sample>> {
    let batches = Vec::from_iter(samples.iter().map(|sample| Batch::of(sample, inputs)));
    let items: usize = batches.iter().map(|batch| batch.as_ref().map_or(1, |batch| batch.len)).sum();
    let free = wants_many.then_some((items / WANTED_RUNS).clamp(1, LARGEST_BATCH));
    let mut runs = Vec::new();
    for (sample, batch) in samples.iter().zip(batches) {
        match batch.and_then(|batch| Some((batch.fixed.or(free.filter(|&size| size < batch.len))?, batch))) {
            Some((size, batch)) => {
                for start in (0..batch.len).step_by(size) {
                    runs.push(batch.part(sample, start, size)?);
                }
            }
            None => runs.push(sample.clone()),
        }
    }
    Ok(runs)
}

/// Which tokens of a sample are real, by its attention mask.
pub(in crate::tools) struct Padding {
    is_real: Vec<bool>,
    batch: usize,
    /// The tokens of the mask, and the last so many of them that are new rather than cached.
    lengths: [usize; 2],
    /// Whether the model fixes the length, so that axes are told apart only by their size.
    is_fixed: bool,
}

impl Padding {
    /// The padding, if an input named like a mask holds ones and zeros for `[batch, tokens]`.
    pub fn of(sample: &Sample, inputs: &[ValueInfo]) -> Option<Self> {
        let is_mask = |name: &str| name.to_lowercase().contains("mask");
        let (name, mask) = sample.iter().find(|(name, x)| is_mask(name) && x.rank() == 2)?;
        let values = to_ints(crate::tools::cast(mask, DType::I64).ok()?.view()).ok()?;
        let is_padded = values.iter().all(|value| matches!(value, 0 | 1)) && values.contains(&0);
        // PyTorch's `key_padding_mask` marks the padding, and other masks the real tokens.
        let real = i64::from(!name.to_lowercase().contains("key_padding"));
        let &[batch, total] = mask.shape() else { return None };
        let ids =
            sample.iter().filter(|(_, x)| x.dtype().is_integer()).filter_map(|(_, x)| match *x.shape() {
                [rows, new] if rows == batch && new <= total => Some(new),
                _ => None,
            });
        let declared = declared_shape(inputs.iter().find(|input| input.name == name.as_str())?);
        (is_padded && values.contains(&real)).then(|| Self {
            is_real: values.iter().map(|&value| value == real).collect(),
            batch,
            lengths: [total, ids.min().unwrap_or(total)],
            is_fixed: declared.is_some_and(|axes| matches!(axes.get(1), Some(DeclaredDim::Size(0..)))),
        })
    }

    /// For a tensor of `shape`, which inference gave as `dims`: the length of the runs of elements that belong to one
    /// token, and whether each run in turn is real. `None` if it has no axis of tokens.
    pub fn over(&self, shape: &[usize], dims: Option<&[Dim]>) -> Option<(usize, Vec<bool>)> {
        let varies =
            |axis: usize| self.is_fixed || dims.and_then(|dims| dims.get(axis)?.as_const()).is_none();
        let axis = (1..shape.len()).find(|&axis| self.lengths.contains(&shape[axis]) && varies(axis))?;
        let (total, tokens, between) = (self.lengths[0], shape[axis], shape[1..axis].iter().product());
        let rows =
            self.is_real.chunks(total).flat_map(|row| std::iter::repeat_n(&row[total - tokens..], between));
        (shape[0] == self.batch)
            .then(|| (shape[axis + 1..].iter().product(), rows.flatten().copied().collect()))
    }
}
