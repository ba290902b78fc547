//! Matching what a caller gives against what the model declares.

use std::collections::HashMap;

use sardonyx_ir::model::{DeclaredDim, Graph, TensorType, Type, ValueInfo};
use sardonyx_ir::{Descriptor, Error, Name, NameSet, Result, bail, ensure, error, quoted, unknown_name};
use sardonyx_tensor::{TensorView, ValueRef};

/// A model's inputs: first those that a run needs, then those that have a default.
pub(crate) struct Inputs {
    pub declared: Vec<ValueInfo>,
    pub required: usize,
    positions: HashMap<Box<str>, usize>,
}

impl Inputs {
    pub fn of(graph: &Graph) -> Self {
        let defaults: NameSet =
            graph.initializers.iter().map(|initializer| initializer.name.clone()).collect();
        let mut declared = graph.inputs.clone();
        declared.sort_by_key(|input| defaults.contains(&input.name));
        let required = declared.iter().filter(|input| !defaults.contains(&input.name)).count();
        let positions =
            declared.iter().enumerate().map(|(index, input)| (input.name.as_str().into(), index)).collect();
        Self { declared, required, positions }
    }

    pub fn position(&self, name: &str) -> Result<usize> {
        let names = || self.declared[..self.required].iter().map(|input| input.name.as_str());
        self.positions.get(name).copied().ok_or_else(|| unknown_name("input", name, names()))
    }

    /// Checks the given values and puts them in `values`: the required ones in order, then those that
    /// replace a default, whose positions are returned.
    pub fn arrange<'a>(
        &self,
        given: &mut dyn Iterator<Item = (&str, ValueRef<'a>)>,
        values: &mut Vec<ValueRef<'a>>,
    ) -> Result<Vec<usize>> {
        values.resize(self.required, ValueRef::None);
        let mut overrides = Vec::new();
        for (order, (name, value)) in given.enumerate() {
            let in_order = self.declared.get(order).is_some_and(|input| input.name == name);
            let position = if in_order { order } else { self.position(name)? };
            let input = &self.declared[position];
            check(input.r#type.as_ref(), value)
                .map_err(|error| error.while_doing(format_args!("input `{name}`")))?;
            let is_repeated = match values.get_mut(position) {
                Some(place) => !matches!(std::mem::replace(place, value), ValueRef::None),
                None => {
                    overrides.push((position, value));
                    overrides.iter().filter(|(other, _)| *other == position).count() > 1
                }
            };
            ensure!(!is_repeated, InvalidInput, "input `{name}` is given twice");
        }
        let is_missing = |(input, value): &(&ValueInfo, &ValueRef<'_>)| {
            matches!(value, ValueRef::None) && !matches!(input.r#type, Some(Type::Optional(_)))
        };
        let missing: Vec<&Name> =
            self.declared.iter().zip(&*values).filter(is_missing).map(|(input, _)| &input.name).collect();
        match missing.as_slice() {
            [] => {}
            [name] => bail!(InvalidInput, "input `{name}` is missing"),
            names => {
                bail!(InvalidInput, "inputs {} are missing", quoted(names.iter().map(|name| name.as_str())))
            }
        }
        overrides.sort_by_key(|&(position, _)| position);
        values.extend(overrides.iter().map(|&(_, value)| value));
        Ok(overrides.into_iter().map(|(position, _)| position).collect())
    }

    /// An error about the first two axes that share a declared name but not a size. An empty axis contradicts
    /// nothing: a cache has one on its first step, whatever its exporter called that axis.
    pub fn contradicted_name(&self, values: &[ValueRef<'_>]) -> Option<Error> {
        let mut first: HashMap<&Name, (&Name, usize)> = HashMap::new();
        for (input, value) in self.declared[..self.required].iter().zip(values) {
            let (Some(Type::Tensor(declared)), Ok(tensor)) = (&input.r#type, value.tensor()) else {
                continue;
            };
            for (dim, &size) in declared.shape.iter().flatten().zip(tensor.shape()) {
                let Some(name) = dim.name().filter(|_| size > 0) else { continue };
                let (other, other_size) = *first.entry(name).or_insert((&input.name, size));
                if size != other_size {
                    let own = &input.name;
                    return Some(error!(
                        InvalidInput,
                        "{name} is {other_size} in input `{other}` but {size} in input `{own}`"
                    ));
                }
            }
        }
        None
    }
}

fn check(declared: Option<&Type>, value: ValueRef<'_>) -> Result<()> {
    match (declared, value) {
        (None, _) | (Some(Type::Optional(_)), ValueRef::None) => Ok(()),
        (Some(Type::Optional(content)), _) => check(content.as_deref(), value),
        (Some(Type::Tensor(declared) | Type::SparseTensor(declared)), _) => {
            check_tensor(declared, value.tensor()?)
        }
        (Some(Type::Sequence(item)), _) => {
            value.sequence()?.iter().try_for_each(|own| match item.as_deref() {
                // Exporters declare the shape of one item for sequences whose items differ.
                Some(Type::Tensor(declared)) => {
                    check_tensor(&TensorType { shape: None, ..*declared }, own.view().tensor()?)
                }
                item => check(item, own.view()),
            })
        }
        (Some(Type::Map(key, _)), _) => {
            check_tensor(&TensorType { dtype: *key, shape: None }, value.map()?.keys().view())
        }
        (Some(declared @ Type::Opaque { domain, name }), _) => {
            let found = value.opaque()?;
            ensure!(
                found.type_name() == (domain.as_str(), name.as_str()),
                InvalidInput,
                "expected {declared}, found {found:?}"
            );
            Ok(())
        }
        (Some(declared), _) => bail!(Unsupported, "values of the type {declared} cannot be given"),
    }
}

#[inline]
fn check_tensor(declared: &TensorType, tensor: TensorView<'_>) -> Result<()> {
    let (dtype, shape) = (tensor.dtype(), tensor.shape());
    if let Some(expected) = declared.dtype {
        ensure!(dtype == expected, InvalidInput, "expected {expected} elements, found {dtype}");
    }
    // Tools that do not know a shape often write an empty one, so a declared scalar takes any shape.
    let Some(dims) = declared.shape.as_ref().filter(|dims| !dims.is_empty()) else { return Ok(()) };
    let explained = |error: Error| {
        error.with_note(format!("the model takes {declared} and was given {}", Descriptor::of(tensor.into())))
    };
    if dims.len() != shape.len() {
        return Err(explained(error!(
            InvalidInput,
            "expected rank {}, found rank {}",
            dims.len(),
            shape.len()
        )));
    }
    for (axis, (dim, &size)) in dims.iter().zip(shape).enumerate() {
        if let DeclaredDim::Size(expected @ 0..) = *dim
            && expected != size as i64
        {
            return Err(explained(error!(
                InvalidInput,
                "expected size {expected} on axis {axis}, found {size}"
            )));
        }
    }
    Ok(())
}
