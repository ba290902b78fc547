//! Making up the inputs that are not given.

use sardonyx::shapes::{AssumedSize, Dim};
use sardonyx::{DType, Executor, Result, Session};
use sardonyx_ir::{Assume, Inference, Scope, bail};
use sardonyx_tensor::TensorBuf;

use super::Feed;
use crate::report::note;
use crate::tensors::cast;

impl Feed {
    /// Adds a tensor for each input that has none: random floats, or ones. `dims` gives open sizes, and the others
    /// follow from them or are the smallest that the model takes.
    pub fn make_up_the_rest(&mut self, session: &Session, dims: &[(String, usize)]) -> Result<()> {
        let mut shapes =
            Inference::new(&Scope::new(&sardonyx::context().build(), Executor::serial()), Assume::Names);
        shapes.declare_inputs(session.inputs())?;
        shapes.require_dims(session.inputs(), dims.iter().map(|(name, _)| name.as_str()))?;
        let given = self.0.iter().map(|(name, tensor)| Ok((&session.input(name)?.name, tensor.into())));
        let observed = shapes.sample(given.collect::<Result<Vec<_>>>()?.into_iter());
        let mut sizes = Vec::from_iter(dims.iter().map(|(name, size)| (name.as_str(), *size)));
        sizes.extend(observed.iter().map(|(symbol, &size)| (symbol.name(), size as usize)));

        let missing = Vec::from_iter(session.inputs().iter().filter(|input| !self.has(input)));
        let mut names = Vec::new();
        for dim in missing.iter().flat_map(|input| shapes.describe(&input.name).shape().unwrap_or_default()) {
            names.extend(
                dim.as_symbol().map(|own| own.name().to_owned()).filter(|name| !names.contains(name)),
            );
        }
        let assumed = session.assume_sizes(&names, &sizes);
        for AssumedSize { name, size, is_implied } in &assumed {
            if !is_implied {
                note(format_args!("taking {name} to be {size}; set it with -d {name}=SIZE"));
            }
            sizes.push((name, *size));
        }

        let size_of = |dim: &Dim| {
            let named =
                dim.as_symbol().and_then(|symbol| sizes.iter().rfind(|(name, _)| *name == symbol.name()));
            named.map_or(dim.as_const().unwrap_or(0) as usize, |&(_, size)| size)
        };
        let mut random = fastrand::Rng::with_seed(0);
        for input in missing {
            let (name, descriptor) = (&input.name, shapes.describe(&input.name));
            let Some((dtype, axes)) = descriptor.dtype().zip(descriptor.shape()) else {
                bail!(
                    InvalidInput,
                    "input `{name}` is {descriptor}, which cannot be made up: give it with -i"
                )
            };
            let mut tensor = TensorBuf::zeros(DType::F32, &Vec::from_iter(axes.iter().map(size_of)))?;
            tensor
                .as_mut_slice()?
                .fill_with(|| if dtype.is_float() { random.f32() * 2.0 - 1.0 } else { 1.0 });
            self.0.push((name.to_string(), cast(&tensor.into(), dtype)?));
        }
        Ok(())
    }
}
