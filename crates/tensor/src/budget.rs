//! Limiting the memory that one run takes.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::TensorError;

thread_local!(static ACCOUNT: RefCell<Option<Arc<Account>>> = const { RefCell::new(None) });

#[derive(Debug)]
struct Account {
    limit: usize,
    used: AtomicUsize,
}

fn with_account<R>(read: impl FnOnce(&Arc<Account>) -> R) -> Option<R> {
    ACCOUNT.try_with(|account| account.borrow().as_ref().map(read)).ok().flatten()
}

/// While it lives, the tensors that its thread makes count against a limit until they are dropped.
#[derive(Debug)]
#[must_use = "the limit ends when this is dropped"]
pub struct Budget {
    previous: Option<Arc<Account>>,
    stays_on_thread: PhantomData<*const ()>,
}

impl Budget {
    /// Replaces the thread's budget with one of `limit` bytes, or with none.
    pub fn install(limit: Option<usize>) -> Self {
        let account = limit.map(|limit| Arc::new(Account { limit, used: AtomicUsize::new(0) }));
        Self { previous: ACCOUNT.replace(account), stays_on_thread: PhantomData }
    }

    /// Whether the thread has a budget.
    #[inline]
    pub fn is_installed() -> bool {
        with_account(|_| ()).is_some()
    }

    /// Fails unless the thread's budget has room for `bytes` more.
    #[inline]
    pub fn admit(bytes: usize) -> Result<(), TensorError> {
        match with_account(|account| (account.used.load(Relaxed).saturating_add(bytes), account.limit)) {
            Some((needed, limit)) if needed > limit => Err(TensorError::OverBudget { needed, limit }),
            _ => Ok(()),
        }
    }
}

impl Drop for Budget {
    fn drop(&mut self) {
        ACCOUNT.set(self.previous.take());
    }
}

/// Bytes that count against a [`Budget`] until this is dropped, on whichever thread.
#[derive(Debug, Default)]
pub struct Charge(Option<(Arc<Account>, usize)>);

impl Charge {
    /// Counts `bytes` that are already allocated, even past the limit: the next [`Budget::admit`] then fails.
    #[inline]
    pub fn add(&mut self, bytes: usize) {
        if self.0.is_none() {
            self.0 = with_account(|account| (account.clone(), 0));
        }
        if let Some((account, own)) = &mut self.0 {
            account.used.fetch_add(bytes, Relaxed);
            *own += bytes;
        }
    }

    /// The charge for a tensor, whose bookkeeping counts too, so that many empty ones are not free.
    pub(crate) fn for_tensor(bytes: usize) -> Self {
        const BOOKKEEPING: usize = 256;
        let mut charge = Self::default();
        charge.add(bytes + BOOKKEEPING);
        charge
    }
}

impl Drop for Charge {
    #[inline]
    fn drop(&mut self) {
        if let Some((account, own)) = &self.0 {
            account.used.fetch_sub(*own, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{DType, Tensor, TensorBuf};

    #[test]
    fn tensors_count_until_they_are_dropped() {
        let budget = Budget::install(Some(10_000));
        let zeros = |bytes| TensorBuf::zeros(DType::U8, &[bytes]).map(Tensor::from);
        let makers: [&dyn Fn() -> Tensor; 3] =
            [&|| zeros(6000).unwrap(), &|| Tensor::vector(vec![0u8; 6000]), &|| {
                Tensor::scalar("x".repeat(6000))
            }];
        for make in makers {
            let _held = make();
            assert!(matches!(zeros(6000), Err(TensorError::OverBudget { limit: 10_000, .. })));
        }
        assert!(zeros(6000).is_ok() && zeros(20_000).is_err());
        drop(budget);
        assert!(zeros(20_000).is_ok());
    }
}
