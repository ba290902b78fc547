//! The parts of a message that running a model does not need.

use std::sync::{Arc, OnceLock};

use sardonyx_tensor::Bytes;

/// Documentation, metadata and whatever else a message must keep to be saved as it was read.
///
/// Two are equal if their documentation and metadata are.
#[derive(Clone, Debug, Default)]
pub struct Extra {
    notes: Option<Arc<Stored>>,
    original: Option<(MessageKind, Bytes)>,
}

/// A `doc_string` and `metadata_props`.
type Notes = (String, Vec<(String, String)>);

/// Exporters attach a stack trace to every node, so notes are decoded only when they are asked for.
#[derive(Clone, Debug, Default)]
struct Stored {
    notes: OnceLock<Notes>,
    /// Reads them from the original message. It is gone once they may have been edited.
    decode: Option<fn(MessageKind, &Bytes) -> Notes>,
}

/// The messages of the file format that have an [`Extra`].
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MessageKind {
    Model,
    Opset,
    Function,
    Graph,
    Node,
    Attribute,
    ValueInfo,
    Tensor,
    /// The tensor that holds the values of a sparse one.
    SparseValues,
}

impl Extra {
    fn notes(&self) -> Option<&Notes> {
        let stored = self.notes.as_ref()?;
        Some(stored.notes.get_or_init(|| match (stored.decode, &self.original) {
            (Some(decode), Some((kind, message))) => decode(*kind, message),
            _ => Notes::default(),
        }))
    }

    fn notes_mut(&mut self) -> &mut Notes {
        self.notes.get_or_insert_default();
        self.notes();
        let stored = Arc::make_mut(self.notes.get_or_insert_default());
        stored.decode = None;
        stored.notes.get_mut().expect("they were just read")
    }

    /// The `doc_string`.
    pub fn doc(&self) -> &str {
        self.notes().map_or("", |notes| &notes.0)
    }

    /// Sets the `doc_string`.
    pub fn set_doc(&mut self, doc: impl Into<String>) {
        self.notes_mut().0 = doc.into();
    }

    /// The `metadata_props`.
    pub fn metadata(&self) -> &[(String, String)] {
        self.notes().map_or(&[], |notes| &notes.1)
    }

    /// The `metadata_props`, for editing. The file format has none for attributes and opsets.
    pub fn metadata_mut(&mut self) -> &mut Vec<(String, String)> {
        &mut self.notes_mut().1
    }

    /// Remembers the encoded message, from which saving takes all that is not interpreted.
    #[doc(hidden)]
    pub fn read_from(kind: MessageKind, message: Bytes) -> Self {
        Self { notes: None, original: Some((kind, message)) }
    }

    /// Says that the message has notes, which `decode` reads from it.
    #[doc(hidden)]
    pub fn with_notes(self, decode: fn(MessageKind, &Bytes) -> Notes) -> Self {
        Self { notes: Some(Arc::new(Stored { notes: OnceLock::new(), decode: Some(decode) })), ..self }
    }

    /// Whether this was read from a message of `kind` that still has the right notes.
    #[doc(hidden)]
    pub fn has_notes_of(&self, kind: MessageKind) -> bool {
        self.original(kind).is_some() && self.notes.as_ref().is_none_or(|own| own.decode.is_some())
    }

    /// The message that this was read from, unless it has since moved to a structure of another kind.
    #[doc(hidden)]
    pub fn original(&self, kind: MessageKind) -> Option<&Bytes> {
        self.original.as_ref().filter(|original| original.0 == kind).map(|original| &original.1)
    }
}

impl PartialEq for Extra {
    fn eq(&self, other: &Self) -> bool {
        (self.doc(), self.metadata()) == (other.doc(), other.metadata())
    }
}
