//! The inputs of a run: those that the user gives, or ones made up to fit the model.

use std::path::Path;

use sardonyx::model::{Type, ValueInfo};
use sardonyx::{DType, Executor, Outputs, Result, Session, Tensor};

use sardonyx_ir::{Assume, Inference, Scope, bail, ensure, error};
use sardonyx_tensor::TensorBuf;

use crate::report::note;
use crate::tensors::{self, cast};

/// Tensors by input name.
pub struct Feed(pub Vec<(String, Tensor)>);

impl Feed {
    /// Reads each `FILE`, `NAME=FILE` or `NAME=LITERAL`.
    pub fn read(session: &Session, arguments: &[String]) -> Result<Self> {
        let mut feed = Self(Vec::new());
        for argument in arguments {
            let (name, source) = match argument.split_once('=') {
                Some((name, source)) if !Path::new(argument).is_file() => (Some(name), source),
                _ => (None, argument.as_str()),
            };
            let path = Path::new(source);
            let literal = name.filter(|_| !path.exists()).and_then(|_| tensors::parse_literal(source));
            let is_text = literal.is_some() || tensors::is_json(path);
            let mut found = match literal {
                Some(tensor) => vec![(
                    String::new(),
                    tensor.map_err(|error| error.while_doing(format_args!("`{argument}`")))?,
                )],
                None => tensors::read(path)?,
            };
            if let Some(name) = name {
                session.input(name)?;
                if found.len() != 1 {
                    found.retain(|(own, _)| own == name);
                }
                let Some((own, _)) = found.first_mut() else {
                    return Err(error!(InvalidInput, "the file has no tensor `{name}`").in_file(path));
                };
                *own = name.to_owned();
            }
            let is_alone = found.len() == 1;
            for (name, tensor) in found {
                let input = match (session.input(&name), session.inputs()) {
                    (Ok(input), _) => input,
                    (_, [only]) if is_alone => only,
                    (_, _) if name.is_empty() => {
                        bail!(InvalidInput, "say which input `{source}` is for, as in NAME={source}")
                    }
                    (Err(error), _) => return Err(error.in_file(path)),
                };
                feed.0.push((input.name.to_string(), converted(input, tensor, is_text)?));
            }
        }
        Ok(feed)
    }

    /// Adds a tensor for each input that has none: random floats, or ones. `dims` gives the open sizes.
    pub fn make_up_the_rest(&mut self, session: &Session, dims: &[(String, usize)]) -> Result<()> {
        let mut shapes =
            Inference::new(&Scope::new(&sardonyx::context().build(), Executor::serial()), Assume::Names);
        shapes.declare_inputs(session.inputs())?;
        shapes.require_dims(session.inputs(), dims.iter().map(|(name, _)| name.as_str()))?;
        let given = self.0.iter().map(|(name, tensor)| Ok((&session.input(name)?.name, tensor.into())));
        let observed = shapes.sample(given.collect::<Result<Vec<_>>>()?.into_iter());
        let mut sizes: Vec<(&str, usize)> =
            observed.iter().map(|(symbol, &size)| (symbol.name(), size as usize)).collect();
        sizes.extend(dims.iter().rev().map(|(name, size)| (name.as_str(), *size)));

        let mut random = fastrand::Rng::with_seed(0);
        for input in session
            .inputs()
            .iter()
            .filter(|input| !self.0.iter().any(|(name, _)| input.name == name.as_str()))
            .collect::<Vec<_>>()
        {
            let descriptor = shapes.describe(&input.name);
            let Some((dtype, axes)) = descriptor.dtype().zip(descriptor.shape()) else {
                bail!(
                    InvalidInput,
                    "input `{}` is {descriptor}, which cannot be made up: give it with -i",
                    input.name
                )
            };
            let mut size_of = |name| {
                sizes.iter().find(|(own, _)| *own == name).map(|&(_, size)| size).unwrap_or_else(|| {
                    note(format_args!("taking {name} to be 1; set it with -d {name}=SIZE"));
                    sizes.push((name, 1));
                    1
                })
            };
            let shape: Vec<usize> = axes
                .iter()
                .map(|dim| {
                    dim.as_symbol()
                        .map_or(dim.as_const().unwrap_or(0) as usize, |symbol| size_of(symbol.name()))
                })
                .collect();
            let mut tensor = TensorBuf::zeros(DType::F32, &shape)?;
            tensor
                .as_mut_slice()?
                .fill_with(|| if dtype.is_float() { random.f32() * 2.0 - 1.0 } else { 1.0 });
            self.0.push((input.name.to_string(), cast(&tensor.into(), dtype)?));
        }
        Ok(())
    }

    pub fn run(&self, session: &Session) -> Result<Outputs> {
        session.run(self.0.iter().map(|(name, tensor)| (name.as_str(), tensor)))
    }
}

/// `tensor` in the input's type, where that is an ordinary conversion: a float to another precision, or
/// numbers that the type holds exactly. Text has no type of its own, so converting it needs no note.
fn converted(input: &ValueInfo, tensor: Tensor, is_text: bool) -> Result<Tensor> {
    let (name, from) = (&input.name, tensor.dtype());
    let Some(Type::Tensor(declared)) = &input.r#type else { return Ok(tensor) };
    let Some(to) = declared.dtype.filter(|&to| to != from) else { return Ok(tensor) };
    let is_number = |dtype: DType| dtype.is_float() || dtype.is_integer() || dtype == DType::Bool;
    if !is_number(from) || !is_number(to) || (from.is_float() && !to.is_float() && !is_text) {
        return Ok(tensor);
    }
    let result = cast(&tensor, to)?;
    let widened = |tensor| cast(tensor, DType::F64);
    let is_kept = (to.is_float() && (from.is_float() || is_text))
        || (cast(&result, from)? == tensor && widened(&result)? == widened(&tensor)?);
    ensure!(
        is_kept,
        InvalidInput,
        "input `{name}` is {to}, which cannot hold all of the {from} values given"
    );
    if !is_text {
        note(format_args!("converted input `{name}` from {from} to {to}"));
    }
    Ok(result)
}
