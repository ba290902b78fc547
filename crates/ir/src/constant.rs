//! Tensors whose contents are fixed at load but need not be in memory yet.

use std::any::Any;
use std::fmt;
use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};

use once_cell::race::OnceBox;
use sardonyx_tensor::{DType, Shape, Tensor};
use sha2::{Digest, Sha256};

use crate::{Result, ensure};

/// Where a [`Constant`]'s elements come from: bytes in a file, or a computation on other constants.
pub trait Source: Any + Send + Sync {
    /// Produces the elements. The result is not kept, so a large tensor lives only as long as it is used.
    fn load(&self) -> Result<Tensor>;
}

impl Source for Tensor {
    fn load(&self) -> Result<Tensor> {
        Ok(self.clone())
    }
}

/// Identifies a constant's contents: constants with one id are equal. Packed weights are kept under such keys.
///
/// An id that comes only from small values and from tensors in files is the same in every process of one build.
/// Any other is never met in another process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ConstantId([u64; 2]);

impl ConstantId {
    pub(crate) fn unique() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self([this_process(), NEXT.fetch_add(1, Ordering::Relaxed)])
    }

    /// The id of whatever is computed by `recipe`: half of a SHA-256, so that no file can make two collide.
    pub fn of(recipe: &impl Hash) -> Self {
        let mut hasher = Digester::default();
        recipe.hash(&mut hasher);
        Self(hasher.words())
    }
}

/// A random number that stands for this process, for recipes that hold an address or a count.
pub(crate) fn this_process() -> u64 {
    static NUMBER: LazyLock<u64> = LazyLock::new(|| RandomState::new().hash_one(()));
    *NUMBER
}

#[derive(Default)]
struct Digester(Sha256);

impl Digester {
    fn words(self) -> [u64; 2] {
        let digest = self.0.finalize();
        std::array::from_fn(|word| u64::from_le_bytes(digest.as_chunks().0[word]))
    }
}

impl Hasher for Digester {
    fn write(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    fn finish(&self) -> u64 {
        Self(self.0.clone()).words()[0]
    }
}

/// A tensor of known type and shape whose elements are loaded on demand. Clones share the source.
#[derive(Clone)]
pub struct Constant(Arc<Inner<dyn Source>>);

struct Inner<S: ?Sized> {
    id: ConstantId,
    dtype: DType,
    shape: Shape,
    /// The contents of a small one, which rules ask for again and again.
    kept: OnceBox<Tensor>,
    source: S,
}

/// Tensors up to this size are identified by their bytes, so that equal ones are seen to be equal.
const HASHED_BYTES: usize = 1024;

/// Constants up to this length stay in memory once they are loaded.
const KEPT_LEN: usize = 16;

impl Constant {
    /// A constant that `source` will produce. `shape` must have passed [`sardonyx_tensor::element_count`].
    pub fn lazy(dtype: DType, shape: &[usize], source: impl Source) -> Self {
        Self::with_id(ConstantId::unique(), dtype, shape, source)
    }

    /// Like [`lazy`](Self::lazy), for contents that `id` identifies.
    #[doc(hidden)]
    pub fn with_id(id: ConstantId, dtype: DType, shape: &[usize], source: impl Source) -> Self {
        Self(Arc::new(Inner { id, dtype, shape: shape.into(), kept: OnceBox::new(), source }))
    }

    /// The identity of the contents.
    pub fn id(&self) -> ConstantId {
        self.0.id
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.0.dtype
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.0.shape
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.0.shape.iter().product()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The source, if it is an `S`.
    pub fn source<S: Source>(&self) -> Option<&S> {
        (&self.0.source as &dyn Any).downcast_ref()
    }

    /// Reads, decodes or computes the elements.
    pub fn load(&self) -> Result<Tensor> {
        if let Some(kept) = self.0.kept.get() {
            return Ok(Tensor::clone(kept));
        }
        let tensor = self.0.source.load()?;
        let (dtype, shape) = (tensor.dtype(), tensor.shape());
        ensure!(
            (dtype, shape) == (self.dtype(), self.shape()),
            Internal,
            "{self:?} loaded as {dtype}{shape:?}"
        );
        if tensor.len() <= KEPT_LEN && dtype != DType::String {
            let _ = self.0.kept.set(Box::new(tensor.clone()));
        }
        Ok(tensor)
    }
}

impl From<Tensor> for Constant {
    fn from(tensor: Tensor) -> Self {
        let (dtype, shape) = (tensor.dtype(), Shape::from(tensor.shape()));
        let id = match tensor.as_bytes() {
            bytes if dtype != DType::String && bytes.len() <= HASHED_BYTES => {
                ConstantId::of(&(dtype, &shape, bytes))
            }
            _ => ConstantId::unique(),
        };
        Self::with_id(id, dtype, &shape, tensor)
    }
}

impl PartialEq for Constant {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

impl fmt::Debug for Constant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "constant {}{:?}", self.dtype(), self.shape())
    }
}
