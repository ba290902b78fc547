//! Attributes.

use sardonyx_ir::model::{Attribute, AttributeValue, MessageKind};
use sardonyx_ir::{Constant, Result, bail};
use sardonyx_tensor::Bytes;

use super::types::r#type;
use super::{Writer, message};
use crate::data::Sparse;
use crate::read::{Reader, value_field};
use crate::schema::{ATTRIBUTE_VALUES, attribute::*};
use crate::wire::{Builder, Rope, Span};

impl Writer<'_> {
    pub(super) fn attribute(&mut self, attribute: &Attribute) -> Result<Rope> {
        if let Some(message) = unchanged_list(attribute) {
            return Ok(Span::new(message).into());
        }
        let value = attribute
            .value
            .plain()
            .map_err(|error| error.while_doing(format_args!("attribute `{}`", attribute.name)))?;
        let original = attribute.extra.original(MessageKind::Attribute).map(Span::new);
        let mut out = message(MessageKind::Attribute, &attribute.extra);
        out.optional_text(NAME, &attribute.name);
        let was_reference = out.original(REF_ATTR_NAME).is_some_and(|name| !name.payload.bytes.is_empty());
        if let AttributeValue::Reference(name) = value {
            out.text(REF_ATTR_NAME, name);
            if !was_reference {
                out.remove(&ATTRIBUTE_VALUES);
            }
            return Ok(out.finish());
        }
        if was_reference {
            out.remove(&[REF_ATTR_NAME]);
        }
        let previous = original.filter(|_| !was_reference).and_then(value_field);
        match field_for(value, previous) {
            Some(number) => {
                if previous != Some(number) {
                    out.remove(&ATTRIBUTE_VALUES);
                    out.int(
                        TYPE,
                        ATTRIBUTE_VALUES.iter().take_while(|&&field| field != number).count() as i64 + 1,
                    );
                }
                // Writers of proto3 leave out a value that is zero or empty.
                let omitted = previous == Some(number) && out.original(number).is_none();
                if !(omitted && is_zero(value)) {
                    self.set_value(&mut out, number, value)?;
                }
            }
            // What we could not interpret stays, but a value that was taken away goes.
            None if original.is_some_and(has_value) => {
                out.remove(&ATTRIBUTE_VALUES);
                out.remove(&[TYPE]);
            }
            None => {}
        }
        Ok(out.finish())
    }

    fn set_value(&mut self, out: &mut Builder, number: u32, value: &AttributeValue) -> Result<()> {
        let mut tensor = |constant: &Constant| match constant.source::<Sparse>() {
            Some(sparse) if matches!(number, SPARSE_TENSOR | SPARSE_TENSORS) => {
                self.sparse_tensor(sparse, None)
            }
            _ => self.tensor(constant, None),
        };
        let mut originals = out.originals(number).into_iter();
        match value {
            AttributeValue::Float(value) => out.float(number, *value),
            AttributeValue::Int(value) => out.int(number, *value),
            AttributeValue::String(value) => out.slice(number, value),
            AttributeValue::Floats(values) => out.floats(number, values.iter().copied()),
            AttributeValue::Ints(values) => out.ints(number, values.iter().copied()),
            AttributeValue::Strings(values) => {
                return out.list(number, values, |value| Ok(value.clone().into()));
            }
            AttributeValue::Tensor(value) => out.bytes(number, tensor(value)?),
            AttributeValue::Tensors(values) => out.list(number, values, tensor)?,
            AttributeValue::Graph(_) | AttributeValue::Graphs(_) => {
                out.list(number, value.graphs(), |graph| self.graph(graph))?
            }
            AttributeValue::Type(value) => out.bytes(number, r#type(value, originals.next())?),
            AttributeValue::Types(values) => {
                out.list(number, values, |value| r#type(value, originals.next()))?
            }
            _ => bail!(Unsupported, "ONNX cannot express the attribute value {value:?}"),
        }
        Ok(())
    }
}

/// The field for an attribute's value, given the one that it was read from.
fn field_for(value: &AttributeValue, previous: Option<u32>) -> Option<u32> {
    let is_sparse = |constant: &Constant| constant.source::<Sparse>().is_some();
    Some(match value {
        AttributeValue::Float(_) => F,
        AttributeValue::Int(_) => I,
        AttributeValue::String(_) => S,
        AttributeValue::Tensor(tensor) if previous == Some(SPARSE_TENSOR) && is_sparse(tensor) => {
            SPARSE_TENSOR
        }
        AttributeValue::Tensor(_) => T,
        AttributeValue::Graph(_) => G,
        AttributeValue::Type(_) => TP,
        AttributeValue::Floats(_) => FLOATS,
        AttributeValue::Ints(_) => INTS,
        AttributeValue::Strings(_) => STRINGS,
        AttributeValue::Tensors(all) if previous == Some(SPARSE_TENSORS) && all.iter().all(is_sparse) => {
            SPARSE_TENSORS
        }
        AttributeValue::Tensors(_) => TENSORS,
        AttributeValue::Graphs(_) => GRAPHS,
        AttributeValue::Types(_) => TYPE_PROTOS,
        AttributeValue::Undefined => return None,
        // `set_value` refuses it.
        _ => S,
    })
}

/// The message of a long list that is as it was read. Laying each item over its old field would take long.
fn unchanged_list(attribute: &Attribute) -> Option<&Bytes> {
    let message = match &attribute.value {
        AttributeValue::Floats(list) => list.message(&attribute.name),
        AttributeValue::Ints(list) => list.message(&attribute.name),
        AttributeValue::Strings(list) => list.message(&attribute.name),
        _ => None,
    }?;
    let is_own =
        attribute.extra.original(MessageKind::Attribute).is_none_or(|own| own.as_ptr() == message.as_ptr());
    (is_own && attribute.extra.doc().is_empty()).then_some(message)
}

fn is_zero(value: &AttributeValue) -> bool {
    match value {
        AttributeValue::Float(value) => value.to_bits() == 0,
        AttributeValue::Int(value) => *value == 0,
        AttributeValue::String(value) => value.is_empty(),
        _ => false,
    }
}

fn has_value(attribute: Span) -> bool {
    !matches!(Reader::default().attribute_value(attribute), Ok(AttributeValue::Undefined))
}
