//! Messages that do not stop the work, and where they go.

use std::backtrace::Backtrace;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use sardonyx_cpu::Lock;

use crate::Location;
use crate::model::Node;
use crate::text::write_message;

/// How much a [`Diagnostic`] matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// Something that explains a choice, such as a declined fusion.
    Remark,
    /// Something that works but is probably a mistake.
    Warning,
    /// Something that cannot work.
    Error,
}

/// A message about a model or a run.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Diagnostic {
    /// How much it matters.
    pub severity: Severity,
    /// What it says.
    pub message: String,
    /// What it is about.
    pub location: Location,
    /// Further explanation.
    pub notes: Vec<String>,
}

impl Diagnostic {
    /// A message about no place in particular.
    pub fn new(severity: Severity, message: impl Into<String>) -> Self {
        Self { severity, message: message.into(), location: Location::default(), notes: Vec::new() }
    }

    /// The cause, place and notes of `error` as a message.
    pub fn from_error(severity: Severity, error: &crate::Error) -> Self {
        let (location, notes) = (error.location().clone(), error.notes().to_vec());
        Self { severity, message: error.message().to_owned(), location, notes }
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let severity = match self.severity {
            Severity::Remark => "remark",
            Severity::Warning => "warning",
            Severity::Error => "error",
        };
        write!(f, "{severity}: ")?;
        write_message(f, &self.location, &self.message, &self.notes)
    }
}

type Handler = dyn Fn(&Diagnostic) -> bool + Send + Sync;

/// Sends diagnostics to the newest handler that takes them. Warnings and errors that none takes go to
/// standard error.
#[derive(Default)]
pub struct Diagnostics {
    handlers: Lock<Vec<Weak<Handler>>>,
    attaches_node: AtomicBool,
    attaches_trace: AtomicBool,
}

/// Keeps a handler installed until it is dropped.
#[must_use = "the handler is removed when this is dropped"]
pub struct HandlerGuard(#[allow(dead_code, reason = "the engine holds only a weak reference")] Arc<Handler>);

impl Diagnostics {
    /// Installs a handler, which returns whether it has dealt with a diagnostic.
    pub fn add_handler(&self, handler: impl Fn(&Diagnostic) -> bool + Send + Sync + 'static) -> HandlerGuard {
        let handler: Arc<Handler> = Arc::new(handler);
        let mut handlers = self.handlers.lock();
        handlers.retain(|old| old.strong_count() > 0);
        handlers.push(Arc::downgrade(&handler));
        HandlerGuard(handler)
    }

    /// Sets whether a diagnostic about a node gets the node's text as a note.
    pub fn attach_node_text(&self, attach: bool) {
        self.attaches_node.store(attach, Ordering::Relaxed);
    }

    /// Sets whether each diagnostic gets the stack of the code that reported it as a note.
    pub fn attach_stack_trace(&self, attach: bool) {
        self.attaches_trace.store(attach, Ordering::Relaxed);
    }

    /// `error` as a diagnostic about `node`, with the node's text if that is switched on.
    pub fn about(&self, node: &Node, severity: Severity, error: crate::Error) -> Diagnostic {
        let mut diagnostic = Diagnostic::from_error(severity, &error.at(node));
        if self.attaches_node.load(Ordering::Relaxed) {
            diagnostic.notes.push(format!("the node is {node}"));
        }
        diagnostic
    }

    /// Reports a diagnostic.
    pub fn emit(&self, diagnostic: &Diagnostic) {
        let trace = self
            .attaches_trace
            .load(Ordering::Relaxed)
            .then(|| format!("reported from\n{}", Backtrace::force_capture()));
        let traced = trace.clone().map(|trace| Diagnostic {
            notes: [&diagnostic.notes[..], &[trace]].concat(),
            ..diagnostic.clone()
        });
        let handlers = self.handlers.lock().clone();
        let offered = traced.as_ref().unwrap_or(diagnostic);
        let taken = handlers.iter().rev().filter_map(Weak::upgrade).any(|handler| handler(offered));
        if !taken && diagnostic.severity >= Severity::Warning {
            // The trace keeps its lines, which a note that is displayed does not.
            eprintln!("{diagnostic}{}", trace.map(|trace| format!("\n  note: {trace}")).unwrap_or_default());
        }
    }
}
