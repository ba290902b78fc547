//! The parts of a message that running a model does not need.

use sardonyx_tensor::Bytes;

/// Documentation, metadata and whatever else a message must keep to be saved as it was read.
///
/// Two are equal if their documentation and metadata are.
#[derive(Clone, Debug, Default)]
pub struct Extra {
    notes: Option<Box<Notes>>,
    original: Option<(MessageKind, Bytes)>,
}

#[derive(Clone, Debug, Default)]
struct Notes {
    doc: String,
    metadata: Vec<(String, String)>,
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
    /// The `doc_string`.
    pub fn doc(&self) -> &str {
        self.notes.as_ref().map_or("", |notes| &notes.doc)
    }

    /// Sets the `doc_string`.
    pub fn set_doc(&mut self, doc: impl Into<String>) {
        self.notes.get_or_insert_default().doc = doc.into();
    }

    /// The `metadata_props`.
    pub fn metadata(&self) -> &[(String, String)] {
        self.notes.as_ref().map_or(&[], |notes| &notes.metadata)
    }

    /// The `metadata_props`, for editing. The file format has none for attributes and opsets.
    pub fn metadata_mut(&mut self) -> &mut Vec<(String, String)> {
        &mut self.notes.get_or_insert_default().metadata
    }

    /// Remembers the encoded message, from which saving takes all that is not interpreted.
    #[doc(hidden)]
    pub fn read_from(kind: MessageKind, message: Bytes) -> Self {
        Self { notes: None, original: Some((kind, message)) }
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
