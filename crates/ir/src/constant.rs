//! Tensors whose contents are fixed at load but need not be in memory yet.

use std::any::Any;
use std::fmt;
use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};

use once_cell::race::OnceBox;
use sardonyx_tensor::{DType, Shape, Tensor};
use smallvec::SmallVec;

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
/// An id that comes only from small values and from tensors in files is [lasting](Self::is_lasting).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConstantId {
    words: [u64; 2],
    is_lasting: bool,
}

impl Hash for ConstantId {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u128(self.number());
        if !self.is_lasting {
            state.write_u64(this_process());
        }
    }
}

impl ConstantId {
    pub(crate) fn unique() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self { words: [this_process(), NEXT.fetch_add(1, Ordering::Relaxed)], is_lasting: false }
    }

    /// The id of whatever is computed by `recipe`: half of a BLAKE3 hash, so that no file can make two collide.
    pub fn of(recipe: &impl Hash) -> Self {
        let mut hasher = Digester::default();
        recipe.hash(&mut hasher);
        hasher.id()
    }

    /// The id of some bytes, all of which it reads.
    pub fn of_bytes(bytes: &[u8]) -> Self {
        Self::from_digest(blake3::hash(bytes), true)
    }

    /// The lasting id that has this [`number`](Self::number).
    pub fn from_number(number: u128) -> Self {
        Self { words: [number as u64, (number >> 64) as u64], is_lasting: true }
    }

    fn from_digest(digest: blake3::Hash, is_lasting: bool) -> Self {
        let words = std::array::from_fn(|word| u64::from_le_bytes(digest.as_bytes().as_chunks().0[word]));
        Self { words, is_lasting }
    }

    /// Whether every process of one build computes the same id. Any other is never met in another process.
    pub fn is_lasting(self) -> bool {
        self.is_lasting
    }

    /// The id as a number.
    pub fn number(self) -> u128 {
        u128::from(self.words[0]) | u128::from(self.words[1]) << 64
    }
}

/// A random number that stands for this process, for recipes that hold an address or a count. Their ids do not last.
pub(crate) fn this_process() -> u64 {
    static NUMBER: LazyLock<u64> = LazyLock::new(|| RandomState::new().hash_one(()));
    *NUMBER
}

/// Most recipes are a few small pieces, which are much quicker to hash all at once.
#[derive(Default)]
struct Digester {
    /// All that came before `recent`, if that was too much to keep.
    earlier: Option<Box<blake3::Hasher>>,
    recent: SmallVec<[u8; 512]>,
    names_process: bool,
}

impl Digester {
    fn id(&self) -> ConstantId {
        let digest = match &self.earlier {
            Some(earlier) => earlier.clone().update(&self.recent).finalize(),
            None => blake3::hash(&self.recent),
        };
        ConstantId::from_digest(digest, !self.names_process)
    }
}

impl Hasher for Digester {
    fn write(&mut self, bytes: &[u8]) {
        const MOST_KEPT: usize = 16 << 10;
        if self.recent.len() + bytes.len() <= MOST_KEPT {
            return self.recent.extend_from_slice(bytes);
        }
        self.earlier.get_or_insert_default().update(&self.recent).update(bytes);
        self.recent.clear();
    }

    fn write_u64(&mut self, number: u64) {
        self.names_process |= number == this_process();
        self.write(&number.to_ne_bytes());
    }

    fn finish(&self) -> u64 {
        self.id().words[0]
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_lasts_only_if_all_that_it_is_made_of_does() {
        let (lasting, passing) = (ConstantId::of(&7), ConstantId::unique());
        let made_of = |id| ConstantId::of(&("sum", vec![Some(ConstantId::of(&id))], vec![0u8; 50_000]));
        assert!(made_of(lasting).is_lasting() && !made_of(passing).is_lasting());
        assert!(!ConstantId::of(&(1, this_process())).is_lasting());
        assert_ne!(made_of(lasting), made_of(ConstantId::of(&8)));
        assert_eq!(ConstantId::from_number(lasting.number()), lasting);
    }
}
