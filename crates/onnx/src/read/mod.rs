//! Decodes messages into the model's structures.

mod attribute;
mod graph;
mod long_list;
mod tensor;
mod types;

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::sync::Arc;

pub use attribute::value_field;
use sardonyx_ir::model::{Extra, MessageKind};
use sardonyx_ir::{ConstantId, Name, Names, Result, ensure};
use sardonyx_tensor::{Bytes, claim, try_claim, try_push};

use crate::data::ExternalFiles;
use crate::wire::{Field, Span};
use crate::{MAX_NESTING, schema};

#[derive(Default)]
pub struct Reader {
    names: Names,
    files: Arc<ExternalFiles>,
    depth: usize,
    /// The file that is being read, if it is mapped.
    mapped: Option<File>,
    /// What identifies its contents, if anything does.
    file_id: Option<ConstantId>,
}

impl Reader {
    pub fn new(files: ExternalFiles, mapped: Option<File>) -> Self {
        Self { files: Arc::new(files), mapped, ..Self::default() }
    }

    /// Has the ids of tensors follow from that of their file.
    pub fn of_file(self, file_id: Option<ConstantId>) -> Self {
        Self { file_id, ..self }
    }

    fn name(&mut self, field: Field) -> Result<Name> {
        Ok(self.names.intern(&field.text()?))
    }

    /// Moves on from a tensor whose header has been read. Touching a mapping reads and maps far more than
    /// the header, which over a file of large tensors adds up to a good part of it.
    fn pass_over(&self, tensor: Span) {
        const LARGE: usize = 1 << 20;
        const HUGE_PAGE: usize = 2 << 20;
        let Some(mut file) = self.mapped.as_ref().filter(|_| tensor.bytes.len() >= LARGE) else { return };
        tensor.with_preceding(HUGE_PAGE).share().release_pages();
        // A plain read fetches just the next header, and a failure only loses that saving.
        let _ = file.seek(SeekFrom::Start(tensor.end() as u64)).and_then(|_| file.read(&mut [0; 512]));
    }

    /// Runs `read` one level deeper. Every cycle in the schema passes through here.
    fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        check_depth(self.depth)?;
        self.depth += 1;
        let result = read(self);
        self.depth -= 1;
        result
    }
}

/// Fails unless a graph or type may lie within `depth` others.
pub fn check_depth(depth: usize) -> Result<()> {
    ensure!(depth < MAX_NESTING, Limit, "graphs or types are nested deeper than the limit of {MAX_NESTING}");
    Ok(())
}

/// Checks a message's documentation and metadata, and gives its other fields to `each`.
fn message<'a>(
    kind: MessageKind,
    span: Span<'a>,
    each: &mut dyn FnMut(Field<'a>) -> Result<()>,
) -> Result<Extra> {
    let (doc, metadata) = schema::notes(kind);
    let mut has_notes = false;
    for field in span.fields() {
        let field = field?;
        if Some(field.number) == doc {
            has_notes |= !field.contents()?.bytes.is_empty();
        } else if Some(field.number) == metadata {
            has_notes = true;
            entry_fields(field)?;
        } else {
            each(field)?;
        }
    }
    let extra = Extra::read_from(kind, span.share());
    Ok(if has_notes { extra.with_notes(notes) } else { extra })
}

/// The documentation and metadata of a message that has been checked.
fn notes(kind: MessageKind, message: &Bytes) -> (String, Vec<(String, String)>) {
    let (doc, metadata) = schema::notes(kind);
    let all = |number: Option<u32>| number.into_iter().flat_map(|number| Span::new(message).all(number));
    let doc = all(doc).last().and_then(|field| field.text().ok()).unwrap_or_default();
    (doc.into(), all(metadata).filter_map(|field| entry(field).ok()).collect())
}

/// The fields of an entry's key and value.
fn entry_fields(field: Field) -> Result<[Option<Field>; 2]> {
    let (mut key, mut value) = (None, None);
    for field in field.contents()?.fields() {
        let field = field?;
        match field.number {
            schema::entry::KEY => key = Some(field),
            schema::entry::VALUE => value = Some(field),
            _ => continue,
        }
        field.contents()?;
    }
    Ok([key, value])
}

fn entry(field: Field) -> Result<(String, String)> {
    let [key, value] = entry_fields(field)?.map(|field| field.map(Field::text).transpose());
    Ok((key?.unwrap_or_default().into(), value?.unwrap_or_default().into()))
}

/// Two bytes of a file can stand for a structure of hundreds, so lists grow fallibly.
fn push<T>(list: &mut Vec<T>, item: T) -> Result<()> {
    try_claim(size_of::<T>())?;
    Ok(try_push(list, item)?)
}

fn copy_bytes(bytes: &[u8]) -> Vec<u8> {
    claim(bytes.len());
    bytes.to_vec()
}

/// Sets a field that holds one message. Protobuf would merge a second one, which no writer relies on.
fn set_once<T>(slot: &mut Option<T>, value: T, what: &str) -> Result<()> {
    ensure!(slot.replace(value).is_none(), Format, "the file is damaged: {what} is given twice");
    Ok(())
}
