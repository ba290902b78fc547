//! What a session keeps for itself, and what it shares.

use std::process::Command;
use std::time::{Duration, SystemTime};

use super::*;
use crate::model::Initializer;
use crate::tools::{from_text, save};
use crate::{ErrorKind, Tensor};

fn model() -> Model {
    let mut model = from_text(
        r#"<ir_version: 10, opset_import: ["": 21]> test (float[n, 32] x) => (y) {
            t = Transpose(w)  p = MatMul(x, t)  y = Relu(p)
        }"#,
        None,
    )
    .unwrap();
    let weights = Tensor::new(&[32, 32], Vec::from_iter((0..1024).map(|i| i as f32))).unwrap();
    model.graph.initializers.push(Initializer::new("w", weights));
    model
}

fn weight_keys(path: impl AsRef<Path>) -> String {
    let keys = Session::load(path).unwrap().plans.scope.weights().keys();
    assert_eq!(keys.len(), 1);
    format!("{keys:?}")
}

#[test]
fn packed_weights_have_the_same_keys_in_another_process_until_the_file_changes() {
    const CHILD: &str = "SARDONYX_TEST_MODEL";
    if let Some(path) = std::env::var_os(CHILD) {
        return println!("{}", weight_keys(path));
    }
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.onnx");
    let write = |time| {
        save(&model(), &path, &Default::default()).unwrap();
        std::fs::File::options().write(true).open(&path).unwrap().set_modified(time).unwrap();
    };
    write(SystemTime::now() + Duration::from_secs(60));
    assert_ne!(
        weight_keys(&path),
        weight_keys(&path),
        "a file that is not old enough may yet change unnoticed"
    );
    write(SystemTime::UNIX_EPOCH);
    let keys = weight_keys(&path);
    let mut child = Command::new(std::env::current_exe().unwrap());
    let printed =
        child.args(["--nocapture", "same_keys_in_another_process"]).env(CHILD, &path).output().unwrap();
    assert!(String::from_utf8_lossy(&printed.stdout).contains(&keys));
    write(SystemTime::UNIX_EPOCH + Duration::from_secs(1));
    assert_ne!(weight_keys(&path), keys);
}

#[test]
fn sessions_of_one_context_share_its_copy_of_each_operator_name() {
    let context = crate::context().build();
    let name = context.uniquer().name("Transpose");
    let model = from_text(
        r#"<ir_version: 10, opset_import: ["": 21]> test (float[2, 3] x) => (y) { y = Transpose(x) }"#,
        None,
    );
    let session = SessionOptions::new().context(&context).load_model(model.unwrap()).unwrap();
    let plan = session.plans.find(&Default::default(), &|_| false).unwrap();
    assert!(std::ptr::eq(plan.steps()[0].node().op_type.as_str(), name.as_str()));
}

#[test]
fn a_session_keeps_the_tuning_that_it_was_loaded_with() {
    let load = || {
        let text = r#"<opset_import: ["" : 21]> g (float[n] x) => (y) { y = Relu(x) }"#;
        SessionOptions::new().load_model(crate::tools::from_text(text, None).unwrap()).unwrap()
    };
    let (usual, earlier, mut other) = (Tuning::current(), load(), Tuning::current());
    other.parallel_elements += 1;
    other.install();
    let later = load();
    usual.install();
    let stored = crate::profile::tuning::stored(earlier.threads());
    let tunings = [earlier, later].map(|session| session.plans.scope.target().tuning());
    assert_eq!(tunings, [usual, other].map(|default| stored.unwrap_or(default)));
}

#[test]
fn a_kernels_refused_memory_is_no_internal_error() {
    let refused = contained::<()>(|| sardonyx_tensor::refuse(sardonyx_tensor::OutOfMemory { bytes: 7 }));
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::OutOfMemory);
}
