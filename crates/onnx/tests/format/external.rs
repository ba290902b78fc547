use std::fs;
use std::path::{Path, PathBuf};

use sardonyx_ir::model::{AttributeValue, Initializer, Model, Node};
use sardonyx_ir::{Constant, Result, Source, bail};
use sardonyx_onnx::{
    ExternalData, LoadOptions, SaveOptions, external_files, load, save, to_bytes_inline, verify_external_data,
};
use sardonyx_tensor::{DType, Tensor};
use tempfile::tempdir;

use crate::proto::*;

/// A model whose only weight is three bytes at offset 2 of `location`.
fn referring_to(location: &str) -> Vec<u8> {
    let data = [entry(13, "location", location), entry(13, "offset", "2"), int(14, 1)];
    model(&[bytes(5, tensor(DType::U8, &[3], data.concat()))])
}

fn put(folder: &Path, location: &str, contents: impl AsRef<[u8]>) -> PathBuf {
    let path = folder.join(location);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, contents).unwrap();
    path
}

fn weights(model: &Model) -> Vec<Vec<u8>> {
    model.graph.initializers.iter().map(|weight| weight.value.load().unwrap().as_bytes().to_vec()).collect()
}

fn listing(folder: &Path) -> Vec<String> {
    let mut names: Vec<_> =
        fs::read_dir(folder).unwrap().map(|file| file.unwrap().file_name().display().to_string()).collect();
    names.sort();
    names
}

fn with(external_data: ExternalData) -> SaveOptions {
    SaveOptions::default().external_data(external_data)
}

fn sample() -> Model {
    let filled = |value: u8, length| Tensor::vector(vec![value; length]);
    let mut model = Model::default();
    for (name, value, length) in [("../W", 1, 1025), ("../w", 2, 1 << 20), ("small", 3, 5)] {
        model.graph.initializers.push(Initializer::new(name, filled(value, length)));
    }
    model.graph.nodes.push(Node::new("Constant", [""; 0], ["c"]).with("value", filled(4, 2000)));
    model
}

#[test]
fn external_files_are_opened_only_when_needed() {
    let folder = tempdir().unwrap();
    let path = put(folder.path(), "m.onnx", referring_to("sub\\w.bin"));
    let model = load(&path).unwrap();
    assert_fails(verify_external_data(&model), "w.bin` is missing");
    put(folder.path(), "sub/w.bin", [0, 0, 1, 2, 3]);
    assert_eq!(weights(&model), [[1, 2, 3]]);
    assert_eq!(weights(&parse(&to_bytes_inline(&model).unwrap()).unwrap()), [[1, 2, 3]]);
    drop(model);

    let unopened = load(&path).unwrap();
    put(folder.path(), "sub/w.bin", [0, 0, 1, 2]);
    assert_fails(verify_external_data(&unopened), "has changed");
    assert_fails(verify_external_data(&load(&path).unwrap()), "w.bin` is truncated");
    put(folder.path(), "sub/w.bin", "version https://git-lfs.github.com/spec/v1\n");
    assert_fails(verify_external_data(&load(&path).unwrap()), "w.bin` is a Git LFS pointer");
    assert_fails(verify_external_data(&parse(&referring_to("w.bin")).unwrap()), "without a folder");
}

#[test]
fn locations_stay_within_the_folder() {
    for (location, words) in [
        ("/w", "absolute"),
        ("C:\\w", "absolute"),
        ("a/../../w", "outside"),
        ("..\\w", "outside"),
        ("", "no file"),
    ] {
        assert_fails(parse(&referring_to(location)), words);
    }
}

#[cfg(unix)]
#[test]
fn links_are_followed_within_a_hub_cache_but_not_elsewhere() {
    use std::os::unix::fs::symlink;
    let root = tempdir().unwrap();
    let (root, snapshot) = (root.path(), root.path().join("repo/snapshots/1/onnx"));
    fs::create_dir_all(&snapshot).unwrap();
    symlink(put(root, "repo/blobs/a", referring_to("w.bin")), snapshot.join("m.onnx")).unwrap();
    symlink(put(root, "repo/blobs/b", [0, 0, 1, 2, 3]), snapshot.join("w.bin")).unwrap();
    assert_eq!(weights(&load(snapshot.join("m.onnx")).unwrap()), [[1, 2, 3]]);
    let from_memory = sardonyx_onnx::load_bytes(referring_to("w.bin").into(), Some(&snapshot));
    assert_eq!(weights(&from_memory.unwrap()), [[1, 2, 3]]);

    let stranger = put(root, "download/m.onnx", referring_to("w.bin"));
    symlink(put(root, "private", [0, 0, 4, 5, 6]), root.join("download/w.bin")).unwrap();
    assert_fails(verify_external_data(&load(&stranger).unwrap()), "leads outside");
    assert_eq!(weights(&LoadOptions::default().follow_any_link(true).load(&stranger).unwrap()), [[4, 5, 6]]);
}

#[test]
fn every_layout_saves_over_itself() {
    for (layout, names, files) in [
        (ExternalData::Auto, &["m.onnx"][..], 0),
        (ExternalData::Inline, &["m.onnx"], 0),
        (ExternalData::OneFile("w.bin".into()), &["m.onnx", "w.bin"], 1),
        (ExternalData::FilePerTensor, &["m.onnx", "m.onnx.tensors"], 3),
    ] {
        let folder = tempdir().unwrap();
        let (path, options) = (folder.path().join("m.onnx"), with(layout));
        save(&sample(), &path, &options).unwrap();
        let mut mapped = load(&path).unwrap();
        assert_eq!(weights(&mapped), weights(&sample()));

        mapped.graph.initializers.reverse();
        save(&mapped, &path, &options).unwrap();
        let saved = load(&path).unwrap();
        assert_eq!(weights(&saved), weights(&mapped));
        assert!(weights(&mapped).into_iter().rev().eq(weights(&sample())));
        let Some(AttributeValue::Tensor(value)) = saved.graph.nodes[0].attribute("value") else {
            panic!("no value")
        };
        assert_eq!(value.load().unwrap().as_bytes(), [4; 2000]);
        // Windows keeps a replaced file, under another name, until it is unmapped.
        drop(mapped);
        assert_eq!(listing(folder.path()), names);
        assert_eq!(external_files(&saved).len(), files);
    }
}

#[test]
fn external_tensors_are_aligned() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("m.onnx");
    save(&sample(), &path, &with(ExternalData::OneFile("w.bin".into()))).unwrap();
    let data = fs::read(folder.path().join("w.bin")).unwrap();
    assert_eq!(
        [4, 1, 2].map(|value| data.iter().position(|&byte| byte == value)),
        [0, 2048, 65536].map(Some)
    );
    assert_fails(
        save(&sample(), &path, &with(ExternalData::OneFile("./m.onnx".into()))),
        "cannot share a file",
    );
}

#[test]
fn references_are_kept_in_their_folder_and_data_is_taken_along_to_another() {
    let (here, there) = (tempdir().unwrap(), tempdir().unwrap());
    put(here.path(), "w.bin", [0, 0, 1, 2, 3]);
    let model = load(put(here.path(), "m.onnx", referring_to("w.bin"))).unwrap();
    let options = SaveOptions::default().size_threshold(0);
    save(&model, here.path().join("n.onnx"), &options).unwrap();
    assert_eq!(fs::read(here.path().join("n.onnx")).unwrap(), referring_to("w.bin"));
    save(&model, there.path().join("n.onnx"), &options).unwrap();
    assert_eq!(listing(there.path()), ["n.onnx", "n.onnx.data"]);
    assert_eq!(weights(&load(there.path().join("n.onnx")).unwrap()), [[1, 2, 3]]);
}

#[test]
fn a_failed_save_leaves_the_old_files() {
    struct Broken;
    impl Source for Broken {
        fn load(&self) -> Result<Tensor> {
            bail!(Io, "broken source")
        }
    }
    for layout in [ExternalData::Inline, ExternalData::OneFile("w.bin".into())] {
        let folder = tempdir().unwrap();
        let (path, options, mut model) = (folder.path().join("m.onnx"), with(layout), sample());
        save(&model, &path, &options).unwrap();
        let before = listing(folder.path());
        model.graph.initializers[1].value = Constant::lazy(DType::U8, &[5000], Broken);
        assert_fails(save(&model, &path, &options), "broken source");
        assert_eq!(listing(folder.path()), before);
        assert_eq!(weights(&load(&path).unwrap()), weights(&sample()));
    }
}

#[test]
fn a_model_loaded_by_copy_ignores_changes_to_its_file() {
    let folder = tempdir().unwrap();
    let path = put(folder.path(), "m.onnx", model(&[bytes(5, tensor(DType::U8, &[2], bytes(9, [1, 2])))]));
    let model = LoadOptions::default().copy(true).load(&path).unwrap();
    fs::write(&path, [0; 64]).unwrap();
    assert_eq!(weights(&model), [[1, 2]]);
}

#[test]
#[ignore = "writes 5 GiB"]
fn models_above_2_gib_are_saved_and_loaded() {
    let mut model = Model::default();
    for index in 0..9 {
        let weight = sardonyx_tensor::TensorBuf::zeros(DType::U8, &[1 << 28]).unwrap();
        model.graph.initializers.push(Initializer::new(format!("w{index}"), Tensor::from(weight)));
    }
    model.graph.initializers.push(Initializer::new("last", Tensor::vector(vec![7u8; 2000])));
    for (layout, files) in [(ExternalData::Inline, 0), (ExternalData::Auto, 1)] {
        let folder = tempdir().unwrap();
        let path = folder.path().join("m.onnx");
        save(&model, &path, &with(layout)).unwrap();
        let saved = load(&path).unwrap();
        assert_eq!(external_files(&saved).len(), files);
        assert_eq!(saved.graph.initializers[9].value.load().unwrap().as_bytes(), [7; 2000]);
    }
}
