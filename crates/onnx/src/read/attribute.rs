//! Attributes.

use std::sync::Arc;

use sardonyx_ir::model::{Attribute, AttributeValue, MessageKind};
use sardonyx_ir::{Name, Result, ensure};

use super::{Reader, copy_bytes, message, push};
use crate::schema::{ATTRIBUTE_VALUES, attribute::*};
use crate::wire::{Field, Span};

/// The field that holds an attribute's value: the one that its type names or, in the oldest files, which
/// give no type, the one that is there.
pub fn value_field(attribute: Span) -> Option<u32> {
    field_of_type(attribute, attribute.all(TYPE).last().and_then(|field| field.int().ok()))
}

pub(super) fn field_of_type(attribute: Span, code: Option<i64>) -> Option<u32> {
    match code {
        None | Some(0) => attribute
            .fields()
            .flatten()
            .map(|field| field.number)
            .find(|number| ATTRIBUTE_VALUES.contains(number)),
        Some(code) => ATTRIBUTE_VALUES.get(usize::try_from(code).ok()? - 1).copied(),
    }
}

impl Reader {
    pub fn attribute(&mut self, span: Span) -> Result<Attribute> {
        if let Some(attribute) = self.long_list(span)? {
            return Ok(attribute);
        }
        let (mut name, mut reference, mut code) = (Name::default(), None, None);
        let extra = message(MessageKind::Attribute, span, &mut |field| {
            match field.number {
                NAME => name = self.name(field)?,
                REF_ATTR_NAME => reference = Some(self.name(field)?).filter(|name| !name.is_empty()),
                TYPE => code = Some(field.int()?),
                _ => {}
            }
            Ok(())
        })?;
        let value = match reference {
            Some(reference) => AttributeValue::Reference(reference),
            None => self.value_in(span, field_of_type(span, code))?,
        };
        let mut attribute = Attribute::new(name, value);
        attribute.extra = extra;
        Ok(attribute)
    }

    /// The value of a well-formed attribute that is not a reference.
    pub fn attribute_value(&mut self, span: Span) -> Result<AttributeValue> {
        self.value_in(span, value_field(span))
    }

    fn value_in(&mut self, span: Span, field: Option<u32>) -> Result<AttributeValue> {
        let Some(number) = field else { return Ok(AttributeValue::Undefined) };
        let mut fields = span.all(number);
        let value = match number {
            F => AttributeValue::Float(fields.last().map_or(Ok(0.0), Field::float)?),
            I => AttributeValue::Int(fields.last().map_or(Ok(0), Field::int)?),
            S => AttributeValue::String(copy_bytes(
                list(fields, |span| Ok(span.bytes))?.pop().unwrap_or_default(),
            )),
            STRINGS => AttributeValue::Strings(list(fields, |span| Ok(copy_bytes(span.bytes)))?.into()),
            FLOATS => {
                let mut values = Vec::new();
                fields
                    .try_for_each(|field| field.floats()?.try_for_each(|value| push(&mut values, value)))?;
                AttributeValue::Floats(values.into())
            }
            INTS => {
                let mut values = Vec::new();
                fields.try_for_each(|field| field.ints(|value| push(&mut values, value)))?;
                AttributeValue::Ints(values.into())
            }
            T | TENSORS | SPARSE_TENSOR | SPARSE_TENSORS => {
                let read = if matches!(number, T | TENSORS) { Self::tensor } else { Self::sparse_tensor };
                let tensors = list(fields, |span| Ok(read(self, span)?.value))?;
                match number {
                    T | SPARSE_TENSOR => single(tensors, AttributeValue::Tensor)?,
                    _ => AttributeValue::Tensors(tensors),
                }
            }
            G | GRAPHS => {
                let graphs = list(fields, |span| self.graph(span).map(Arc::new))?;
                if number == G {
                    single(graphs, AttributeValue::Graph)?
                } else {
                    AttributeValue::Graphs(graphs)
                }
            }
            _ => match list(fields, |span| self.r#type(span))?.into_iter().collect() {
                Some(types) if number == TP => single(types, AttributeValue::Type)?,
                Some(types) => AttributeValue::Types(types),
                None => AttributeValue::Undefined,
            },
        };
        Ok(value)
    }
}

fn list<'a, T>(
    fields: impl Iterator<Item = Field<'a>>,
    mut read: impl FnMut(Span<'a>) -> Result<T>,
) -> Result<Vec<T>> {
    let mut items = Vec::new();
    for field in fields {
        push(&mut items, read(field.contents()?)?)?;
    }
    Ok(items)
}

fn single<T>(mut items: Vec<T>, variant: fn(T) -> AttributeValue) -> Result<AttributeValue> {
    ensure!(items.len() < 2, Format, "the file is damaged: an attribute's value is given twice");
    Ok(items.pop().map_or(AttributeValue::Undefined, variant))
}
