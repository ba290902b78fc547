//! Ending work early: on request, after a timeout, or on a signal such as Ctrl-C.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use pyo3::prelude::*;

use crate::errors::{InvalidArgument, raise};

/// The flag behind `RunOptions.terminate`.
#[pyclass(frozen, module = "sardonyx._native")]
pub struct Cancel(sardonyx::Cancel);

#[pymethods]
impl Cancel {
    #[new]
    fn new() -> Self {
        Self(sardonyx::Cancel::new())
    }

    fn cancel(&self) {
        self.0.cancel();
    }

    fn is_cancelled(&self) -> bool {
        self.0.is_cancelled()
    }
}

/// Runs Python's signal handlers from within other work, and keeps the exception that one raises.
#[derive(Default)]
struct Signals {
    raised: OnceLock<PyErr>,
    /// Only the main thread handles signals, so another need not take the interpreter's lock again.
    is_other_thread: AtomicBool,
}

impl Signals {
    fn interrupted(&self) -> bool {
        let handle = |py: Python<'_>| {
            py.check_signals()?;
            let threading = py.import("threading")?;
            let main = threading.call_method0("main_thread")?.getattr("ident")?;
            self.is_other_thread.store(main.ne(threading.call_method0("get_ident")?)?, Relaxed);
            Ok(())
        };
        !self.is_other_thread.load(Relaxed)
            && Python::try_attach(handle)
                .and_then(PyResult::err)
                .is_some_and(|error| self.raised.set(error).is_ok())
    }
}

/// Calls `work` while other Python threads run, with a token that `flag`, `timeout` and signals cancel.
pub fn interruptibly<T: Send>(
    py: Python<'_>,
    flag: Option<&Cancel>,
    timeout: Option<f64>,
    work: impl FnOnce(&sardonyx::Cancel) -> sardonyx::Result<T> + Send,
) -> PyResult<T> {
    let signals = Arc::new(Signals::default());
    let polled = signals.clone();
    let mut cancel =
        flag.map(|flag| flag.0.clone()).unwrap_or_default().polling(move || polled.interrupted());
    if let Some(seconds) = timeout {
        if seconds.is_nan() {
            return Err(InvalidArgument::new_err("the timeout is not a number"));
        }
        let timeout = Duration::try_from_secs_f64(seconds.max(0.0)).ok();
        if let Some(deadline) = timeout.and_then(|timeout| Instant::now().checked_add(timeout)) {
            cancel = cancel.with_deadline(deadline);
        }
    }
    let result = py.detach(|| work(&cancel));
    signals.raised.get().map_or_else(|| result.map_err(raise), |raised| Err(raised.clone_ref(py)))
}
