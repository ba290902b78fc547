//! Spells out protobuf messages, by the field numbers of `onnx.proto`.

use sardonyx_ir::Result;
use sardonyx_ir::model::Model;
use sardonyx_tensor::DType;

pub fn varint(value: u64) -> Vec<u8> {
    if value < 0x80 { vec![value as u8] } else { [vec![value as u8 | 0x80], varint(value >> 7)].concat() }
}

pub fn int(number: u64, value: i64) -> Vec<u8> {
    [varint(number << 3), varint(value as u64)].concat()
}

pub fn float(number: u64, value: f32) -> Vec<u8> {
    [varint(number << 3 | 5), value.to_le_bytes().into()].concat()
}

pub fn bytes(number: u64, value: impl AsRef<[u8]>) -> Vec<u8> {
    [&varint(number << 3 | 2), &varint(value.as_ref().len() as u64), value.as_ref()].concat()
}

pub fn packed(number: u64, values: &[i64]) -> Vec<u8> {
    bytes(number, values.iter().flat_map(|&value| varint(value as u64)).collect::<Vec<_>>())
}

pub fn nest(number: u64, fields: &[Vec<u8>]) -> Vec<u8> {
    bytes(number, fields.concat())
}

pub fn entry(number: u64, key: &str, value: &str) -> Vec<u8> {
    nest(number, &[bytes(1, key), bytes(2, value)])
}

/// The fields of a tensor called `w`.
pub fn tensor(dtype: DType, dims: &[i64], data: Vec<u8>) -> Vec<u8> {
    [dims.iter().flat_map(|&size| int(1, size)).collect(), int(2, dtype.code()), bytes(8, "w"), data].concat()
}

/// A model whose graph has these fields.
pub fn model(graph: &[Vec<u8>]) -> Vec<u8> {
    [int(1, 10), nest(7, graph), nest(8, &[int(2, 21)])].concat()
}

pub fn parse(file: &[u8]) -> Result<Model> {
    sardonyx_onnx::load_bytes(file.to_vec().into(), None)
}

#[track_caller]
pub fn assert_fails<T>(result: Result<T>, words: &str) {
    let message = result.err().unwrap_or_else(|| panic!("no error about `{words}`")).to_string();
    assert!(message.contains(words), "`{words}` is not in: {message}");
}

/// A model with every kind of message, and with what a careless writer would lose: unknown fields, empty
/// fields, fields out of order, packed lists, and text that is not UTF-8.
pub fn odd_model() -> Vec<u8> {
    let unknown = || [int(99, -1), bytes(1000, "later")].concat();
    let dims = [nest(1, &[int(1, 0)]), nest(1, &[bytes(2, "n"), bytes(3, "BATCH")]), nest(1, &[])];
    let tensor_type = || nest(1, &[int(1, 1), nest(2, &dims), unknown()]);
    let info =
        |number, r#type: Vec<u8>| nest(number, &[bytes(1, "x"), nest(2, &[r#type, bytes(6, "IMAGE")])]);
    let typed = || tensor(DType::I64, &[2], [packed(7, &[-1, 300]), bytes(12, "doc"), unknown()].concat());
    let sparse = || {
        [bytes(1, typed()), bytes(2, tensor(DType::I64, &[2], packed(7, &[0, 2]))), int(3, 3), unknown()]
            .concat()
    };
    let attribute = |code, value: Vec<u8>| nest(5, &[bytes(1, format!("a{code}")), value, int(20, code)]);
    let subgraph = || [nest(1, &[bytes(4, "Relu")]), bytes(5, typed())].concat();
    let node = [
        bytes(4, "Odd"),
        bytes(1, b"\xca\xe4"),
        bytes(2, "y"),
        bytes(1, ""),
        attribute(1, float(2, f32::from_bits(0x7fa0_0001))),
        attribute(2, Vec::new()),
        attribute(3, bytes(4, b"\xff")),
        attribute(4, bytes(5, typed())),
        attribute(5, bytes(6, subgraph())),
        attribute(6, [float(7, -0.0), float(7, 2.0)].concat()),
        attribute(7, [int(3, 0), packed(8, &[1, -2])].concat()),
        attribute(8, [bytes(9, ""), bytes(9, "b")].concat()),
        attribute(9, bytes(10, typed())),
        attribute(10, bytes(11, subgraph())),
        attribute(11, bytes(22, sparse())),
        attribute(12, bytes(23, sparse())),
        attribute(13, bytes(14, tensor_type())),
        attribute(14, [bytes(15, tensor_type()), bytes(15, "")].concat()),
        attribute(77, unknown()),
        nest(5, &[bytes(1, "untyped"), int(3, 5)]),
        bytes(7, ""),
        entry(9, "key", ""),
        nest(10, &[bytes(1, "devices")]),
    ];
    let graph = [
        nest(1, &node),
        bytes(5, typed()),
        bytes(10, b"\xff doc"),
        info(11, tensor_type()),
        info(11, nest(1, &[int(1, 99)])),
        info(11, unknown()),
        info(12, nest(4, &[nest(1, &[nest(9, &[bytes(1, tensor_type())])])])),
        info(13, nest(5, &[int(1, 7), bytes(2, tensor_type())])),
        info(13, nest(7, &[bytes(1, "domain"), bytes(2, "name")])),
        info(13, nest(8, &[int(1, 1), bytes(2, "")])),
        nest(14, &[bytes(1, "x"), entry(2, "SCALE_TENSOR", "s")]),
        bytes(15, sparse()),
    ];
    let reference = nest(5, &[bytes(1, "alpha"), int(20, 1), bytes(21, "beta")]);
    let function =
        [bytes(1, "F"), bytes(4, "a"), bytes(6, "beta"), nest(7, &[reference]), bytes(13, "v2"), unknown()];
    [
        int(1, 99),
        bytes(2, ""),
        int(5, 0),
        nest(7, &graph),
        nest(8, &[bytes(1, ""), int(2, 21), unknown()]),
        entry(14, "licence", "MIT"),
        nest(20, &[bytes(1, subgraph())]),
        nest(25, &function),
        unknown(),
    ]
    .concat()
}
