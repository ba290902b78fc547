//! An `.ort` model, turned into ONNX's encoding. The ordinary reader then reads that, so a model behaves the same,
//! and meets the same limits, in either form.

use std::collections::HashMap;

use sardonyx_ir::{Result, ensure, error};
use sardonyx_tensor::{Bytes, claim_table};

use super::flat::{Flat, Table};
use crate::MAX_NESTING;
use crate::schema::{self as onnx, ATTRIBUTE_VALUES};
use crate::wire::{Builder, Rope, Span};

/// The newest version of the format that is known.
const LATEST_VERSION: u32 = 6;

macro_rules! tables {
    ($($table:ident { $($field:ident = $position:literal),* $(,)? })*) => {
        $(mod $table { $(pub const $field: usize = $position;)* })*
    };
}

// The positions of the fields of `ort.fbs` that have a meaning in ONNX.
tables! {
    session { VERSION = 0, MODEL = 1 }
    model {
        IR_VERSION = 0, OPSET_IMPORT = 1, PRODUCER_NAME = 2, PRODUCER_VERSION = 3, DOMAIN = 4, MODEL_VERSION = 5,
        DOC_STRING = 6, GRAPH = 7, GRAPH_DOC_STRING = 8, METADATA_PROPS = 9,
    }
    opset { DOMAIN = 0, VERSION = 1 }
    entry { KEY = 0, VALUE = 1 }
    graph { INITIALIZERS = 0, NODE_ARGS = 1, NODES = 2, INPUTS = 5, OUTPUTS = 6, SPARSE_INITIALIZERS = 7 }
    node { NAME = 0, DOMAIN = 2, OP_TYPE = 5, INPUTS = 8, OUTPUTS = 9, ATTRIBUTES = 10 }
    attribute { NAME = 0, TYPE = 2, F = 3, I = 4, S = 5, T = 6, G = 7, FLOATS = 8, INTS = 9, STRINGS = 10, TENSORS = 11 }
    tensor { NAME = 0, DIMS = 2, DATA_TYPE = 3, RAW_DATA = 4, STRING_DATA = 5 }
    sparse_tensor { VALUES = 0, INDICES = 1, DIMS = 2 }
    value_info { NAME = 0, TYPE = 2 }
    type_info { KIND = 1, VALUE = 2 }
    tensor_type { ELEM_TYPE = 0, SHAPE = 1 }
    sequence_type { ELEM_TYPE = 0 }
    map_type { KEY_TYPE = 0, VALUE_TYPE = 1 }
    shape { DIM = 0 }
    dimension { VALUE = 0, DENOTATION = 1 }
    dimension_value { KIND = 0, DIM_VALUE = 1, DIM_PARAM = 2 }
}

/// The model in ONNX's encoding, if `file` is an `.ort` model.
pub fn encode(file: &Bytes) -> Result<Option<Bytes>> {
    let Some(flat) = Flat::new(file, b"ORTM") else { return Ok(None) };
    let version = String::from_utf8_lossy(flat.root()?.bytes(session::VERSION)?);
    if version.parse::<u32>().is_ok_and(|version| version > LATEST_VERSION) {
        let error = error!(Unsupported, "the file has version {version} of the ORT format, which is too new");
        return Err(error.with_note("load the .onnx file that it was converted from"));
    }
    let table =
        flat.root()?.table(session::MODEL)?.ok_or_else(|| error!(Format, "the ORT file holds no model"))?;
    Ok(Some(encode_model(table)?.to_vec()?.into()))
}

fn message(fill: impl FnOnce(&mut Builder<'_>) -> Result<()>) -> Result<Rope> {
    let mut out = Builder::new(None);
    fill(&mut out)?;
    Ok(out.finish())
}

/// Copies each string from its position in `table` to its field of `out`.
fn copy_strings(out: &mut Builder<'_>, table: Table<'_>, fields: &[(usize, u32)]) -> Result<()> {
    fields.iter().try_for_each(|&(from, to)| table.bytes(from).map(|text| out.slice(to, text)))
}

fn deeper(depth: usize) -> Result<usize> {
    ensure!(depth < MAX_NESTING, Limit, "graphs and types are nested more than {MAX_NESTING} deep");
    Ok(depth + 1)
}

fn encode_model(table: Table<'_>) -> Result<Rope> {
    use onnx::model::*;
    message(|out| {
        out.int(IR_VERSION, table.int(model::IR_VERSION, 8)?);
        out.int(MODEL_VERSION, table.int(model::MODEL_VERSION, 8)?);
        let producer = [(model::PRODUCER_NAME, PRODUCER_NAME), (model::PRODUCER_VERSION, PRODUCER_VERSION)];
        copy_strings(out, table, &producer)?;
        copy_strings(out, table, &[(model::DOMAIN, DOMAIN), (model::DOC_STRING, DOC_STRING)])?;
        out.list(OPSET_IMPORT, table.tables(model::OPSET_IMPORT)?, |own| {
            message(|out| {
                out.int(onnx::opset::VERSION, own.int(opset::VERSION, 8)?);
                copy_strings(out, own, &[(opset::DOMAIN, onnx::opset::DOMAIN)])
            })
        })?;
        out.list(METADATA_PROPS, table.tables(model::METADATA_PROPS)?, |own| {
            message(|out| {
                copy_strings(out, own, &[(entry::KEY, onnx::entry::KEY), (entry::VALUE, onnx::entry::VALUE)])
            })
        })?;
        let doc = table.bytes(model::GRAPH_DOC_STRING)?;
        out.list(GRAPH, table.table(model::GRAPH)?, |own| encode_graph(own, doc, 0))
    })
}

fn encode_graph(table: Table<'_>, doc: &[u8], depth: usize) -> Result<Rope> {
    use onnx::graph::*;
    let (values, mut types) = (table.tables(graph::NODE_ARGS)?, HashMap::new());
    claim_table::<(&[u8], Table<'_>)>(values.len());
    for value in values {
        types.insert(value.bytes(value_info::NAME)?, value.table(value_info::TYPE)?);
    }
    let declaration = |name: &[u8]| {
        message(|out| {
            out.slice(onnx::value_info::NAME, name);
            out.list(onnx::value_info::TYPE, types.get(name).copied().flatten(), |own| {
                encode_type(own, depth)
            })
        })
    };
    message(|out| {
        // The format keeps no name, and ONNX requires one.
        out.text(NAME, "graph");
        out.slice(DOC_STRING, doc);
        out.list(NODE, table.tables(graph::NODES)?, |own| encode_node(own, depth))?;
        out.list(INITIALIZER, table.tables(graph::INITIALIZERS)?, encode_tensor)?;
        out.list(SPARSE_INITIALIZER, table.tables(graph::SPARSE_INITIALIZERS)?, encode_sparse_tensor)?;
        out.list(INPUT, table.strings(graph::INPUTS)?, declaration)?;
        out.list(OUTPUT, table.strings(graph::OUTPUTS)?, declaration)
    })
}

fn encode_node(table: Table<'_>, depth: usize) -> Result<Rope> {
    use onnx::node::*;
    message(|out| {
        copy_strings(out, table, &[(node::NAME, NAME), (node::DOMAIN, DOMAIN), (node::OP_TYPE, OP_TYPE)])?;
        table.strings(node::INPUTS)?.into_iter().for_each(|name| out.slice(INPUT, name));
        table.strings(node::OUTPUTS)?.into_iter().for_each(|name| out.slice(OUTPUT, name));
        out.list(ATTRIBUTE, table.tables(node::ATTRIBUTES)?, |own| encode_attribute(own, depth))
    })
}

fn encode_attribute(table: Table<'_>, depth: usize) -> Result<Rope> {
    use onnx::attribute::*;
    message(|out| {
        let kind = table.int(attribute::TYPE, 4)?;
        out.int(TYPE, kind);
        match ATTRIBUTE_VALUES.get((kind as usize).wrapping_sub(1)).copied() {
            Some(F) => out.float(F, f32::from_bits(table.int(attribute::F, 4)? as u32)),
            Some(I) => out.int(I, table.int(attribute::I, 8)?),
            Some(S) => out.slice(S, table.bytes(attribute::S)?),
            Some(T) => out.list(T, table.table(attribute::T)?, encode_tensor)?,
            Some(G) => {
                out.list(G, table.table(attribute::G)?, |own| encode_graph(own, b"", deeper(depth)?))?
            }
            Some(FLOATS) => out.floats(FLOATS, table.numbers(attribute::FLOATS)?.map(f32::from_le_bytes)),
            Some(INTS) => out.ints(INTS, table.numbers(attribute::INTS)?.map(i64::from_le_bytes)),
            Some(STRINGS) => {
                table.strings(attribute::STRINGS)?.into_iter().for_each(|own| out.slice(STRINGS, own))
            }
            Some(TENSORS) => out.list(TENSORS, table.tables(attribute::TENSORS)?, encode_tensor)?,
            _ => return Err(error!(Unsupported, "the ORT file has an attribute of the unknown kind {kind}")),
        }
        copy_strings(out, table, &[(attribute::NAME, NAME)])
    })
}

fn encode_tensor(table: Table<'_>) -> Result<Rope> {
    use onnx::tensor::*;
    message(|out| {
        out.ints(DIMS, table.numbers(tensor::DIMS)?.map(i64::from_le_bytes));
        out.int(DATA_TYPE, table.int(tensor::DATA_TYPE, 4)?);
        table.strings(tensor::STRING_DATA)?.into_iter().for_each(|own| out.slice(STRING_DATA, own));
        let (data, mut raw) = (table.shared(tensor::RAW_DATA)?, Rope::default());
        if !data.is_empty() {
            raw.push_span(Span::new(&data));
            out.bytes(RAW_DATA, raw);
        }
        copy_strings(out, table, &[(tensor::NAME, NAME)])
    })
}

fn encode_sparse_tensor(table: Table<'_>) -> Result<Rope> {
    use onnx::sparse_tensor::*;
    message(|out| {
        out.ints(DIMS, table.numbers(sparse_tensor::DIMS)?.map(i64::from_le_bytes));
        out.list(VALUES, table.table(sparse_tensor::VALUES)?, encode_tensor)?;
        out.list(INDICES, table.table(sparse_tensor::INDICES)?, encode_tensor)
    })
}

fn encode_type(table: Table<'_>, depth: usize) -> Result<Rope> {
    use onnx::type_proto::{MAP, SEQUENCE, TENSOR};
    let (value, inner) = (table.table(type_info::VALUE)?, |own| encode_type(own, deeper(depth)?));
    message(|out| match table.int(type_info::KIND, 1)? {
        1 => out.list(TENSOR, value, |own| {
            message(|out| {
                out.int(onnx::tensor_type::ELEM_TYPE, own.int(tensor_type::ELEM_TYPE, 4)?);
                out.list(onnx::tensor_type::SHAPE, own.table(tensor_type::SHAPE)?, |axes| {
                    message(|out| out.list(onnx::shape::DIM, axes.tables(shape::DIM)?, encode_dimension))
                })
            })
        }),
        2 => out.list(SEQUENCE, value, |own| {
            message(|out| {
                out.list(onnx::container_type::ELEM_TYPE, own.table(sequence_type::ELEM_TYPE)?, inner)
            })
        }),
        3 => out.list(MAP, value, |own| {
            message(|out| {
                out.int(onnx::map_type::KEY_TYPE, own.int(map_type::KEY_TYPE, 4)?);
                out.list(onnx::map_type::VALUE_TYPE, own.table(map_type::VALUE_TYPE)?, inner)
            })
        }),
        _ => Ok(()),
    })
}

fn encode_dimension(table: Table<'_>) -> Result<Rope> {
    use onnx::dimension::*;
    message(|out| {
        if let Some(value) = table.table(dimension::VALUE)? {
            match value.int(dimension_value::KIND, 1)? {
                1 => out.int(DIM_VALUE, value.int(dimension_value::DIM_VALUE, 8)?),
                2 => out.slice(DIM_PARAM, value.bytes(dimension_value::DIM_PARAM)?),
                _ => {}
            }
        }
        copy_strings(out, table, &[(dimension::DENOTATION, DENOTATION)])
    })
}
