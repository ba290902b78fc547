//! Where ONNX Runtime's callers want messages to go.

use std::io::Write;
use std::sync::Arc;

use crate::{Diagnostic, Severity};

/// ONNX Runtime's severity of a message, from 0 for verbose to 4 for fatal.
pub type Level = i32;

/// Takes a message's level, the logger's id, the place that it is about, and its text.
pub type Sink = Arc<dyn Fn(Level, &str, &str, &str) + Send + Sync>;

/// A destination for messages. The default writes warnings and errors to standard error.
#[derive(Clone)]
pub struct Logger {
    /// Messages below this level are dropped.
    pub level: Level,
    /// What the caller calls the logger.
    pub id: String,
    /// Where messages go, if not to standard error.
    pub sink: Option<Sink>,
}

impl Default for Logger {
    fn default() -> Self {
        Self { level: Self::WARNING, id: String::new(), sink: None }
    }
}

impl Logger {
    /// The level of a warning.
    pub const WARNING: Level = 2;

    /// Passes a message on, if its level is high enough.
    pub fn log(&self, level: Level, place: &str, message: &str) {
        match &self.sink {
            _ if level < self.level => {}
            Some(sink) => sink(level, &self.id, place, message),
            // A program that has closed its standard error must not fail for that.
            None => drop(writeln!(std::io::stderr(), "{message}")),
        }
    }

    pub(super) fn report(&self, diagnostic: &Diagnostic) {
        let level = match diagnostic.severity {
            Severity::Remark => 0,
            Severity::Warning => Self::WARNING,
            Severity::Error => 3,
        };
        if level >= self.level {
            self.log(level, "", &diagnostic.to_string());
        }
    }
}
