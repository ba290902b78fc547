//! Encoded bytes of known length whose large parts are not copied, or even computed, until written.

use std::io::Write;

use sardonyx_ir::{Result, ensure, error};
use sardonyx_tensor::{Bytes, refuse, try_reserve, try_with_capacity};

use super::Span;

/// Up to this length, copying bytes is cheaper than sharing them.
const COPIED: usize = 256;

/// Mapped bytes leave resident memory each time this many have been written.
const WRITE_STEP: usize = 16 << 20;

#[derive(Default)]
pub struct Rope {
    parts: Vec<Part>,
    /// What follows the parts. Most messages have nothing else.
    tail: Vec<u8>,
    len: u64,
}

enum Part {
    Owned(Vec<u8>),
    Shared(Bytes),
    Deferred(u64, Box<dyn Fn() -> Result<Bytes> + Send + Sync>),
}

impl Rope {
    /// The `len` bytes that `produce` will give.
    pub fn deferred(len: u64, produce: impl Fn() -> Result<Bytes> + Send + Sync + 'static) -> Self {
        Self { parts: vec![Part::Deferred(len, Box::new(produce))], tail: Vec::new(), len }
    }

    pub fn with_capacity(bytes: usize) -> Self {
        Vec::with_capacity(bytes).into()
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.len = self.len.saturating_add(bytes.len() as u64);
        try_reserve(&mut self.tail, bytes.len()).unwrap_or_else(refuse);
        self.tail.extend_from_slice(bytes);
    }

    pub fn push_span(&mut self, span: Span) {
        if span.bytes.len() <= COPIED {
            return self.push(span.bytes);
        }
        self.close_tail();
        self.len = self.len.saturating_add(span.bytes.len() as u64);
        self.parts.push(Part::Shared(span.share()));
    }

    pub fn append(&mut self, mut other: Self) {
        if other.parts.is_empty() {
            return self.push(&other.tail);
        }
        self.close_tail();
        self.parts.append(&mut other.parts);
        (self.tail, self.len) = (other.tail, self.len.saturating_add(other.len));
    }

    /// The bytes, if they are all in one place.
    pub fn as_slice(&self) -> Option<&[u8]> {
        self.parts.is_empty().then_some(&self.tail)
    }

    fn close_tail(&mut self) {
        if !self.tail.is_empty() {
            self.parts.push(Part::Owned(std::mem::take(&mut self.tail)));
        }
    }

    pub fn write_to(&self, out: &mut dyn Write) -> Result<()> {
        self.parts.iter().try_for_each(|part| match part {
            Part::Owned(bytes) => write(out, bytes),
            Part::Shared(bytes) => write_shared(out, bytes),
            Part::Deferred(len, produce) => {
                let bytes = produce()?;
                ensure!(
                    bytes.len() as u64 == *len,
                    Internal,
                    "expected {len} bytes to write, found {bytes:?}"
                );
                write_shared(out, &bytes)
            }
        })?;
        write(out, &self.tail)
    }

    pub fn to_vec(&self) -> Result<Vec<u8>> {
        let mut out = try_with_capacity(usize::try_from(self.len).unwrap_or(usize::MAX))?;
        self.write_to(&mut out)?;
        Ok(out)
    }
}

fn write(out: &mut dyn Write, bytes: &[u8]) -> Result<()> {
    out.write_all(bytes).map_err(|error| error!(Io, "{error}"))
}

fn write_shared(out: &mut dyn Write, bytes: &Bytes) -> Result<()> {
    let steps = (0..bytes.len()).step_by(WRITE_STEP);
    for step in steps.filter_map(|start| bytes.slice(start..bytes.len().min(start + WRITE_STEP))) {
        write(out, &step)?;
        if step.len() >= WRITE_STEP / 256 {
            step.release_pages();
        }
    }
    Ok(())
}

impl From<Vec<u8>> for Rope {
    fn from(tail: Vec<u8>) -> Self {
        Self { parts: Vec::new(), len: tail.len() as u64, tail }
    }
}

impl From<Span<'_>> for Rope {
    fn from(span: Span) -> Self {
        let mut rope = Self::default();
        rope.push_span(span);
        rope
    }
}
