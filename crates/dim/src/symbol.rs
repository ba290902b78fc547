//! Named unknowns.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

/// A named unknown. Symbols are identified by name alone, so give each name one kind and one epoch.
#[derive(Clone)]
pub struct Symbol {
    name: Arc<str>,
    epoch: u32,
    is_size: bool,
}

impl Symbol {
    /// A symbol that is never negative.
    pub fn size(name: &str) -> Self {
        Self { name: name.into(), epoch: 0, is_size: true }
    }

    /// A symbol that may be any `i64`.
    pub fn integer(name: &str) -> Self {
        Self { name: name.into(), epoch: 0, is_size: false }
    }

    /// The same symbol, bound at `epoch`: 0 is when the inputs arrive, and higher is later in the run.
    #[must_use]
    pub fn at_epoch(&self, epoch: u32) -> Self {
        Self { epoch, ..self.clone() }
    }

    /// The name, which may be any text.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// When in a run the value becomes known.
    pub fn epoch(&self) -> u32 {
        self.epoch
    }

    /// Whether the symbol is never negative.
    pub fn is_size(&self) -> bool {
        self.is_size
    }
}

impl PartialEq for Symbol {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Symbol {}

impl Hash for Symbol {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl Ord for Symbol {
    fn cmp(&self, other: &Self) -> Ordering {
        self.name.cmp(&other.name)
    }
}

impl PartialOrd for Symbol {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for Symbol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.name)
    }
}

impl fmt::Debug for Symbol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
