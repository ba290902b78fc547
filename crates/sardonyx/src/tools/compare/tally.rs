//! Running a model on samples, and adding up how far its values are from those of another.

use sardonyx_dim::Dim;
use sardonyx_ir::model::Model;
use sardonyx_ir::{Context, Result};
use sardonyx_rounding::Distance;
use sardonyx_tensor::{DType, Tensor, Value};

use super::samples::{Padding, Sample};
use crate::shapes::{InferOptions, ShapesContext};
use crate::tools::cast;
use crate::{Outputs, Session};

/// The shapes that can be inferred, which may be none.
pub(in crate::tools) fn shapes_of(model: &Model, context: &Context) -> ShapesContext {
    let mut shapes = ShapesContext::with_operators(context);
    // A model that fails here fails with a better message when it is loaded.
    let _ = shapes.infer_model(model, InferOptions::new().keep_going(true));
    shapes
}

pub(in crate::tools) fn run(session: &Session, sample: &Sample) -> Result<Outputs> {
    session.run(sample.iter().map(|(name, tensor)| (name.as_str(), tensor)))
}

/// The distance between the two versions of one value.
#[derive(Clone, Copy, Default)]
pub(in crate::tools) struct Tally {
    pub distance: Distance,
    /// Whether the value holds floats, or else labels, which are only equal or not.
    pub has_floats: bool,
    /// Whether the two have differed in shape or kind.
    pub is_mismatched: bool,
}

impl Tally {
    /// Takes in one run. `dims` is the value's inferred shape.
    pub fn add(
        &mut self,
        want: &Value,
        got: &Value,
        padding: Option<&Padding>,
        dims: Option<&[Dim]>,
    ) -> Result<()> {
        match (want, got) {
            (Value::Tensor(want), Value::Tensor(got)) if want.shape() == got.shape() => {
                self.add_tensors(want, got, padding.and_then(|padding| padding.over(want.shape(), dims)))?;
            }
            (Value::Sequence(want), Value::Sequence(got)) if want.len() == got.len() => {
                want.iter().zip(got.iter()).try_for_each(|(want, got)| self.add(want, got, None, None))?;
            }
            (Value::Map(want), Value::Map(got)) if want.keys() == got.keys() => {
                self.add_tensors(want.values(), got.values(), None)?;
            }
            (Value::None, Value::None) => {}
            _ => {
                self.has_floats |= want.tensor().is_ok_and(|tensor| tensor.dtype().is_float());
                self.mismatch();
            }
        }
        Ok(())
    }

    fn mismatch(&mut self) {
        self.distance.add_mismatch();
        self.is_mismatched = true;
    }

    fn add_tensors(&mut self, want: &Tensor, got: &Tensor, real: Option<(usize, Vec<bool>)>) -> Result<()> {
        let (len, types) = (want.len(), [want.dtype(), got.dtype()]);
        let (run, is_real) = real.unwrap_or((len, vec![true]));
        let width = want.shape().last().map_or(1, |&width| width.min(run)).max(1);
        let rows =
            (0..len).step_by(width).filter(|start| is_real[start / run]).map(|start| start..start + width);
        let both = |dtype| -> Result<_> { Ok((cast(want, dtype)?, cast(got, dtype)?)) };
        self.has_floats |= types[0].is_float();
        if types == [DType::String; 2] {
            let pairs = want.as_slice::<String>()?.iter().zip(got.as_slice::<String>()?);
            self.distance.add_labels(pairs.filter(|(a, b)| a == b).count(), len);
        } else if types[0].is_float() != types[1].is_float() || types.contains(&DType::String) {
            self.mismatch();
        } else if !types[0].is_float() {
            let ((want, got), size) = (both(types[0])?, types[0].size());
            for row in rows {
                let [want, got] =
                    [&want, &got].map(|x| x.as_bytes()[row.start * size..row.end * size].chunks(size));
                self.distance.add_labels(want.zip(got).filter(|(a, b)| a == b).count(), width);
            }
        } else if types.contains(&DType::F64) {
            let (want, got) = both(DType::F64)?;
            let (want, got) = (want.as_slice()?, got.as_slice()?);
            rows.for_each(|row| self.distance.add_doubles(&want[row.clone()], &got[row]));
        } else {
            let (want, got) = both(DType::F32)?;
            let (want, got) = (want.as_slice()?, got.as_slice()?);
            rows.for_each(|row| self.distance.add_singles(&want[row.clone()], &got[row]));
        }
        Ok(())
    }

    /// The relative RMS error of floats, or the share of labels that differ.
    pub fn error(&self) -> f64 {
        match self.has_floats || self.is_mismatched {
            true => self.distance.relative_error(),
            false => 1.0 - self.distance.equal_share(),
        }
    }

    /// The largest error among outputs. Labels count only if there are no floats, which say the same more finely.
    pub fn worst(all: &[Self]) -> f64 {
        let has_floats = all.iter().any(|own| own.has_floats);
        all.iter().filter(|own| own.has_floats == has_floats).map(Self::error).fold(0.0, f64::max)
    }
}
