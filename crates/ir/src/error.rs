//! The one error type: a cause, where it arose, and notes.

use std::fmt;
use std::path::{Path, PathBuf};

use sardonyx_tensor::{OutOfMemory, TensorError};

use crate::Name;
use crate::text::{harmless, write_message};

/// A result whose error is an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Whose fault an [`Error`] is, for callers that react differently to each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A file does not exist.
    NotFound,
    /// A file cannot be read or written.
    Io,
    /// A file is damaged, or is not what it should be.
    Format,
    /// The model breaks a rule of ONNX.
    InvalidModel,
    /// The model is valid but needs something that is not implemented.
    Unsupported,
    /// The inputs of a run, or the arguments of a call, are wrong.
    InvalidInput,
    /// The system refused memory.
    OutOfMemory,
    /// One of the documented limits was passed.
    Limit,
    /// The run was cancelled or passed its deadline.
    Cancelled,
    /// A shape rule needs something that is known only at run time. The node is then inferred during the
    /// run, so this never reaches the caller of a session.
    Deferred,
    /// A fault in Sardonyx or in a custom operator.
    Internal,
}

/// A place in a model.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Location {
    /// The model's file.
    pub file: Option<PathBuf>,
    /// The enclosing control-flow nodes and their attributes, outermost first.
    pub subgraphs: Vec<(Name, Name)>,
    /// The node's name and operator.
    pub node: Option<(Name, Name)>,
    /// The line of the exporter's source that made the node, where the file records it.
    pub source: Option<String>,
}

impl fmt::Display for Location {
    /// Writes each known part followed by a colon, ready for a message.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(file) = &self.file {
            write!(f, "{}: ", harmless(file.display()))?;
        }
        for (node, attribute) in &self.subgraphs {
            f.write_str(&harmless(format_args!("in `{attribute}` of `{node}`: ")))?;
        }
        let source = self.source.as_ref().map(|line| format!(", from {line}")).unwrap_or_default();
        self.node.iter().try_for_each(|(name, operator)| {
            f.write_str(&harmless(format_args!("node `{name}` ({operator}{source}): ")))
        })
    }
}

/// Why something failed.
#[derive(Clone, PartialEq, Eq)]
pub struct Error(Box<Details>);

#[derive(Clone, PartialEq, Eq)]
struct Details {
    kind: ErrorKind,
    message: String,
    location: Location,
    notes: Vec<String>,
}

impl Error {
    /// An error with a message that starts in lower case and has no full stop.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let (location, notes) = Default::default();
        Self(Box::new(Details { kind, message: message.into(), location, notes }))
    }

    /// What [`error!`](crate::error) calls. It is compiled once, rather than at each of a thousand places.
    #[doc(hidden)]
    #[cold]
    #[inline(never)]
    pub fn formatted(kind: ErrorKind, message: fmt::Arguments<'_>) -> Self {
        Self::new(kind, fmt::format(message))
    }

    /// A failure to read or write `path`.
    pub fn io(path: &Path, error: &std::io::Error) -> Self {
        match error.kind() {
            std::io::ErrorKind::NotFound => Self::new(ErrorKind::NotFound, "no such file"),
            _ => Self::new(ErrorKind::Io, error.to_string()),
        }
        .in_file(path)
    }

    /// See [`ErrorKind::Deferred`].
    pub fn deferred(unknown: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Deferred, format!("{unknown} is known only at run time"))
    }

    /// The sort of failure.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The cause, without location or notes.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// Where it arose.
    pub fn location(&self) -> &Location {
        &self.0.location
    }

    /// Further explanation.
    pub fn notes(&self) -> &[String] {
        &self.0.notes
    }

    /// Changes the sort of failure.
    pub fn with_kind(mut self, kind: ErrorKind) -> Self {
        self.0.kind = kind;
        self
    }

    /// Adds a note.
    pub fn with_note(mut self, note: impl Into<String>) -> Self {
        self.0.notes.push(note.into());
        self
    }

    /// Puts what was being done in front of the message.
    pub fn while_doing(mut self, context: impl fmt::Display) -> Self {
        self.0.message = format!("{context}: {}", self.0.message);
        self
    }

    /// Names the file, unless one is named already.
    pub fn in_file(mut self, path: &Path) -> Self {
        self.0.location.file.get_or_insert_with(|| path.to_owned());
        self
    }

    /// Names the node, unless one is named already.
    pub fn at(mut self, node: &crate::model::Node) -> Self {
        if self.0.location.node.is_none() {
            self.0.location.node = Some((node.label().clone(), node.op_type.clone()));
        }
        // The nodes that an operator expands to have no source of their own.
        self.0.location.source = self.0.location.source.take().or_else(|| node.source_line());
        self
    }

    /// Records that the place named so far lies in a graph attribute of the node called `node`.
    pub fn in_subgraph(mut self, node: &Name, attribute: &Name) -> Self {
        self.0.location.subgraphs.insert(0, (node.clone(), attribute.clone()));
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_message(f, &self.0.location, &self.0.message, &self.0.notes)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.0.kind)
    }
}

impl std::error::Error for Error {}

impl From<OutOfMemory> for Error {
    fn from(error: OutOfMemory) -> Self {
        Self::new(ErrorKind::OutOfMemory, error.to_string())
    }
}

impl From<TensorError> for Error {
    fn from(error: TensorError) -> Self {
        match error {
            TensorError::OutOfMemory(error) => error.into(),
            TensorError::OverBudget { .. } => Self::new(ErrorKind::Limit, error.to_string()),
            _ => Self::new(ErrorKind::InvalidInput, error.to_string()),
        }
    }
}

/// Makes an [`Error`]: `error!(InvalidInput, "index {index} is out of range")`.
#[macro_export]
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::Error::formatted($crate::ErrorKind::$kind, format_args!($($message)+))
    };
}

/// Returns an [`Error`]: `bail!(Unsupported, "mode `{mode}` is not supported")`.
#[macro_export]
macro_rules! bail {
    ($($error:tt)+) => {
        return Err($crate::error!($($error)+))
    };
}

/// Returns an [`Error`] unless a condition holds: `ensure!(group > 0, InvalidModel, "group is {group}")`.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            $crate::bail!($($error)+);
        }
    };
}
