//! Running out of memory as an error, where an ordinary allocation would abort the process.
//!
//! Tensors and long lists are allocated fallibly. Strings, tables and the work of other crates cannot be, so code
//! that is about to take an amount which a model or its data decides claims it first. A claim reserves nothing: it
//! checks that the amount is to be had, and a margin more for the small allocations that nobody claims.

use std::cell::Cell;
use std::hint::black_box;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use crate::system::Reservation;
use crate::{OutOfMemory, TensorError};

/// Above 32 MiB, since glibc would otherwise learn from the check to keep large blocks on its heap.
const MARGIN: usize = 33 << 20;

/// What a thread may claim between two checks.
const ALLOWANCE: usize = 1 << 20;

/// Added to each claim, for the small allocations that come with it.
const OVERHEAD: usize = 256;

thread_local!(static ALLOWED: Cell<usize> = const { Cell::new(ALLOWANCE) });

/// Fails unless `bytes` can be allocated with the margin to spare.
#[inline]
pub fn try_claim(bytes: usize) -> Result<(), OutOfMemory> {
    let left = ALLOWED.get().checked_sub(bytes.saturating_add(OVERHEAD));
    ALLOWED.set(left.unwrap_or(0));
    if left.is_some() { Ok(()) } else { check(bytes) }
}

#[cold]
fn check(bytes: usize) -> Result<(), OutOfMemory> {
    let wanted = bytes.saturating_add(MARGIN);
    // A mapping that is never touched costs least. Without room for one, the heap may still have enough free.
    if !Reservation::new(wanted).is_some_and(|trial| trial.commit(0..wanted)) {
        let mut trial = Vec::<u8>::new();
        trial.try_reserve_exact(wanted).map_err(|_| OutOfMemory { bytes })?;
        black_box(&mut trial);
    }
    ALLOWED.set(ALLOWANCE);
    Ok(())
}

/// Whether `bytes` could be mapped with so much to spare that it does no harm to take them before they are needed.
pub(crate) fn is_plentiful(bytes: usize) -> bool {
    const PLENTY: usize = 192 << 20;
    Reservation::new(bytes.saturating_add(PLENTY)).is_some()
}

/// [`try_claim`] for code that returns no errors; see [`refuse`].
#[inline]
pub fn claim(bytes: usize) {
    try_claim(bytes).unwrap_or_else(refuse)
}

/// Claims a hash table, or a list that grows, of `len` entries.
pub fn claim_table<T>(len: usize) {
    claim(len.saturating_mul(3 * (size_of::<T>() + 1)))
}

/// A copy of `text`, claimed first.
pub fn copy_text(text: &str) -> String {
    claim(text.len());
    text.to_owned()
}

/// Unwinds to the nearest [`catch_refusal`], without a panic's message.
#[cold]
pub fn refuse<T>(cause: impl Into<TensorError>) -> T {
    resume_unwind(Box::new(cause.into()))
}

/// Makes an error of a [`refuse`] within `work`. Panics pass through.
pub fn catch_refusal<T, E: From<TensorError>>(work: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| match payload.downcast::<TensorError>() {
        Ok(cause) => Err((*cause).into()),
        Err(panic) => resume_unwind(panic),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_impossible_claim_unwinds_to_an_error_and_later_ones_succeed() {
        let claimed = |bytes| {
            catch_refusal(|| {
                claim(bytes);
                Ok::<_, TensorError>(())
            })
        };
        assert_eq!(claimed(1 << 60), Err(OutOfMemory { bytes: 1 << 60 }.into()));
        assert_eq!([claimed(0), claimed(2 * ALLOWANCE)], [Ok(()), Ok(())]);
    }

    #[test]
    #[should_panic = "a fault"]
    fn a_panic_is_no_refusal() {
        let _ = catch_refusal::<(), TensorError>(|| panic!("a fault"));
    }
}
