//! `OrtOpAttr`: an attribute of a node.

use std::ffi::{CStr, CString, c_char};

use ort_sys::OrtOpAttrType::{self, *};
use sardonyx::model::{self, AttributeValue};

use crate::boundary::{Argument, Fault, New, Out, Outs, Released, Result, Unused, Void};
use crate::pairs::c_string;
use crate::value::Value;

pub struct Attribute {
    name: CString,
    pub attribute: model::Attribute,
}

objects!(Attribute = "OrtOpAttr");

impl Attribute {
    pub fn new(attribute: model::Attribute) -> Self {
        Self { name: c_string(attribute.name.as_str()), attribute }
    }

    fn kind(&self) -> OrtOpAttrType {
        match self.attribute.value {
            AttributeValue::Int(_) => ORT_OP_ATTR_INT,
            AttributeValue::Ints(_) => ORT_OP_ATTR_INTS,
            AttributeValue::Float(_) => ORT_OP_ATTR_FLOAT,
            AttributeValue::Floats(_) => ORT_OP_ATTR_FLOATS,
            AttributeValue::String(_) => ORT_OP_ATTR_STRING,
            AttributeValue::Strings(_) => ORT_OP_ATTR_STRINGS,
            AttributeValue::Graph(_) => ORT_OP_ATTR_GRAPH,
            AttributeValue::Tensor(_) => ORT_OP_ATTR_TENSOR,
            _ => ORT_OP_ATTR_UNDEFINED,
        }
    }

    /// Numbers as they lie in memory, one string as it is, and several each with a zero after it.
    fn bytes(&self) -> Result<Vec<u8>> {
        Ok(match &self.attribute.value {
            AttributeValue::Int(value) => value.to_ne_bytes().into(),
            AttributeValue::Float(value) => value.to_ne_bytes().into(),
            AttributeValue::Ints(values) => values.iter().flat_map(|value| value.to_ne_bytes()).collect(),
            AttributeValue::Floats(values) => values.iter().flat_map(|value| value.to_ne_bytes()).collect(),
            AttributeValue::String(text) => text.clone(),
            AttributeValue::Strings(texts) => {
                texts.iter().flat_map(|text| text.iter().copied().chain([0])).collect()
            }
            _ => return Err(invalid!("attribute `{}` holds no numbers or strings", self.attribute.name)),
        })
    }
}

/// # Safety
/// `data` must point to what the header says for `kind`: one number, or `len` numbers, bytes or C strings.
unsafe fn read_value(kind: i32, data: Unused, len: usize) -> Result<Option<AttributeValue>, Fault> {
    let is = |own: OrtOpAttrType| own as i32 == kind;
    // SAFETY: by the caller's contract.
    Ok(Some(unsafe {
        match () {
            () if is(ORT_OP_ATTR_INT) => <&[i64]>::read(data.cast(), 1)?[0].into(),
            () if is(ORT_OP_ATTR_FLOAT) => <&[f32]>::read(data.cast(), 1)?[0].into(),
            () if is(ORT_OP_ATTR_INTS) => <&[i64]>::read(data.cast(), len)?.to_vec().into(),
            () if is(ORT_OP_ATTR_FLOATS) => <&[f32]>::read(data.cast(), len)?.to_vec().into(),
            () if is(ORT_OP_ATTR_STRING) => AttributeValue::String(<&[u8]>::read(data.cast(), len)?.into()),
            () if is(ORT_OP_ATTR_STRINGS) => {
                let texts = <Vec<&CStr>>::read(data.cast(), len)?;
                AttributeValue::Strings(texts.iter().map(|text| text.to_bytes().into()).collect())
            }
            () => return Ok(None),
        }
    }))
}

entries! { OrtApi;
    fn CreateOpAttr(name: &str, data: Unused, len: i32, kind: i32, out: New<Attribute>) {
        // SAFETY: the caller gives the data that the header asks for.
        let value = unsafe { read_value(kind, data, len.try_into().unwrap_or(usize::MAX)) };
        let value = value.map_err(|fault| fault.about("CreateOpAttr", "data"))?;
        let value = value.ok_or_else(|| invalid!("an attribute of type {kind} cannot be made"))?;
        out.give(Attribute::new(model::Attribute::new(name, value)))
    }
    fn ReleaseOpAttr(_attribute: Released<Attribute>) -> Void { Void }
    fn OpAttr_GetName(attribute: &Attribute, out: Out<*const c_char>) { out.set(attribute.name.as_ptr()) }
    fn OpAttr_GetType(attribute: &Attribute, out: Out<OrtOpAttrType>) { out.set(attribute.kind()) }
    fn ReadOpAttr(attribute: &Attribute, kind: i32, data: Outs<u8> = len, len: usize, needed: Out<usize>) {
        require!(
            kind == attribute.kind() as i32,
            "attribute `{}` has another type",
            attribute.attribute.name
        );
        let bytes = attribute.bytes()?;
        needed.set(bytes.len());
        require!(
            len >= bytes.len(),
            "the buffer has room for {len} bytes, but the attribute has {}",
            bytes.len()
        );
        data.fill(bytes)
    }
    fn OpAttr_GetTensorAttributeAsOrtValue(attribute: &Attribute, out: New<Value>) {
        let AttributeValue::Tensor(constant) = &attribute.attribute.value else {
            return Err(invalid!("attribute `{}` is not a tensor", attribute.attribute.name));
        };
        out.give(Value::new(constant.load()?.into())?)
    }
}
