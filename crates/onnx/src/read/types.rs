//! Declared types. One of a kind that we do not know reads as no type.

use sardonyx_ir::Result;
use sardonyx_ir::model::{DeclaredDim, MessageKind, TensorType, Type, ValueInfo};
use sardonyx_tensor::DType;

use super::{Reader, message, push};
use crate::schema::{
    container_type, dimension, map_type, opaque_type, shape, tensor_type, type_proto, value_info,
};
use crate::wire::{Field, Span};

/// The occurrence of a field that counts: the last.
fn last(span: Span, number: u32) -> Result<Option<Field>> {
    span.fields()
        .try_fold(None, |last, field| Ok(Some(field?).filter(|field| field.number == number).or(last)))
}

fn dtype(span: Span, number: u32) -> Result<Option<DType>> {
    Ok(last(span, number)?.map(Field::int).transpose()?.and_then(DType::from_code))
}

impl Reader {
    pub(super) fn value_info(&mut self, span: Span) -> Result<ValueInfo> {
        let mut info = ValueInfo::default();
        info.extra = message(MessageKind::ValueInfo, span, &mut |field| {
            match field.number {
                value_info::NAME => info.name = self.name(field)?,
                value_info::TYPE => info.r#type = self.r#type(field.contents()?)?,
                _ => {}
            }
            Ok(())
        })?;
        Ok(info)
    }

    pub fn r#type(&mut self, span: Span) -> Result<Option<Type>> {
        let mut found = None;
        for field in span.fields() {
            let field = field?;
            found = Some(match field.number {
                type_proto::TENSOR => Type::Tensor(self.tensor_type(field.contents()?)?),
                type_proto::SPARSE_TENSOR => Type::SparseTensor(self.tensor_type(field.contents()?)?),
                type_proto::SEQUENCE => Type::Sequence(self.inner_type(field, container_type::ELEM_TYPE)?),
                type_proto::OPTIONAL => Type::Optional(self.inner_type(field, container_type::ELEM_TYPE)?),
                type_proto::MAP => Type::Map(
                    dtype(field.contents()?, map_type::KEY_TYPE)?,
                    self.inner_type(field, map_type::VALUE_TYPE)?,
                ),
                type_proto::OPAQUE => {
                    let mut name = |number| {
                        last(field.contents()?, number)?
                            .map_or(Ok(Default::default()), |part| self.name(part))
                    };
                    Type::Opaque { domain: name(opaque_type::DOMAIN)?, name: name(opaque_type::NAME)? }
                }
                _ => continue,
            });
        }
        Ok(found)
    }

    fn inner_type(&mut self, container: Field, number: u32) -> Result<Option<Box<Type>>> {
        let Some(inner) = last(container.contents()?, number)? else { return Ok(None) };
        Ok(self.nested(|reader| reader.r#type(inner.contents()?))?.map(Box::new))
    }

    fn tensor_type(&mut self, span: Span) -> Result<TensorType> {
        let shape = last(span, tensor_type::SHAPE)?.map(|shape| self.shape(shape.contents()?)).transpose()?;
        Ok(TensorType { dtype: dtype(span, tensor_type::ELEM_TYPE)?, shape })
    }

    fn shape(&mut self, span: Span) -> Result<Vec<DeclaredDim>> {
        let mut dims = Vec::new();
        for field in span.fields() {
            let field = field?;
            if field.number == shape::DIM {
                push(&mut dims, self.dim(field.contents()?)?)?;
            }
        }
        Ok(dims)
    }

    fn dim(&mut self, span: Span) -> Result<DeclaredDim> {
        span.fields().try_fold(DeclaredDim::Unknown, |dim, field| {
            let field = field?;
            Ok(match field.number {
                dimension::DIM_VALUE => DeclaredDim::Size(field.int()?),
                dimension::DIM_PARAM => DeclaredDim::Named(self.name(field)?),
                _ => dim,
            })
        })
    }
}
