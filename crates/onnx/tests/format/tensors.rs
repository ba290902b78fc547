use sardonyx_onnx::{load_bytes, read_tensor, write_tensor};
use sardonyx_tensor::{Bytes, DType, DType::*, Tensor};

use crate::proto::*;

#[test]
fn every_encoding_decodes() {
    let cases: &[(DType, i64, Vec<u8>, &[u8])] = &[
        (F32, 2, [float(4, 1.0), float(4, 2.0)].concat(), &[0, 0, 0x80, 0x3f, 0, 0, 0, 0x40]),
        (C64, 1, bytes(4, [1, 2, 3, 4, 5, 6, 7, 8]), &[1, 2, 3, 4, 5, 6, 7, 8]),
        (F64, 1, bytes(10, 1.5f64.to_le_bytes()), &1.5f64.to_le_bytes()),
        (I64, 1, [int(7, -2), bytes(9, "")].concat(), &(-2i64).to_le_bytes()),
        (U32, 1, packed(11, &[0xffff_fffe]), &[0xfe, 0xff, 0xff, 0xff]),
        (I8, 3, [packed(5, &[-1, 2]), int(5, 3)].concat(), &[0xff, 2, 3]),
        (F16, 1, packed(5, &[0x3c00]), &[0, 0x3c]),
        (Bool, 3, packed(5, &[0, 1, 256]), &[0, 1, 1]),
        (Bool, 2, bytes(9, [0, 255]), &[0, 1]),
        (I4, 3, bytes(9, [0xf1, 0x08]), &[1, 15, 8]),
        (U4, 3, packed(5, &[0xf1, 0x08]), &[1, 15, 8]),
        (U2, 5, bytes(9, [0b1110_0100, 0b10]), &[0, 1, 2, 3, 2]),
        (F6E2M3, 5, bytes(9, [0b1000_0001, 0b0011_0000, 0b1111_1100, 0b10_1010]), &[1, 2, 3, 63, 42]),
        (F6E3M2, 2, packed(5, &[63, 1]), &[63, 1]),
        (F32, 0, Vec::new(), &[]),
    ];
    for (dtype, count, data, expected) in cases {
        let (name, found) = read_tensor(tensor(*dtype, &[*count], data.clone())).unwrap();
        assert_eq!((name.as_str(), found.dtype(), found.as_bytes()), ("w", *dtype, *expected));
    }
}

#[test]
fn every_type_survives_writing() {
    let mut tensors = vec![Tensor::vector(vec!["größe".to_owned(), "".to_owned()])];
    for &dtype in DType::ALL.iter().filter(|&&dtype| dtype != String) {
        let mask = if dtype == Bool { 1 } else { 0xff >> 8usize.saturating_sub(dtype.bits()) };
        for count in 0..20 {
            let elements: Vec<u8> = (0..count * dtype.size()).map(|i| (i * 37 + 11) as u8 & mask).collect();
            tensors.push(Tensor::from_bytes(dtype, &[1, count], elements.into()).unwrap());
        }
    }
    for tensor in tensors {
        assert_eq!(read_tensor(write_tensor("t", &tensor).unwrap()).unwrap(), ("t".to_owned(), tensor));
    }
}

#[test]
fn aligned_weights_are_used_in_place_and_others_are_copied() {
    let mut in_place = 0;
    for padding in 0..4 {
        let weight = tensor(F32, &[1], bytes(9, 2.5f32.to_le_bytes()));
        let file = model(&[bytes(2, "_".repeat(padding)), bytes(5, weight)]);
        let file = Bytes::from(sardonyx_tensor::Buffer::copy_of(&file).unwrap());
        let weight = load_bytes(file.clone(), None).unwrap().graph.initializers[0].value.load().unwrap();
        assert_eq!(weight.as_slice::<f32>().unwrap(), [2.5]);
        in_place += usize::from(file.as_ptr_range().contains(&weight.as_bytes().as_ptr()));
    }
    assert_eq!(in_place, 1);
}

#[test]
fn sizes_are_checked_against_the_bytes_present() {
    for (dtype, dims, data, words) in [
        (F32, &[2][..], bytes(9, [0; 7]), "tensor `w`: float32[2] needs 8 bytes, but it has 7"),
        (F32, &[1 << 50], float(4, 1.0), "it has fewer"),
        (I32, &[1 << 50], packed(5, &[1]), "it has fewer"),
        (String, &[1 << 50], bytes(6, ""), "it has fewer"),
        (I32, &[2], packed(5, &[300]), "it has fewer"),
        (I32, &[1], packed(5, &[1, 2]), "it has more"),
        (I32, &[1], bytes(5, [0x80]), "ends within a number"),
        (F32, &[1], bytes(4, [0; 5]), "ends within a number"),
        (F32, &[-1], Vec::new(), "an axis has size -1"),
        (F32, &[0, 1 << 40, 1 << 40], Vec::new(), "too large"),
        (F32, &[], int(2, 99), "element type 99"),
        (F6E2M3, &[1], packed(5, &[64]), "more than 6 bits"),
        (String, &[1], bytes(6, [0xff]), "not UTF-8"),
    ] {
        assert_fails(read_tensor(tensor(dtype, dims, data)), words);
    }
}

#[test]
fn sparse_tensors_load_as_dense_ones() {
    let load = |dims: &[i64], index_dims: &[i64], indices: &[i64]| {
        let values = bytes(1, tensor(U8, &[2], bytes(9, [7, 9])));
        let indices = bytes(2, tensor(I64, index_dims, packed(7, indices)));
        parse(&model(&[nest(15, &[values, indices, packed(3, dims)])]))?.graph.initializers[0].value.load()
    };
    let dense = Tensor::new(&[2, 3], vec![0u8, 7, 0, 0, 0, 9]).unwrap();
    assert_eq!(load(&[2, 3], &[2], &[1, 5]).unwrap(), dense);
    assert_eq!(load(&[2, 3], &[2, 2], &[0, 1, 1, 2]).unwrap(), dense);
    assert_fails(load(&[2, 3], &[2, 2], &[0, 3, 1, 2]), "index 3 is outside 0..3");
    assert_fails(load(&[2, 3], &[2], &[-1, 5]), "index -1 is outside 0..6");
    assert_fails(load(&[2, 3], &[3], &[1, 2, 3]), "the indices have shape [3]");
    assert_fails(load(&[1 << 58], &[2], &[1, 5]), "out of memory");
}
