//! What a file says that a value and its axes stand for, such as `IMAGE` or `DATA_BATCH`.

use sardonyx_ir::model::{MessageKind, ValueInfo};

use crate::schema::{dimension, shape, tensor_type, type_proto, value_info};
use crate::wire::Span;

fn part(span: Span<'_>, number: u32) -> Option<Span<'_>> {
    span.all(number).last()?.contents().ok()
}

fn text(span: Span<'_>, number: u32) -> String {
    span.all(number).last().and_then(|field| field.text().ok()).unwrap_or_default().into_owned()
}

fn declared_type(value: &ValueInfo) -> Option<Span<'_>> {
    part(Span::new(value.extra.original(MessageKind::ValueInfo)?), value_info::TYPE)
}

/// The denotation of a value that was read from a file; empty if it has none.
pub fn denotation(value: &ValueInfo) -> String {
    declared_type(value).map(|own| text(own, type_proto::DENOTATION)).unwrap_or_default()
}

/// The denotation of each axis that the file declares.
pub fn axis_denotations(value: &ValueInfo) -> Vec<String> {
    let axes = declared_type(value).and_then(|own| part(part(own, type_proto::TENSOR)?, tensor_type::SHAPE));
    let axes = axes.into_iter().flat_map(|own| own.all(shape::DIM));
    axes.map(|axis| text(axis.payload, dimension::DENOTATION)).collect()
}
