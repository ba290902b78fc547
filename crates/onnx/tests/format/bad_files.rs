use proptest::prelude::*;
use proptest::sample::Index;
use sardonyx_onnx::{MAX_NESTING, load, to_bytes};
use sardonyx_tensor::DType;

use crate::proto::*;

#[test]
fn other_files_are_named() {
    let tar = [&b"model.onnx"[..], &[0; 247], b"ustar"].concat();
    let message = [bytes(1, "a node with a rather long name in it"), bytes(2, "Const")].concat();
    let cases: &[(&[u8], &str)] = &[
        (b"", "is empty"),
        (&[0; 2000], "zeros"),
        (b"\n\n<!DOCTYPE html>\n<html>", "HTML web page"),
        (b"<?xml version=\"1.0\"?><Error/>", "XML"),
        (b"{\"error\": \"no\"}", "JSON"),
        (b"Entry not found", "plain text"),
        (b"ir_version: 8\ngraph {", "printed as text"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0", "Git LFS"),
        (b"PK\x03\x04\0\0archive/data.pkl", "PyTorch"),
        (b"PK\x03\x04\0\0model.onnx", "zip archive"),
        (b"\x1f\x8b\x08\0", "gzip"),
        (&tar, "tar archive"),
        (b"\x80\x02\x8a\x0a", "pickle"),
        (b"\x1c\0\0\0TFL3", "TensorFlow Lite"),
        (b"\x40\0\0\0\0\0\0\0{\"w\":", "safetensors"),
        (&bytes(1, &message), "TensorFlow"),
        (&[int(1, 1), bytes(2, &message)].concat(), "SavedModel"),
        (&tensor(DType::U8, &[1], bytes(9, [1])), "a single tensor"),
    ];
    cases.iter().for_each(|(file, words)| assert_fails(parse(file), words));
}

#[test]
fn paths_that_are_not_models_are_named() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("m.onnx");
    assert_fails(load(folder.path()), "a folder");
    assert_fails(load(&path), "m.onnx: no such file");
    std::fs::write(&path, "").unwrap();
    assert_fails(load(&path), "m.onnx: not an ONNX model: the file is empty");
}

#[test]
fn a_file_cut_anywhere_in_its_graph_is_truncated() {
    let file =
        [int(1, 8), bytes(2, "an exporter with a long name and version"), bytes(7, bytes(2, [b'g'; 200]))]
            .concat();
    (1..file.len()).for_each(|length| assert_fails(parse(&file[..length]), "truncated"));
}

#[test]
fn damage_is_located() {
    assert_fails(parse(&model(&[vec![0x0a, 0x7f]])), "runs past the end of its message at byte 4");
    assert_fails(parse(&model(&[int(1, 1)])), "field 1 has the wrong encoding at byte 4");
    assert_fails(parse(&model(&[vec![0xff; 11]])), "too long");
    assert_fails(parse(&[model(&[]), model(&[])].concat()), "the graph is given twice");
}

#[test]
fn nesting_is_limited() {
    let graphs = |depth: usize| {
        model(&[(1..depth).fold(Vec::new(), |graph, _| nest(1, &[nest(5, &[bytes(6, graph)])]))])
    };
    let types = |depth: usize| {
        model(&[nest(11, &[bytes(2, (1..depth).fold(Vec::new(), |inner, _| nest(4, &[bytes(1, inner)])))])])
    };
    for file in [&graphs as &dyn Fn(usize) -> Vec<u8>, &types] {
        assert_eq!(to_bytes(&parse(&file(MAX_NESTING)).unwrap()).unwrap(), file(MAX_NESTING));
        assert_fails(parse(&file(MAX_NESTING + 1)), "the limit of 64");
        assert_fails(parse(&file(10_000)), "the limit of 64");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_mutated_file_is_refused_or_saved_consistently(edits in prop::collection::vec(any::<(Index, u8)>(), 1..4)) {
        let mut file = odd_model();
        edits.into_iter().for_each(|(at, byte)| *at.get_mut(&mut file) = byte);
        if let Ok(model) = parse(&file) {
            model.graph.initializers.iter().for_each(|initializer| drop(initializer.value.load()));
            let saved = to_bytes(&model).unwrap();
            prop_assert_eq!(to_bytes(&parse(&saved).unwrap()).unwrap(), saved);
        }
    }
}
