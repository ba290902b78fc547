//! The parts of a message that running a model does not need.

/// Documentation, metadata and whatever else a message must keep to be saved as it was read.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Extra(Option<Box<Fields>>);

#[derive(Clone, Debug, Default, PartialEq)]
struct Fields {
    doc: String,
    metadata: Vec<(String, String)>,
}

impl Extra {
    /// The `doc_string`.
    pub fn doc(&self) -> &str {
        self.0.as_ref().map_or("", |fields| &fields.doc)
    }

    /// The `metadata_props`.
    pub fn metadata(&self) -> &[(String, String)] {
        self.0.as_ref().map_or(&[], |fields| &fields.metadata)
    }
}
