//! Tensors. One that came from a file keeps its encoding, unless it moves into or out of the model.

use sardonyx_ir::model::{Extra, MessageKind};
use sardonyx_ir::{Constant, Result};
use sardonyx_tensor::DType;

use super::{Place, Writer, entry, set_notes};
use crate::data::{Sparse, Stored, packed_bytes, packed_len};
use crate::schema::{self, sparse_tensor, tensor::*};
use crate::wire::{Builder, Rope, Span};

/// The fields that hold the elements or say where they are.
const DATA: &[u32] = &[
    FLOAT_DATA,
    INT32_DATA,
    STRING_DATA,
    INT64_DATA,
    RAW_DATA,
    DOUBLE_DATA,
    UINT64_DATA,
    EXTERNAL_DATA,
    DATA_LOCATION,
];

/// An initializer's name and notes, which replace those that its constant was read with.
type Label<'a> = Option<(&'a str, &'a Extra)>;

/// The elements of a constant that is not of strings, which are produced only as they are written.
pub fn elements(constant: &Constant) -> Rope {
    let constant = constant.clone();
    Rope::deferred(packed_len(constant.dtype(), constant.len()), move || packed_bytes(&constant))
}

impl Writer<'_> {
    pub(super) fn tensor(&mut self, constant: &Constant, label: Label) -> Result<Rope> {
        let stored = constant.source::<Stored>();
        let original =
            stored.map(|stored| &stored.message).or_else(|| label?.1.original(MessageKind::Tensor));
        let mut out = Builder::new(original.map(Span::new));
        if let Some((name, extra)) = label {
            out.optional_text(NAME, name);
            set_notes(&mut out, MessageKind::Tensor, extra);
        }
        if stored.is_none() {
            out.ints(DIMS, constant.shape().iter().map(|&size| size as i64));
            out.int(DATA_TYPE, constant.dtype().code());
        }
        let name = label.map(|label| label.0).or(stored.map(|stored| stored.name.as_str()));
        match ((self.place)(name.unwrap_or_default(), constant), stored) {
            (Place::Unchanged, Some(_)) => {}
            (Place::Inline, Some(stored)) if stored.reference().is_none() => {}
            (Place::Unchanged | Place::Inline, _) => {
                out.remove(DATA);
                if constant.dtype() == DType::String {
                    let strings = constant.load()?;
                    strings
                        .as_slice::<String>()?
                        .iter()
                        .for_each(|string| out.slice(STRING_DATA, string.as_bytes()));
                } else {
                    out.bytes(RAW_DATA, elements(constant));
                }
            }
            (Place::External { location, offset }, _) => {
                out.remove(DATA);
                let length = packed_len(constant.dtype(), constant.len());
                for (key, value) in
                    [("location", location), ("offset", offset.to_string()), ("length", length.to_string())]
                {
                    out.bytes(EXTERNAL_DATA, entry(key, &value, None));
                }
                out.int(DATA_LOCATION, schema::EXTERNAL);
            }
        }
        Ok(out.finish())
    }

    pub(super) fn sparse_tensor(&mut self, sparse: &Sparse, label: Label) -> Result<Rope> {
        let mut out = Builder::new(Some(Span::new(&sparse.message)));
        out.bytes(sparse_tensor::VALUES, self.tensor(&sparse.values, label)?);
        out.list(sparse_tensor::INDICES, &sparse.indices, |indices| self.tensor(indices, None))?;
        Ok(out.finish())
    }
}
