//! Loaded and packed weights, shared by all plans of a session.

use std::any::Any;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use sardonyx_tensor::Tensor;

use crate::{Constant, ConstantId, Result};

/// Keeps one copy of each weight in each form that a kernel has asked for.
#[derive(Default)]
pub struct Weights(Mutex<HashMap<ConstantId, Arc<dyn Any + Send + Sync>>>);

impl Weights {
    /// The elements of `constant`.
    pub fn load(&self, constant: &Constant) -> Result<Tensor> {
        match constant.source::<Tensor>() {
            Some(tensor) => Ok(tensor.clone()),
            None => Ok(Tensor::clone(&*self.get_or_make(constant.id(), || constant.load())?)),
        }
    }

    /// The lock is not held during `make`, which may itself need weights.
    pub(crate) fn get_or_make<T: Send + Sync + 'static>(
        &self,
        id: ConstantId,
        make: impl FnOnce() -> Result<T>,
    ) -> Result<Arc<T>> {
        let lock = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(Ok(found)) = lock().get(&id).cloned().map(Arc::downcast) {
            return Ok(found);
        }
        let made = Arc::new(make()?);
        // Cancelling cuts parallel work short, and half-packed weights must not be kept.
        crate::check_cancelled()?;
        lock().insert(id, made.clone());
        Ok(made)
    }
}
