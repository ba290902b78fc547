//! Loaded and packed weights, shared by all plans of a session.

use std::any::Any;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use sardonyx_cpu::Lock;
use sardonyx_tensor::{Packed, Reader, Tensor, Writer};

use crate::{Constant, ConstantId, Result};

/// Where packed weights outlive the process. Whatever goes wrong there only makes an entry absent.
pub trait WeightStore: Send + Sync {
    /// The record under `key`, exactly as it was kept.
    fn find(&self, key: ConstantId) -> Option<Reader>;

    /// Keeps a record, unless there is one under `key` already.
    fn keep(&self, key: ConstantId, record: &Writer<'_>);
}

/// Keeps one copy of each weight in each form that a kernel has asked for.
#[derive(Default)]
pub struct Weights {
    forms: Lock<HashMap<ConstantId, Arc<dyn Any + Send + Sync>>>,
    packed_bytes: AtomicUsize,
    store: Option<Arc<dyn WeightStore>>,
}

impl Weights {
    pub(crate) fn with_store(store: Arc<dyn WeightStore>) -> Self {
        Self { store: Some(store), ..Self::default() }
    }

    /// The elements of `constant`.
    pub fn load(&self, constant: &Constant) -> Result<Tensor> {
        match constant.source::<Tensor>() {
            Some(tensor) => Ok(tensor.clone()),
            None => Ok(Tensor::clone(&*self.get_or_make(constant.id(), || constant.load())?)),
        }
    }

    /// The keys of all that is kept, in no order.
    pub fn keys(&self) -> Vec<ConstantId> {
        self.forms.lock().keys().copied().collect()
    }

    /// The memory of the weights that have been packed.
    pub fn packed_bytes(&self) -> usize {
        self.packed_bytes.load(Ordering::Relaxed)
    }

    /// What `make` gives, taken from the store if possible, and otherwise put there. `key` must tell it apart from
    /// whatever another process may make.
    pub(crate) fn through_store<T: Packed>(
        &self,
        key: impl FnOnce() -> ConstantId,
        make: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let Some((store, codec)) = self.store.as_ref().zip(T::codec()) else { return make() };
        let key = key();
        if !key.is_lasting() {
            return make();
        }
        let find = || {
            store.find(key).and_then(|mut record| (codec.read)(&mut record).filter(|_| record.is_finished()))
        };
        if let Some(found) = find() {
            return Ok(found);
        }
        let (made, mut record) = (make()?, Writer::default());
        crate::check_cancelled()?;
        (codec.write)(&made, &mut record);
        store.keep(key, &record);
        // The stored copy is the one that other processes share.
        Ok(find().unwrap_or(made))
    }

    /// The lock is not held during `make`, which may itself need weights.
    pub(crate) fn get_or_make<T: Packed>(
        &self,
        id: ConstantId,
        make: impl FnOnce() -> Result<T>,
    ) -> Result<Arc<T>> {
        let lock = || self.forms.lock();
        if let Some(Ok(found)) = lock().get(&id).cloned().map(Arc::downcast) {
            return Ok(found);
        }
        let made = Arc::new(make()?);
        // Cancelling cuts parallel work short, and half-packed weights must not be kept.
        crate::check_cancelled()?;
        // Another thread may have made it meanwhile.
        let kept = lock().entry(id).or_insert_with(|| made.clone()).clone();
        if let Some(first) = kept.downcast().ok().filter(|first| !Arc::ptr_eq(first, &made)) {
            return Ok(first);
        }
        self.packed_bytes.fetch_add(made.packed_bytes().unwrap_or(0), Ordering::Relaxed);
        Ok(made)
    }
}
