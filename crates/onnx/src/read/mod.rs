//! Decodes messages into the model's structures.

mod attribute;
mod graph;
mod tensor;
mod types;

use std::sync::Arc;

pub use attribute::value_field;
use sardonyx_ir::model::{Extra, MessageKind};
use sardonyx_ir::{Name, Names, Result, ensure};
use sardonyx_tensor::OutOfMemory;

use crate::data::ExternalFiles;
use crate::wire::{Field, Span};
use crate::{MAX_NESTING, schema};

#[derive(Default)]
pub struct Reader {
    names: Names,
    files: Arc<ExternalFiles>,
    depth: usize,
}

impl Reader {
    pub fn new(files: ExternalFiles) -> Self {
        Self { files: Arc::new(files), ..Self::default() }
    }

    fn name(&mut self, field: Field) -> Result<Name> {
        Ok(self.names.intern(&field.text()?))
    }

    /// Runs `read` one level deeper. Every cycle in the schema passes through here.
    fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        ensure!(
            self.depth < MAX_NESTING,
            Limit,
            "graphs or types are nested deeper than the limit of {MAX_NESTING}"
        );
        self.depth += 1;
        let result = read(self);
        self.depth -= 1;
        result
    }
}

/// Reads a message's documentation and metadata, and gives its other fields to `each`.
fn message<'a>(
    kind: MessageKind,
    span: Span<'a>,
    each: &mut dyn FnMut(Field<'a>) -> Result<()>,
) -> Result<Extra> {
    let (doc, metadata) = schema::notes(kind);
    let mut extra = Extra::read_from(kind, span.share());
    for field in span.fields() {
        let field = field?;
        if Some(field.number) == doc {
            extra.set_doc(field.text()?);
        } else if Some(field.number) == metadata {
            push(extra.metadata_mut(), entry(field)?)?;
        } else {
            each(field)?;
        }
    }
    Ok(extra)
}

fn entry(field: Field) -> Result<(String, String)> {
    let (mut key, mut value) = Default::default();
    for field in field.contents()?.fields() {
        let field = field?;
        match field.number {
            schema::entry::KEY => key = field.text()?.into(),
            schema::entry::VALUE => value = field.text()?.into(),
            _ => {}
        }
    }
    Ok((key, value))
}

/// Two bytes of a file can stand for a structure of hundreds, so lists grow fallibly.
fn push<T>(list: &mut Vec<T>, item: T) -> Result<()> {
    list.try_reserve(1).map_err(|_| OutOfMemory { bytes: size_of_val(&list[..]).saturating_mul(2) })?;
    list.push(item);
    Ok(())
}

/// Sets a field that holds one message. Protobuf would merge a second one, which no writer relies on.
fn set_once<T>(slot: &mut Option<T>, value: T, what: &str) -> Result<()> {
    ensure!(slot.replace(value).is_none(), Format, "the file is damaged: {what} is given twice");
    Ok(())
}
