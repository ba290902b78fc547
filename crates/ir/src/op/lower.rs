//! The context in which an operator chooses its kernel.

use std::any::{TypeId, type_name};
use std::cell::RefCell;
use std::hash::Hash;
use std::ops::Deref;
use std::sync::Arc;

use sardonyx_cpu::Executor;
use sardonyx_dim::{Cond, Dim, Facts};
use sardonyx_target::{KernelId, Target};
use sardonyx_tensor::{DType, Tensor};

use super::{Io, Operands};

use crate::{Constant, ConstantId, Descriptor, Packed, Result, Scope};

/// What a node does at run time.
#[non_exhaustive]
pub enum Lowered {
    /// Nothing: the shape rule gives every element of every output.
    Known,
    /// Nothing: the first output is this input, under the output's shape.
    Alias(usize),
    /// It runs this; see [`Lower::kernel`].
    Kernel(Kernel),
}

/// The code that computes a node's outputs.
pub type Kernel = Box<dyn Fn(&mut Io<'_>) -> Result<()> + Send + Sync>;

/// A formula whose value a kernel reads with [`Io::param`].
#[derive(Clone, Copy, Debug)]
pub struct Param(pub(crate) usize);

/// A list of formulas whose values a kernel reads with [`Io::params`].
#[derive(Clone, Copy, Debug)]
pub struct Params(pub(crate) usize, pub(crate) usize);

/// Working memory that a kernel takes with [`Io::scratch`].
#[derive(Clone, Copy, Debug)]
pub struct Scratch(pub(crate) usize);

/// The sizes of a run, as a [`Locate`] sees them.
pub struct Sizing<'a> {
    /// The shape of the first input.
    pub shape: &'a [usize],
    /// The values of all the kernel's formulas.
    pub params: &'a [i64],
}

impl Sizing<'_> {
    /// The values of a list of formulas.
    pub fn params(&self, params: Params) -> &[i64] {
        &self.params[params.0..params.1]
    }
}

/// The element of the first input at which an output starts, if it is one contiguous part of that input.
pub type Locate = Box<dyn Fn(&Sizing<'_>, usize) -> Option<usize> + Send + Sync>;

/// What a kernel asked for while it was being lowered.
#[derive(Default)]
#[non_exhaustive]
pub struct Prepared {
    /// The registry's entry for the code that does the work, where there was a choice.
    pub kernel_id: Option<KernelId>,
    /// The formulas to evaluate for it.
    pub params: Vec<Dim>,
    /// The type and length of each piece of working memory, which follow the outputs.
    pub scratch: Vec<(DType, Dim)>,
    /// The inputs that it does not read.
    pub released: Vec<usize>,
    /// The memory of the weights that it has packed, where their form tells.
    pub packed_bytes: Option<usize>,
    /// The addresses of what the kernel starts by reading, besides its operands and what it captures.
    pub first_reads: Vec<std::ops::Range<usize>>,
    /// Whether it has packed weights in a form that does not tell.
    pub has_opaque_weights: bool,
    /// The inputs whose memory may be used for the first output.
    pub overwritable: Vec<usize>,
    /// Whether the kernel sets its outputs, so that no memory is to be planned for them.
    pub supplies_outputs: bool,
    /// Where its outputs may lie in its first input already.
    pub locate: Option<Locate>,
}

/// What an operator lowers itself with.
pub struct Lower<'a> {
    pub(crate) operands: Operands<'a>,
    pub(crate) outputs: &'a [Descriptor],
    pub(crate) facts: &'a Facts,
    pub(crate) scope: &'a Scope,
    pub(crate) prepared: Prepared,
}

impl<'a> Deref for Lower<'a> {
    type Target = Operands<'a>;

    fn deref(&self) -> &Operands<'a> {
        &self.operands
    }
}

impl<'a> Lower<'a> {
    /// Makes the node run `kernel`. It is skipped when all its outputs are known to be empty.
    pub fn kernel(
        &self,
        kernel: impl Fn(&mut Io<'_>) -> Result<()> + Send + Sync + 'static,
    ) -> Result<Lowered> {
        Ok(Lowered::Kernel(Box::new(kernel)))
    }

    /// Names the registered vector kernel that does the work. Otherwise the node counts as portable code.
    pub fn uses(&mut self, kernel: KernelId) {
        self.prepared.kernel_id = Some(kernel);
    }

    /// What the session's kernels are chosen and tuned for.
    #[doc(hidden)]
    pub fn target(&self) -> &'a Target {
        self.scope.target()
    }

    /// What the shape rule said about an output.
    pub fn output(&self, index: usize) -> &'a Descriptor {
        self.outputs.get(index).unwrap_or(&Descriptor::Unknown)
    }

    /// Whether `condition` holds for every run of this plan.
    pub fn holds(&self, condition: &Cond) -> bool {
        self.facts.prove(condition) == Some(true)
    }

    /// Has `dim` evaluated for each run.
    pub fn param(&mut self, dim: impl Into<Dim>) -> Param {
        Param(self.params([dim]).0)
    }

    /// Has each of `dims` evaluated for each run.
    pub fn params(&mut self, dims: impl IntoIterator<Item = impl Into<Dim>>) -> Params {
        let start = self.prepared.params.len();
        self.prepared.params.extend(dims.into_iter().map(|dim| self.facts.simplify(&dim.into())));
        Params(start, self.prepared.params.len())
    }

    /// Reserves `len` elements of working memory in the arena, with unspecified contents.
    pub fn scratch(&mut self, dtype: DType, len: impl Into<Dim>) -> Scratch {
        self.prepared.scratch.push((dtype, self.facts.simplify(&len.into())));
        Scratch(self.output_count() + self.prepared.scratch.len() - 1)
    }

    /// Says that the kernel does not read an input.
    pub fn release(&mut self, index: usize) {
        self.prepared.released.push(index);
    }

    /// Says that the kernel can write its first output over an input of the same type and shape.
    /// [`Io::overwritten`] tells it when it is to.
    pub fn may_overwrite(&mut self, index: usize) {
        self.prepared.overwritable.push(index);
    }

    /// Says that at some sizes the outputs are contiguous parts of the first input. The run may then leave them
    /// there, and not call the kernel.
    #[doc(hidden)]
    pub fn may_view(&mut self, locate: impl Fn(&Sizing<'_>, usize) -> Option<usize> + Send + Sync + 'static) {
        self.prepared.locate = Some(Box::new(locate));
    }

    /// Says that the kernel [`set`](Io::set)s every output to memory of its own, which is then not copied.
    pub fn supplies_outputs(&mut self) {
        self.prepared.supplies_outputs = true;
    }

    /// An input that is the same in every run.
    pub fn weight(&self, index: usize) -> Option<&'a Constant> {
        self.descriptor(index).ok()?.constant()
    }

    /// Turns constant inputs into the form that a kernel wants, once for all plans of a session; the kernel
    /// is then not passed them. `None` means that one of `inputs` is given but is not constant.
    ///
    /// `key` is whatever the result depends on besides those inputs, the node's attributes and the kernel that
    /// it [uses](Self::uses).
    pub fn pack<T: Packed>(
        &mut self,
        inputs: &[usize],
        key: impl Hash,
        pack: impl FnOnce(&Packing<'_>) -> Result<T>,
    ) -> Result<Option<Arc<T>>> {
        let ids = inputs
            .iter()
            .filter(|&&index| self.has(index))
            .map(|&index| Some((index, self.weight(index)?.id())));
        let Some(ids) = ids.collect::<Option<Vec<_>>>() else { return Ok(None) };
        // A type's id differs between two programs of one build, whereas the names of our own types differ enough.
        let id = ConstantId::of(&(
            (type_name::<T>(), T::codec().is_none().then(TypeId::of::<T>)),
            self.prepared.kernel_id.map(KernelId::name),
            self.scope.meaning_of(self.node),
            ids,
            key,
        ));
        let make = || {
            let packing =
                Packing { operands: self.operands, executor: self.executor(), loaded: RefCell::default() };
            let packed = pack(&packing);
            packing.loaded.take().iter().for_each(Tensor::release_pages);
            packed
        };
        let (weights, stored_id) = (self.scope.weights(), || ConstantId::of(&(id, self.target().identity())));
        let packed = weights.get_or_make(id, || weights.through_store(stored_id, make))?;
        self.prepared.released.extend(inputs);
        self.reads_first(&*packed);
        match packed.packed_bytes() {
            Some(0) => {}
            Some(bytes) => *self.prepared.packed_bytes.get_or_insert(0) += bytes,
            None => self.prepared.has_opaque_weights = true,
        }
        Ok(Some(packed))
    }

    /// Says that the kernel starts by reading `value`, which lies on the heap, so that a run can ask for it early.
    #[doc(hidden)]
    pub fn reads_first<T: ?Sized>(&mut self, value: &T) {
        let start = std::ptr::from_ref(value).addr();
        self.prepared.first_reads.push(start..start + size_of_val(value));
    }

    /// The threads that the session works with.
    pub fn executor(&self) -> &'a Executor {
        self.scope.executor()
    }
}

/// Access to the weights that [`Lower::pack`] is packing.
pub struct Packing<'a> {
    operands: Operands<'a>,
    executor: &'a Executor,
    loaded: RefCell<Vec<Tensor>>,
}

impl<'a> Packing<'a> {
    /// Loads one of the inputs. Its pages in the file are given up once packing ends.
    pub fn input(&self, index: usize) -> Result<Tensor> {
        let tensor = self.operands.constant(index)?;
        self.loaded.borrow_mut().push(tensor.clone());
        Ok(tensor)
    }

    /// Loads one of the inputs, if it is given.
    pub fn optional(&self, index: usize) -> Result<Option<Tensor>> {
        self.operands.has(index).then(|| self.input(index)).transpose()
    }

    /// The threads to pack with.
    pub fn executor(&self) -> &'a Executor {
        self.executor
    }
}
