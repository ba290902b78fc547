//! Long lists as `onnx` writes them, with a field for each item. They are checked now and decoded on use.

use sardonyx_ir::model::{Attribute, AttributeValue, Extra, List, MessageKind};
use sardonyx_ir::{ConstantId, Result};
use sardonyx_tensor::{refuse, try_with_capacity};

use super::attribute::field_of_type;
use super::{Reader, copy_bytes};
use crate::schema::attribute::*;
use crate::wire::{Span, WireType};

/// A shorter attribute is decoded at once.
const LONG_BYTES: usize = 16 << 10;

/// Reads one item that follows its tag, and gives the bytes after it.
type Item<'a, T> = Option<(T, &'a [u8])>;

#[inline]
fn int(bytes: &[u8]) -> Item<'_, i64> {
    match *bytes {
        [low @ ..0x80, ref rest @ ..] => Some((low.into(), rest)),
        [low, high @ ..0x80, ref rest @ ..] => Some((i64::from(high) << 7 | i64::from(low & 0x7f), rest)),
        _ => {
            let (own, rest) = bytes.split_at(bytes.iter().take(10).position(|&byte| byte < 0x80)? + 1);
            Some((own.iter().rfold(0, |value, &byte| value << 7 | i64::from(byte & 0x7f)), rest))
        }
    }
}

#[inline]
fn float(bytes: &[u8]) -> Item<'_, f32> {
    bytes.split_first_chunk().map(|(own, rest)| (f32::from_le_bytes(*own), rest))
}

#[inline]
fn text(bytes: &[u8]) -> Item<'_, &[u8]> {
    let (len, rest) = int(bytes)?;
    rest.split_at_checked(usize::try_from(len).ok()?)
}

/// Visits the well-formed items with the one-byte `tag` at the start of `bytes`, and gives their length.
#[inline]
fn run<'a, T>(
    bytes: &'a [u8],
    tag: u8,
    item: impl Fn(&'a [u8]) -> Item<'a, T>,
    mut each: impl FnMut(T),
) -> usize {
    let mut rest = bytes;
    while let Some((value, after)) = rest.strip_prefix(&[tag]).and_then(&item) {
        each(value);
        rest = after;
    }
    bytes.len() - rest.len()
}

impl Reader {
    /// The attribute in `span`, if that is a name, a long list and the list's type, and nothing else.
    pub(super) fn long_list(&mut self, span: Span) -> Result<Option<Attribute>> {
        if span.bytes.len() < LONG_BYTES {
            return Ok(None);
        }
        let mut fields = span.fields().flatten();
        let Some((name, first)) = fields.next().filter(|field| field.number == NAME).zip(fields.next())
        else {
            return Ok(None);
        };
        let (start, name, tag) = (name.whole.bytes.len(), self.name(name)?, first.whole.bytes[0]);
        let id = self.file_id.map(|file| ConstantId::of(&("list", file, span.end(), span.bytes.len())));
        macro_rules! list {
            ($variant:ident, $item:ident, $own:expr) => {{
                let (mut count, message) = (0, span.share());
                let end = start + run(&span.bytes[start..], tag, $item, |_| count += 1);
                let list = List::encoded(name.clone(), message.clone(), count, move || {
                    let mut items = try_with_capacity(count).unwrap_or_else(refuse);
                    run(&message[start..end], tag, $item, |item| items.push($own(item)));
                    items
                });
                (AttributeValue::$variant(list.identified(id)), end)
            }};
        }
        let (value, end) = match (first.number, first.wire_type) {
            _ if tag >= 0x80 => return Ok(None),
            (INTS, WireType::Varint) => list!(Ints, int, i64::from),
            (FLOATS, WireType::Fixed32) => list!(Floats, float, f32::from),
            (STRINGS, WireType::Delimited) => list!(Strings, text, copy_bytes),
            _ => return Ok(None),
        };
        let ends_in_type = int(&span.bytes[end..])
            .filter(|&(tag, _)| tag == i64::from(TYPE) << 3)
            .and_then(|(_, rest)| int(rest))
            .is_some_and(|(code, rest)| {
                rest.is_empty() && field_of_type(span, Some(code)) == Some(first.number)
            });
        let mut attribute = Attribute::new(name, value);
        attribute.extra = Extra::read_from(MessageKind::Attribute, span.share());
        Ok(ends_in_type.then_some(attribute))
    }
}
