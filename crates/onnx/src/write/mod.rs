//! Encodes the model's structures, each as an edit of the message that it was read from.

mod attribute;
mod graph;
mod tensor;
mod types;

use sardonyx_ir::model::{Extra, MessageKind};
use sardonyx_ir::{Constant, Name, Result};
use sardonyx_tensor::catch_refusal;

pub use tensor::elements;
pub use types::{r#type as type_message, value_info as value_info_message};

use crate::schema;
use crate::wire::{Builder, Rope, Span};

/// Where a tensor's elements are to be written.
pub enum Place {
    /// Where they were: in the model, or behind the same reference to an external file.
    Unchanged,
    /// In the model.
    Inline,
    /// In an external file, which someone else writes.
    External { location: String, offset: u64 },
}

pub struct Writer<'a> {
    /// Decides for a tensor, given its name.
    pub place: &'a mut dyn FnMut(&str, &Constant) -> Place,
}

/// Starts a message from its original, if it has one, with its documentation and metadata.
fn message(kind: MessageKind, extra: &Extra) -> Builder<'_> {
    let mut message = Builder::new(extra.original(kind).map(Span::new));
    if !extra.has_notes_of(kind) {
        set_notes(&mut message, kind, extra);
    }
    message
}

fn set_notes(message: &mut Builder, kind: MessageKind, extra: &Extra) {
    let (doc, metadata) = schema::notes(kind);
    if let Some(number) = doc {
        message.optional_text(number, extra.doc());
    }
    if let Some(number) = metadata {
        let mut originals = message.originals(number).into_iter();
        message.remove(&[number]);
        for (key, value) in extra.metadata() {
            message.bytes(number, entry(key, value, originals.next()));
        }
    }
}

fn entry(key: &str, value: &str, original: Option<Span>) -> Rope {
    let mut entry = Builder::new(original);
    entry.optional_text(schema::entry::KEY, key);
    entry.optional_text(schema::entry::VALUE, value);
    entry.finish()
}

fn set_names(message: &mut Builder, number: u32, names: &[Name]) {
    message.texts(number, names.iter().map(Name::as_str));
}

/// Encodes a constant as a `TensorProto` of its own.
pub fn lone_tensor(name: &str, constant: &Constant) -> Result<Rope> {
    catch_refusal(|| {
        Writer { place: &mut |_, _| Place::Inline }.tensor(constant, Some((name, &Extra::default())))
    })
}
