//! What is known about a node's inputs.

use sardonyx_dim::Dim;
use sardonyx_tensor::{DType, Tensor, ValueRef};

use crate::elements::{to_floats, to_ints};
use crate::model::Node;
use crate::{Content, Descriptor, Error, Name, Result, TensorDescriptor, bail, ensure, error};

/// A node's inputs, as shape rules, expansions and lowering see them.
///
/// Asking for something that is not known yet gives a [deferred](crate::ErrorKind::Deferred) error. Pass it
/// on with `?`: the node is then inferred again during the run, when everything is known.
#[derive(Clone, Copy)]
pub struct Operands<'a> {
    pub(crate) node: &'a Node,
    /// One for each input, followed by one for each value that the node's subgraphs capture.
    pub(crate) descriptors: &'a [Descriptor],
    /// The real values on the late path; otherwise empty.
    pub(crate) runtime: &'a [ValueRef<'a>],
}

impl<'a> Operands<'a> {
    /// The node itself.
    pub fn node(&self) -> &'a Node {
        self.node
    }

    /// The number of inputs, counting any that are skipped with an empty name.
    pub fn input_count(&self) -> usize {
        self.node.inputs.len()
    }

    /// The number of outputs, counting any that are skipped with an empty name.
    pub fn output_count(&self) -> usize {
        self.node.outputs.len()
    }

    /// Whether input `index` is given.
    pub fn has(&self, index: usize) -> bool {
        self.node.inputs.get(index).is_some_and(|name| !name.is_empty())
    }

    /// Whether output `index` is asked for.
    pub fn wants(&self, index: usize) -> bool {
        self.node.outputs.get(index).is_some_and(|name| !name.is_empty())
    }

    /// The name of input `index`, which is empty if it is not given.
    pub fn name(&self, index: usize) -> Name {
        self.node.inputs.get(index).cloned().unwrap_or_default()
    }

    /// All that is known about an input, which must be given.
    pub fn descriptor(&self, index: usize) -> Result<&'a Descriptor> {
        ensure!(self.has(index), InvalidModel, "input {index} is required");
        Ok(&self.descriptors[index])
    }

    /// All that is known about an input, which must be a tensor.
    pub fn tensor(&self, index: usize) -> Result<&'a TensorDescriptor> {
        match self.descriptor(index)? {
            Descriptor::Tensor(tensor) => Ok(tensor),
            Descriptor::Unknown | Descriptor::Optional(_) if self.runtime.is_empty() => {
                Err(self.unknown("type", index))
            }
            other => bail!(InvalidModel, "input `{}` must be a tensor, but is {other}", self.name(index)),
        }
    }

    /// Requires an input to be of the type that the dialect `domain` calls `name`.
    pub fn opaque(&self, index: usize, domain: &str, name: &str) -> Result<()> {
        match (self.descriptor(index)?, Descriptor::opaque(domain, name)) {
            (found, wanted) if *found == wanted => Ok(()),
            (Descriptor::Unknown | Descriptor::Optional(_), _) if self.runtime.is_empty() => {
                Err(self.unknown("type", index))
            }
            (found, wanted) => {
                bail!(InvalidModel, "input `{}` must be {wanted}, but is {found}", self.name(index))
            }
        }
    }

    pub(crate) fn unknown(&self, what: &str, index: usize) -> Error {
        Error::deferred(format_args!("the {what} of `{}`", self.name(index)))
    }

    /// An input's element type.
    pub fn dtype(&self, index: usize) -> Result<DType> {
        self.tensor(index)?.dtype.ok_or_else(|| self.unknown("type", index))
    }

    /// An input's element type, which `allowed` must accept.
    pub fn dtype_in(&self, index: usize, allowed: impl Fn(DType) -> bool) -> Result<DType> {
        self.checked_dtype(index, &allowed)
    }

    fn checked_dtype(&self, index: usize, allowed: &dyn Fn(DType) -> bool) -> Result<DType> {
        let dtype = self.dtype(index)?;
        ensure!(allowed(dtype), InvalidModel, "input `{}` cannot be {dtype}", self.name(index));
        Ok(dtype)
    }

    /// The element type of input `first`, which those of `others` that are given must share.
    pub fn same_dtype(&self, first: usize, others: impl IntoIterator<Item = usize>) -> Result<DType> {
        let dtype = self.dtype(first)?;
        for index in others.into_iter().filter(|&index| self.has(index)) {
            let (other, a, b) = (self.dtype(index)?, &self.node.inputs[first], &self.node.inputs[index]);
            ensure!(
                other == dtype,
                InvalidModel,
                "`{a}` is {dtype} but `{b}` is {other}; they must have one type"
            );
        }
        Ok(dtype)
    }

    /// An input's shape.
    pub fn shape(&self, index: usize) -> Result<&'a [Dim]> {
        self.tensor(index)?.shape.as_deref().ok_or_else(|| self.unknown("rank", index))
    }

    /// The shape of an input that must have rank `N`.
    pub fn shape_of_rank<const N: usize>(&self, index: usize) -> Result<&'a [Dim; N]> {
        let shape = self.shape(index)?;
        let wrong =
            |_| error!(InvalidModel, "input `{}` must have rank {N}, not {}", self.name(index), shape.len());
        shape.try_into().map_err(wrong)
    }

    /// An input's rank.
    pub fn rank(&self, index: usize) -> Result<usize> {
        Ok(self.shape(index)?.len())
    }

    /// An input's elements, which must be known.
    pub fn constant(&self, index: usize) -> Result<Tensor> {
        match (self.tensor(index)?.constant(), self.runtime.get(index)) {
            (Some(constant), _) => constant.load(),
            (None, Some(value)) => Ok(value.tensor()?.to_tensor()?),
            (None, None) => Err(self.unknown("value", index)),
        }
    }

    /// An integer input's elements, which must be known as numbers: axes, for instance.
    pub fn ints(&self, index: usize) -> Result<Vec<i64>> {
        to_ints(self.constant(index)?.view())
    }

    /// A numeric input's elements, which must be known as numbers.
    pub fn floats(&self, index: usize) -> Result<Vec<f64>> {
        to_floats(self.constant(index)?.view())
    }

    /// An input's elements as formulas, if they happen to be tracked.
    pub fn values(&self, index: usize) -> Option<Vec<Dim>> {
        self.tensor(index).ok()?.values()
    }

    /// The smallest and the largest element of an integer input, if they happen to be known.
    pub fn extremes(&self, index: usize) -> Option<(Dim, Dim)> {
        if let Content::Extremes(min, max) = &self.tensor(index).ok()?.content {
            return Some((min.clone(), max.clone()));
        }
        let values = self.values(index)?;
        let first = values.first()?.clone();
        Some(values.iter().fold((first.clone(), first), |(min, max), value| (min.min(value), max.max(value))))
    }
}
