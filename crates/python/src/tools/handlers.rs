//! Python functions as the handlers of actions and diagnostics.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use pyo3::prelude::*;
use sardonyx::{ActionKind, Diagnostic, Value};
use sardonyx_ir::text::harmless;

use super::loan::{Borrower, expired, lend, or_abandon};
use super::node::Node;
use crate::errors::{RuntimeException, raise};
use crate::values::to_python;

/// A pass, a rewrite or the execution of a node. It happens only if the handler performs it.
#[pyclass(unsendable, module = "sardonyx")]
pub struct Action {
    /// `pass`, `rewrite` or `execution`.
    #[pyo3(get)]
    kind: &'static str,
    /// The name of the pass, the rule or the operator.
    #[pyo3(get)]
    name: String,
    /// The node that is rewritten or executed.
    #[pyo3(get)]
    node: Option<Py<Node>>,
    pending: RefCell<Option<Pending>>,
}

struct Pending(sardonyx::Action<'static>);

// SAFETY: it is only passed to `Python::detach`, which runs its closure on the calling thread. It holds nothing
// that needs the interpreter.
unsafe impl Send for Pending {}

impl Borrower for Action {
    fn give_back(&self) {
        self.pending.take();
    }
}

impl Action {
    fn with_pending<T: Send>(&self, py: Python<'_>, work: impl FnOnce(Pending) -> T + Send) -> PyResult<T> {
        let pending = self.pending.take().ok_or_else(|| expired("an action can be performed once, and"))?;
        py.detach(|| catch_unwind(AssertUnwindSafe(|| work(pending)))).map_err(|panic| {
            RuntimeException::new_err(panic.downcast::<String>().map_or("a panic".to_owned(), |text| *text))
        })
    }
}

#[pymethods]
impl Action {
    /// Does the work. It gives false if a rewrite was declined or a kernel failed.
    fn perform(&self, py: Python<'_>) -> PyResult<bool> {
        self.with_pending(py, |pending| pending.0.perform())
    }

    /// Does the work, and gives copies of the outputs if it is an execution that succeeds.
    fn perform_and_inspect<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let outputs = self.with_pending(py, |pending| {
            let mut copies = Ok(Vec::<Value>::new());
            pending
                .0
                .perform_and_inspect(|outputs| copies = outputs.iter().map(|own| own.to_value()).collect());
            copies
        })?;
        outputs.map_err(raise)?.into_iter().map(|value| to_python(py, value)).collect()
    }
}

/// Offers `action` to `handler`.
pub fn handle_action(handler: &Py<PyAny>, action: sardonyx::Action<'_>) {
    let result = Python::attach(|py| {
        let kind = match action.kind() {
            ActionKind::Pass => "pass",
            ActionKind::Rewrite => "rewrite",
            _ => "execution",
        };
        let (name, node) =
            (action.name().to_owned(), action.node().map(|node| Py::new(py, Node(node.clone()))));
        // SAFETY: `lend` drops the action before this function returns, unless `perform` has consumed it. The
        // class is bound to this thread, so that call has ended by then too.
        let action =
            unsafe { std::mem::transmute::<sardonyx::Action<'_>, sardonyx::Action<'static>>(action) };
        let action = Action { kind, name, node: node.transpose()?, pending: Some(Pending(action)).into() };
        lend(py, action, |action| handler.call1(py, (action,)).map(drop))
    });
    or_abandon("the action handler", result);
}

/// Offers `diagnostic` to `handler`, which deals with it unless it returns `False`.
pub fn handle_diagnostic(handler: &Py<PyAny>, diagnostic: &Diagnostic) -> bool {
    let result = Python::attach(|py| {
        let place = &diagnostic.location;
        let record = py.import("sardonyx.context")?.getattr("Diagnostic")?.call1((
            format!("{:?}", diagnostic.severity).to_lowercase(),
            harmless(&diagnostic.message),
            &place.file,
            Vec::from_iter(
                place.subgraphs.iter().map(|(node, attribute)| (node.as_str(), attribute.as_str())),
            ),
            place.node.as_ref().map(|(name, _)| name.as_str()),
            &place.source,
            &diagnostic.notes,
        ))?;
        Ok(!matches!(handler.bind(py).call1((record,))?.extract(), Ok(false)))
    });
    or_abandon("a diagnostic handler", result)
}
