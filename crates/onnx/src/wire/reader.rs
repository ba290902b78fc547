//! Splits a message into fields, without copying or touching their contents.

use std::borrow::Cow;

use sardonyx_ir::{Error, Result, error};
use sardonyx_tensor::Bytes;

/// Borrowed bytes that remember where they lie in their owner.
#[derive(Clone, Copy)]
pub struct Span<'a> {
    owner: &'a Bytes,
    offset: usize,
    pub bytes: &'a [u8],
}

/// How a field's value is delimited.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WireType {
    Varint = 0,
    Fixed64 = 1,
    Delimited = 2,
    Fixed32 = 5,
}

/// One occurrence of a field.
#[derive(Clone, Copy)]
pub struct Field<'a> {
    pub number: u32,
    pub wire_type: WireType,
    /// The value, without tag or length.
    pub payload: Span<'a>,
    /// The value with its tag and length.
    pub whole: Span<'a>,
}

impl<'a> Span<'a> {
    pub fn new(owner: &'a Bytes) -> Self {
        Self { owner, offset: 0, bytes: owner }
    }

    pub fn share(self) -> Bytes {
        self.owner.slice(self.offset..self.offset + self.bytes.len()).expect("a span lies within its owner")
    }

    /// Where this ends in its owner.
    pub fn end(self) -> usize {
        self.offset + self.bytes.len()
    }

    /// This with up to `count` of the bytes before it.
    pub fn with_preceding(self, count: usize) -> Self {
        let offset = self.offset.saturating_sub(count);
        Self { offset, bytes: &self.owner[offset..self.end()], ..self }
    }

    /// This and `next` as one span, if `next` starts where this ends.
    pub fn joined(self, next: Self) -> Option<Self> {
        let (is_adjacent, end) = (self.end() == next.offset, next.end());
        is_adjacent.then(|| Self { bytes: &self.owner[self.offset..end], ..self })
    }

    /// The fields of the message that this is. The first error is the last item.
    pub fn fields(self) -> impl Iterator<Item = Result<Field<'a>>> {
        let outermost = self.bytes.len() == self.owner.len();
        let mut rest = self;
        std::iter::from_fn(move || {
            (!rest.bytes.is_empty()).then(|| rest.take_field(outermost).inspect_err(|_| rest.bytes = &[]))
        })
    }

    /// The occurrences of one field, in a message that is known to be well formed.
    pub fn all(self, number: u32) -> impl Iterator<Item = Field<'a>> {
        self.fields().flatten().filter(move |field| field.number == number)
    }

    #[inline]
    fn take(&mut self, length: usize) -> Option<Self> {
        let (bytes, rest) = self.bytes.split_at_checked(length)?;
        let taken = Self { bytes, ..*self };
        (self.offset, self.bytes) = (self.offset + length, rest);
        Some(taken)
    }

    #[inline]
    fn take_varint(&mut self) -> Option<u64> {
        if let Some(&small @ ..0x80) = self.bytes.first() {
            return self.take(1).map(|_| small.into());
        }
        let length = self.bytes.iter().take(10).position(|&byte| byte < 0x80)? + 1;
        Some(
            self.take(length)?.bytes.iter().rev().fold(0, |value, &byte| value << 7 | u64::from(byte & 0x7f)),
        )
    }

    // Long lists have a field for each number, and most callers need few of a field's parts.
    #[inline(always)]
    fn take_field(&mut self, outermost: bool) -> Result<Field<'a>> {
        let start = *self;
        let overrun = |missing: u64| match outermost {
            true => error!(
                Format,
                "the file is truncated: it has {} bytes and needs at least {}; the download or copy may be incomplete",
                start.owner.len(),
                missing.saturating_add(start.owner.len() as u64)
            ),
            false => start.damaged("a field runs past the end of its message"),
        };
        let varint = |span: &mut Self| {
            span.take_varint().ok_or_else(|| {
                if span.bytes.len() < 10 { overrun(1) } else { start.damaged("a number is too long") }
            })
        };

        let tag = varint(self)?;
        let (wire_type, length) = match tag & 7 {
            _ if !(8..=u32::MAX.into()).contains(&tag) => {
                return Err(start.damaged("a field has no valid number"));
            }
            0 => {
                let mut after = *self;
                varint(&mut after)?;
                (WireType::Varint, (after.offset - self.offset) as u64)
            }
            1 => (WireType::Fixed64, 8),
            2 => (WireType::Delimited, varint(self)?),
            5 => (WireType::Fixed32, 4),
            _ => return Err(start.damaged("a field has no valid encoding")),
        };
        let payload = usize::try_from(length).ok().and_then(|length| self.take(length));
        let payload = payload.ok_or_else(|| overrun(length - self.bytes.len() as u64))?;
        let whole = Self { bytes: &start.bytes[..self.offset - start.offset], ..start };
        Ok(Field { number: (tag >> 3) as u32, wire_type, payload, whole })
    }

    #[cold]
    fn damaged(self, cause: &str) -> Error {
        error!(Format, "the file is damaged: {cause} at byte {}", self.offset)
    }
}

impl<'a> Field<'a> {
    #[inline]
    fn expect(self, wire_type: WireType) -> Result<Span<'a>> {
        if self.wire_type == wire_type {
            Ok(self.payload)
        } else {
            Err(self.whole.damaged(&format!("field {} has the wrong encoding", self.number)))
        }
    }

    /// The contents of a field that holds bytes or a message.
    pub fn contents(self) -> Result<Span<'a>> {
        self.expect(WireType::Delimited)
    }

    pub fn text(self) -> Result<Cow<'a, str>> {
        Ok(super::text::decode(self.contents()?.bytes))
    }

    #[inline]
    pub fn int(self) -> Result<i64> {
        Ok(self.expect(WireType::Varint)?.take_varint().expect("it was delimited as a varint") as i64)
    }

    pub fn float(self) -> Result<f32> {
        Ok(f32::from_le_bytes(self.expect(WireType::Fixed32)?.bytes.try_into().expect("it has four bytes")))
    }

    /// The encoded values of a repeated number field, whether or not it is packed.
    pub fn numbers(self, unpacked: WireType) -> Result<Span<'a>> {
        let values = self.expect(if self.wire_type == unpacked { unpacked } else { WireType::Delimited })?;
        let size = match unpacked {
            WireType::Fixed32 => 4,
            WireType::Fixed64 => 8,
            _ => 1,
        };
        if values.bytes.len() % size == 0 {
            Ok(values)
        } else {
            Err(values.damaged("a list ends within a number"))
        }
    }

    /// Calls `each` with the values of a repeated integer field.
    pub fn ints(self, mut each: impl FnMut(i64) -> Result<()>) -> Result<()> {
        let mut values = self.numbers(WireType::Varint)?;
        while !values.bytes.is_empty() {
            each(values.take_varint().ok_or_else(|| values.damaged("a list ends within a number"))? as i64)?;
        }
        Ok(())
    }

    /// The values of a repeated float field.
    pub fn floats(self) -> Result<impl Iterator<Item = f32>> {
        Ok(self.numbers(WireType::Fixed32)?.bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes))
    }
}
