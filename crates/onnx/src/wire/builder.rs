//! Encodes a message as an edit of the one that it was read from.

use std::ops::Range;

use super::{Field, Rope, Span, WireType, text};

/// A message being written.
///
/// A field that is set or removed replaces all its occurrences in the original. Every other field of the
/// original is kept, whether or not we know it, and so is the order of the fields.
pub struct Builder<'a> {
    original: Vec<Field<'a>>,
    /// A bit for each field number that has been set or removed. All that we know are below 64.
    replaced: u64,
    entries: Vec<Entry<'a>>,
    /// The bytes of the fields that have been set, in that order.
    encoded: Vec<u8>,
    /// The field that was set last, and where in `original` to look for its next occurrence.
    cursor: Option<(u32, usize)>,
}

struct Entry<'a> {
    place: usize,
    number: u32,
    content: Content<'a>,
}

enum Content<'a> {
    /// A field of the original.
    Kept(Span<'a>),
    /// A part of the builder's bytes, and then what is too large to be copied there.
    Set(Range<usize>, Option<Rope>),
}

fn push_varint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

impl<'a> Builder<'a> {
    pub fn new(original: Option<Span<'a>>) -> Self {
        let mut fields = Vec::new();
        if let Some(original) = original {
            fields.reserve(original.bytes.len().min(24) / 2);
            original.fields().flatten().for_each(|field| fields.push(field));
        }
        let entries = Vec::with_capacity(fields.len());
        Self { original: fields, replaced: 0, entries, encoded: Vec::with_capacity(128), cursor: None }
    }

    /// The occurrence of a field that counts in the original: the last.
    pub fn original(&self, number: u32) -> Option<Field<'a>> {
        self.original.iter().rfind(|field| field.number == number).copied()
    }

    /// The contents of each occurrence of a field in the original.
    pub fn originals(&self, number: u32) -> Vec<Span<'a>> {
        self.original.iter().filter(|field| field.number == number).map(|field| field.payload).collect()
    }

    pub fn remove(&mut self, numbers: &[u32]) {
        self.replaced |= numbers.iter().fold(0, |bits, number| bits | 1 << number);
    }

    /// Adds an occurrence of a field. Those of one field must be added one after the other.
    fn add(&mut self, number: u32, wire_type: WireType, value: impl FnOnce(&mut Vec<u8>) -> Option<Rope>) {
        self.remove(&[number]);
        let find = |from: usize| {
            Some(from + self.original.get(from..)?.iter().position(|old| old.number == number)?)
        };
        let (place, next_search) = match self.cursor {
            // Once the original has no more occurrences, the rest follow the last.
            Some((previous, from)) if previous == number => {
                let last = self.entries.last().map_or(0, |entry| entry.place);
                find(from).map_or((last, usize::MAX), |place| (place, place + 1))
            }
            _ => find(0).map(|place| (place, place + 1)).unwrap_or_else(|| {
                (self.original.iter().position(|old| old.number > number).unwrap_or(usize::MAX), usize::MAX)
            }),
        };
        self.cursor = Some((number, next_search));
        let start = self.encoded.len();
        push_varint(&mut self.encoded, u64::from(number) << 3 | wire_type as u64);
        let rest = value(&mut self.encoded);
        self.entries.push(Entry { place, number, content: Content::Set(start..self.encoded.len(), rest) });
    }

    /// Adds a nested message, or bytes that may be large.
    pub fn bytes(&mut self, number: u32, contents: Rope) {
        if let Some(bytes) = contents.as_slice() {
            return self.slice(number, bytes);
        }
        self.add(number, WireType::Delimited, |out| {
            push_varint(out, contents.len());
            Some(contents)
        });
    }

    pub fn slice(&mut self, number: u32, bytes: &[u8]) {
        self.add(number, WireType::Delimited, |out| {
            push_varint(out, bytes.len() as u64);
            out.extend_from_slice(bytes);
            None
        });
    }

    pub fn text(&mut self, number: u32, value: &str) {
        self.slice(number, &text::encode(value));
    }

    pub fn int(&mut self, number: u32, value: i64) {
        self.number(number, WireType::Varint, |out| push_varint(out, value as u64));
    }

    pub fn float(&mut self, number: u32, value: f32) {
        self.number(number, WireType::Fixed32, |out| out.extend(value.to_le_bytes()));
    }

    fn number(&mut self, number: u32, wire_type: WireType, push: impl FnOnce(&mut Vec<u8>)) {
        self.add(number, wire_type, |out| {
            push(out);
            None
        });
    }

    /// Sets a text field, leaving it out if it is empty and the original did.
    pub fn optional_text(&mut self, number: u32, value: &str) {
        if !value.is_empty() || self.original(number).is_some() {
            self.text(number, value);
        }
    }

    /// Sets an integer field, leaving it out if it is zero and the original did.
    pub fn optional_int(&mut self, number: u32, value: i64) {
        if value != 0 || self.original(number).is_some() {
            self.int(number, value);
        }
    }

    /// Sets a repeated field of bytes or messages.
    pub fn list<T, E>(
        &mut self,
        number: u32,
        items: impl IntoIterator<Item = T>,
        mut encode: impl FnMut(T) -> Result<Rope, E>,
    ) -> Result<(), E> {
        self.remove(&[number]);
        items.into_iter().try_for_each(|item| encode(item).map(|encoded| self.bytes(number, encoded)))
    }

    pub fn texts<'t>(&mut self, number: u32, values: impl IntoIterator<Item = &'t str>) {
        self.remove(&[number]);
        values.into_iter().for_each(|value| self.text(number, value));
    }

    pub fn ints(&mut self, number: u32, values: impl Iterator<Item = i64>) {
        self.numbers(number, WireType::Varint, values, |out, value| push_varint(out, value as u64));
    }

    pub fn floats(&mut self, number: u32, values: impl Iterator<Item = f32>) {
        self.numbers(number, WireType::Fixed32, values, |out, value| out.extend(value.to_le_bytes()));
    }

    /// Sets a repeated number field, packed if the original's was.
    fn numbers<T>(
        &mut self,
        number: u32,
        wire_type: WireType,
        values: impl Iterator<Item = T>,
        push: fn(&mut Vec<u8>, T),
    ) {
        self.remove(&[number]);
        if self.original(number).is_some_and(|field| field.wire_type == WireType::Delimited) {
            let mut packed = Vec::new();
            values.for_each(|value| push(&mut packed, value));
            self.slice(number, &packed);
        } else {
            values.for_each(|value| self.number(number, wire_type, |out| push(out, value)));
        }
    }

    pub fn finish(mut self) -> Rope {
        let key = |entry: &Entry| (entry.place, entry.number);
        for (place, field) in self.original.iter().enumerate() {
            if self.replaced.checked_shr(field.number).is_none_or(|bits| bits & 1 == 0) {
                self.entries.push(Entry { place, number: field.number, content: Content::Kept(field.whole) });
            }
        }
        if !self.entries.is_sorted_by_key(key) {
            self.entries.sort_by_key(key);
        } else if self.entries.iter().all(|entry| matches!(entry.content, Content::Set(_, None))) {
            return self.encoded.into();
        }
        let (mut message, mut kept) = (Rope::with_capacity(self.encoded.len().min(1024)), None::<Span>);
        for entry in self.entries {
            match entry.content {
                Content::Kept(span) => match kept.and_then(|run| run.joined(span)) {
                    Some(run) => kept = Some(run),
                    None => kept.replace(span).into_iter().for_each(|run| message.push_span(run)),
                },
                Content::Set(range, rest) => {
                    kept.take().into_iter().for_each(|run| message.push_span(run));
                    message.push(&self.encoded[range]);
                    rest.into_iter().for_each(|rest| message.append(rest));
                }
            }
        }
        kept.into_iter().for_each(|run| message.push_span(run));
        message
    }
}
