//! Encoded bytes of known length whose large parts are not copied, or even computed, until written.

use std::io::Write;

use sardonyx_ir::{Result, ensure, error};
use sardonyx_tensor::{Bytes, OutOfMemory};

use super::Span;

/// Up to this length, copying bytes is cheaper than sharing them.
const COPIED: usize = 256;

/// Mapped bytes leave resident memory each time this many have been written.
const WRITE_STEP: usize = 16 << 20;

#[derive(Default)]
pub struct Rope {
    parts: Vec<Part>,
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
        Self { parts: vec![Part::Deferred(len, Box::new(produce))], len }
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.len = self.len.saturating_add(bytes.len() as u64);
        match self.parts.last_mut() {
            Some(Part::Owned(last)) => last.extend_from_slice(bytes),
            _ => self.parts.push(Part::Owned(bytes.to_vec())),
        }
    }

    pub fn push_varint(&mut self, mut value: u64) {
        let (mut bytes, mut last) = ([0; 10], 0);
        while value >= 0x80 {
            bytes[last] = value as u8 | 0x80;
            (value, last) = (value >> 7, last + 1);
        }
        bytes[last] = value as u8;
        self.push(&bytes[..=last]);
    }

    pub fn append(&mut self, other: Self) {
        let len = self.len.saturating_add(other.len);
        for part in other.parts {
            match part {
                Part::Owned(bytes) if bytes.len() <= COPIED => self.push(&bytes),
                part => self.parts.push(part),
            }
        }
        self.len = len;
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
        })
    }

    pub fn to_vec(&self) -> Result<Vec<u8>> {
        let (mut out, bytes) = (Vec::new(), usize::try_from(self.len).unwrap_or(usize::MAX));
        out.try_reserve_exact(bytes).map_err(|_| OutOfMemory { bytes })?;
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

impl From<&[u8]> for Rope {
    fn from(bytes: &[u8]) -> Self {
        Self { parts: vec![Part::Owned(bytes.to_vec())], len: bytes.len() as u64 }
    }
}

impl From<Span<'_>> for Rope {
    fn from(span: Span) -> Self {
        match span.bytes.len() {
            ..=COPIED => span.bytes.into(),
            len => Self { parts: vec![Part::Shared(span.share())], len: len as u64 },
        }
    }
}
