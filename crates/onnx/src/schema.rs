//! The numbers of the fields of `onnx.proto` that we interpret. All others are carried through unread.

use sardonyx_ir::model::MessageKind;

macro_rules! messages {
    ($($message:ident { $($field:ident = $number:literal),* $(,)? })*) => {
        $(pub mod $message { $(pub const $field: u32 = $number;)* })*
    };
}

messages! {
    model {
        IR_VERSION = 1, PRODUCER_NAME = 2, PRODUCER_VERSION = 3, DOMAIN = 4, MODEL_VERSION = 5,
        DOC_STRING = 6, GRAPH = 7, OPSET_IMPORT = 8, METADATA_PROPS = 14, FUNCTIONS = 25,
    }
    opset { DOMAIN = 1, VERSION = 2 }
    entry { KEY = 1, VALUE = 2 }
    function {
        NAME = 1, INPUT = 4, OUTPUT = 5, ATTRIBUTE = 6, NODE = 7, DOC_STRING = 8, OPSET_IMPORT = 9,
        DOMAIN = 10, ATTRIBUTE_PROTO = 11, VALUE_INFO = 12, OVERLOAD = 13, METADATA_PROPS = 14,
    }
    graph {
        NODE = 1, NAME = 2, INITIALIZER = 5, DOC_STRING = 10, INPUT = 11, OUTPUT = 12, VALUE_INFO = 13,
        SPARSE_INITIALIZER = 15, METADATA_PROPS = 16,
    }
    node {
        INPUT = 1, OUTPUT = 2, NAME = 3, OP_TYPE = 4, ATTRIBUTE = 5, DOC_STRING = 6, DOMAIN = 7, OVERLOAD = 8,
        METADATA_PROPS = 9,
    }
    attribute {
        NAME = 1, F = 2, I = 3, S = 4, T = 5, G = 6, FLOATS = 7, INTS = 8, STRINGS = 9, TENSORS = 10, GRAPHS = 11,
        DOC_STRING = 13, TP = 14, TYPE_PROTOS = 15, TYPE = 20, REF_ATTR_NAME = 21, SPARSE_TENSOR = 22,
        SPARSE_TENSORS = 23,
    }
    value_info { NAME = 1, TYPE = 2, DOC_STRING = 3, METADATA_PROPS = 4 }
    tensor {
        DIMS = 1, DATA_TYPE = 2, SEGMENT = 3, FLOAT_DATA = 4, INT32_DATA = 5, STRING_DATA = 6,
        INT64_DATA = 7, NAME = 8, RAW_DATA = 9, DOUBLE_DATA = 10, UINT64_DATA = 11, DOC_STRING = 12,
        EXTERNAL_DATA = 13, DATA_LOCATION = 14, METADATA_PROPS = 16,
    }
    sparse_tensor { VALUES = 1, INDICES = 2, DIMS = 3 }
    type_proto { TENSOR = 1, SEQUENCE = 4, MAP = 5, DENOTATION = 6, OPAQUE = 7, SPARSE_TENSOR = 8, OPTIONAL = 9 }
    tensor_type { ELEM_TYPE = 1, SHAPE = 2 }
    container_type { ELEM_TYPE = 1 }
    map_type { KEY_TYPE = 1, VALUE_TYPE = 2 }
    opaque_type { DOMAIN = 1, NAME = 2 }
    shape { DIM = 1 }
    dimension { DIM_VALUE = 1, DIM_PARAM = 2, DENOTATION = 3 }
}

/// The `data_location` of a tensor whose bytes are in another file.
pub const EXTERNAL: i64 = 1;

/// The field that holds an attribute's value, for each `AttributeType` from 1 on.
pub const ATTRIBUTE_VALUES: [u32; 14] = {
    use attribute::*;
    [F, I, S, T, G, FLOATS, INTS, STRINGS, TENSORS, GRAPHS, SPARSE_TENSOR, SPARSE_TENSORS, TP, TYPE_PROTOS]
};

/// A message's `doc_string` and `metadata_props` fields, where it has them.
pub fn notes(kind: MessageKind) -> (Option<u32>, Option<u32>) {
    let (doc, metadata) = match kind {
        MessageKind::Opset => return (None, None),
        MessageKind::Attribute => return (Some(attribute::DOC_STRING), None),
        MessageKind::Model => (model::DOC_STRING, model::METADATA_PROPS),
        MessageKind::Function => (function::DOC_STRING, function::METADATA_PROPS),
        MessageKind::Graph => (graph::DOC_STRING, graph::METADATA_PROPS),
        MessageKind::Node => (node::DOC_STRING, node::METADATA_PROPS),
        MessageKind::ValueInfo => (value_info::DOC_STRING, value_info::METADATA_PROPS),
        MessageKind::Tensor | MessageKind::SparseValues => (tensor::DOC_STRING, tensor::METADATA_PROPS),
    };
    (Some(doc), Some(metadata))
}
