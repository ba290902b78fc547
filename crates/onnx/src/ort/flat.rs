//! Reading FlatBuffers. It knows nothing of ONNX Runtime's schemas.

use std::cell::Cell;
use std::ops::Range;

use sardonyx_ir::{Error, Result, error};
use sardonyx_tensor::{Bytes, try_collect_results};

/// Any number of offsets can lead to one table or string, so reading stops at this many times the file's size.
const MAX_EXPANSION: usize = 64;

/// A file that is being read.
pub struct Flat<'a> {
    file: &'a Bytes,
    /// How many more bytes may be read.
    allowance: Cell<usize>,
}

/// A table, whose fields are found by their position in its schema.
#[derive(Clone, Copy)]
pub struct Table<'a> {
    flat: &'a Flat<'a>,
    start: usize,
}

fn damaged() -> Error {
    error!(Format, "the file is in one of ONNX Runtime's own formats, but is damaged or incomplete")
}

impl<'a> Flat<'a> {
    /// `file`, if it has this identifier.
    pub fn new(file: &'a Bytes, identifier: &[u8; 4]) -> Option<Self> {
        let allowance = Cell::new(file.len().saturating_mul(MAX_EXPANSION));
        (file.get(4..8)? == identifier).then_some(Self { file, allowance })
    }

    pub fn root(&self) -> Result<Table<'_>> {
        Ok(Table { flat: self, start: self.follow(0)? })
    }

    fn range(&self, start: usize, len: usize) -> Result<Range<usize>> {
        self.allowance.set(self.allowance.get().checked_sub(len).ok_or_else(damaged)?);
        Ok(start..start.checked_add(len).filter(|&end| end <= self.file.len()).ok_or_else(damaged)?)
    }

    /// The unsigned integer of `width` bytes at `start`.
    fn number(&self, start: usize, width: usize) -> Result<u64> {
        Ok(self.file[self.range(start, width)?]
            .iter()
            .rev()
            .fold(0, |word, &byte| word << 8 | u64::from(byte)))
    }

    /// Where the offset at `start` leads.
    fn follow(&self, start: usize) -> Result<usize> {
        start.checked_add(self.number(start, 4)? as usize).ok_or_else(damaged)
    }

    /// The elements, each of `width` bytes, of the vector that the offset at `start` leads to.
    fn vector(&self, start: usize, width: usize) -> Result<Range<usize>> {
        let start = self.follow(start)?;
        let len = (self.number(start, 4)? as usize).saturating_mul(width);
        self.range(start + 4, len)
    }
}

impl<'a> Table<'a> {
    /// Where a field lies, unless it is left out.
    fn field(self, field: usize) -> Result<Option<usize>> {
        let back = self.flat.number(self.start, 4)? as u32 as i32;
        let index = self.start.checked_add_signed(-(back as isize)).ok_or_else(damaged)?;
        let entry = 4 + 2 * field;
        let offset = if entry < self.flat.number(index, 2)? as usize {
            self.flat.number(index + entry, 2)?
        } else {
            0
        };
        Ok((offset > 0).then(|| self.start + offset as usize))
    }

    /// The bits of a number of `width` bytes; 0 if it is left out.
    pub fn int(self, field: usize, width: usize) -> Result<i64> {
        self.field(field)?.map_or(Ok(0), |start| Ok(self.flat.number(start, width)? as i64))
    }

    pub fn table(self, field: usize) -> Result<Option<Self>> {
        self.field(field)?.map(|start| Ok(Self { start: self.flat.follow(start)?, ..self })).transpose()
    }

    fn vector(self, field: usize, width: usize) -> Result<Range<usize>> {
        self.field(field)?.map_or(Ok(0..0), |start| self.flat.vector(start, width))
    }

    /// A string, or a vector of bytes.
    pub fn bytes(self, field: usize) -> Result<&'a [u8]> {
        Ok(&self.flat.file[self.vector(field, 1)?])
    }

    /// [`bytes`](Self::bytes) that keep the file alive.
    pub fn shared(self, field: usize) -> Result<Bytes> {
        self.flat.file.slice(self.vector(field, 1)?).ok_or_else(damaged)
    }

    /// A vector of numbers of `N` bytes.
    pub fn numbers<const N: usize>(self, field: usize) -> Result<impl Iterator<Item = [u8; N]> + use<'a, N>> {
        Ok(self.flat.file[self.vector(field, N)?].as_chunks().0.iter().copied())
    }

    pub fn tables(self, field: usize) -> Result<Vec<Self>> {
        let table = |start| Ok(Self { start: self.flat.follow(start)?, ..self });
        try_collect_results(self.vector(field, 4)?.step_by(4).map(table))
    }

    pub fn strings(self, field: usize) -> Result<Vec<&'a [u8]>> {
        let string = |start| Ok(&self.flat.file[self.flat.vector(start, 1)?]);
        try_collect_results(self.vector(field, 4)?.step_by(4).map(string))
    }
}
