//! Encodes a message as an edit of the one that it was read from.

use super::{Field, Rope, Span, WireType, text};

/// A message being written.
///
/// A field that is set or removed replaces all its occurrences in the original. Every other field of the
/// original is kept, whether or not we know it, and so is the order of the fields.
pub struct Builder<'a> {
    original: Vec<Field<'a>>,
    /// A bit for each field number that has been set or removed. All that we know are below 64.
    replaced: u64,
    entries: Vec<Entry>,
    /// The field that was set last, and where in `original` to look for its next occurrence.
    cursor: Option<(u32, usize)>,
}

struct Entry {
    place: usize,
    number: u32,
    encoded: Rope,
}

impl<'a> Builder<'a> {
    pub fn new(original: Option<Span<'a>>) -> Self {
        let original = original.into_iter().flat_map(Span::fields).flatten().collect();
        Self { original, replaced: 0, entries: Vec::new(), cursor: None }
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
    fn add(&mut self, number: u32, wire_type: WireType) -> &mut Rope {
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
        let mut encoded = Rope::default();
        encoded.push_varint(u64::from(number) << 3 | wire_type as u64);
        self.entries.push(Entry { place, number, encoded });
        &mut self.entries.last_mut().expect("it was just pushed").encoded
    }

    /// Adds bytes or a nested message.
    pub fn bytes(&mut self, number: u32, contents: impl Into<Rope>) {
        let (contents, entry) = (contents.into(), self.add(number, WireType::Delimited));
        entry.push_varint(contents.len());
        entry.append(contents);
    }

    pub fn text(&mut self, number: u32, value: &str) {
        self.bytes(number, &*text::encode(value));
    }

    pub fn int(&mut self, number: u32, value: i64) {
        self.add(number, WireType::Varint).push_varint(value as u64);
    }

    pub fn float(&mut self, number: u32, value: f32) {
        self.add(number, WireType::Fixed32).push(&value.to_le_bytes());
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
        self.numbers(number, WireType::Varint, values, |out, value| out.push_varint(value as u64));
    }

    pub fn floats(&mut self, number: u32, values: impl Iterator<Item = f32>) {
        self.numbers(number, WireType::Fixed32, values, |out, value| out.push(&value.to_le_bytes()));
    }

    /// Sets a repeated number field, packed if the original's was.
    fn numbers<T>(
        &mut self,
        number: u32,
        wire_type: WireType,
        values: impl Iterator<Item = T>,
        push: fn(&mut Rope, T),
    ) {
        self.remove(&[number]);
        if self.original(number).is_some_and(|field| field.wire_type == WireType::Delimited) {
            let mut packed = Rope::default();
            values.for_each(|value| push(&mut packed, value));
            self.bytes(number, packed);
        } else {
            values.for_each(|value| push(self.add(number, wire_type), value));
        }
    }

    pub fn finish(mut self) -> Rope {
        for (place, field) in self.original.iter().enumerate() {
            if self.replaced.checked_shr(field.number).is_none_or(|bits| bits & 1 == 0) {
                self.entries.push(Entry { place, number: field.number, encoded: field.whole.into() });
            }
        }
        self.entries.sort_by_key(|entry| (entry.place, entry.number));
        let mut message = Rope::default();
        self.entries.into_iter().for_each(|entry| message.append(entry.encoded));
        message
    }
}
