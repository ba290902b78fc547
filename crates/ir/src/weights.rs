//! Loaded and packed weights, shared by all plans of a session.

use std::any::Any;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use sardonyx_cpu::Lock;
use sardonyx_tensor::{Packed, Tensor};

use crate::{Constant, ConstantId, Result};

/// Keeps one copy of each weight in each form that a kernel has asked for.
#[derive(Default)]
pub struct Weights {
    forms: Lock<HashMap<ConstantId, Arc<dyn Any + Send + Sync>>>,
    packed_bytes: AtomicUsize,
}

impl Weights {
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
