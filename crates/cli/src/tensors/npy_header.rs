//! The header of a `.npy` file.
//!
//! It is a Python literal, but only three flat fields matter. General parsers of such literals take
//! exponential time over nested brackets, so the fields are picked out directly.

use sardonyx::Result;
use sardonyx_ir::{ensure, error};

pub const MAGIC: &[u8] = b"\x93NUMPY";

/// What a header says of a plain array.
pub struct Header<'a> {
    /// The type as NumPy spells it, without its byte order: `f4`, `U12`.
    pub type_name: &'a str,
    pub is_big_endian: bool,
    pub is_column_major: bool,
    pub shape: Vec<usize>,
}

impl<'a> Header<'a> {
    /// Reads the header, and gives the data after it.
    pub fn split(file: &'a [u8]) -> Result<(Self, &'a [u8])> {
        let damaged = |part: &str| error!(Format, "not a NumPy array: its {part} is missing or damaged");
        let (text, data) = match file.strip_prefix(MAGIC) {
            Some(&[1, _, a, b, ref rest @ ..]) => rest.split_at_checked(u16::from_le_bytes([a, b]).into()),
            Some(&[2 | 3, _, a, b, c, d, ref rest @ ..]) => {
                rest.split_at_checked(u32::from_le_bytes([a, b, c, d]) as usize)
            }
            _ => None,
        }
        .ok_or_else(|| damaged("header"))?;
        let text = text.utf8_chunks().next().map_or("", |chunk| chunk.valid());

        let descr = value(text, "descr").ok_or_else(|| damaged("type"))?;
        ensure!(!descr.starts_with(['[', '(']), Unsupported, "the array has a structured type");
        let descr = enclosed(descr, QUOTES, QUOTES).ok_or_else(|| damaged("type"))?;
        let order = value(text, "fortran_order")
            .filter(|order| order.starts_with("True") || order.starts_with("False"));
        let header = Self {
            type_name: descr.trim_start_matches(['<', '>', '|', '=']),
            is_big_endian: descr.starts_with('>'),
            is_column_major: order.ok_or_else(|| damaged("order"))?.starts_with("True"),
            shape: value(text, "shape").and_then(sizes).ok_or_else(|| damaged("shape"))?,
        };
        Ok((header, data))
    }
}

const QUOTES: [char; 2] = ['\'', '"'];

/// The text from the value of a dictionary's key on.
fn value<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    let after = QUOTES.iter().find_map(|quote| text.split_once(&format!("{quote}{key}{quote}")))?.1;
    Some(after.trim_start().strip_prefix(':')?.trim_start())
}

fn enclosed(text: &str, opening: [char; 2], closing: [char; 2]) -> Option<&str> {
    Some(text.strip_prefix(opening)?.split_once(closing)?.0)
}

fn sizes(text: &str) -> Option<Vec<usize>> {
    let sizes = enclosed(text, ['(', '['], [')', ']'])?.trim().split_terminator(',');
    // Python 2 wrote long integers with an L.
    sizes.map(|size| size.trim().trim_end_matches('L').parse().ok()).collect()
}
