//! What a session keeps for itself, and what it shares.

use std::process::Command;
use std::time::{Duration, SystemTime};

use super::*;
use crate::Tensor;
use crate::model::Initializer;
use crate::tools::{from_text, save};

fn model() -> Model {
    let mut model = from_text(
        r#"<ir_version: 10, opset_import: ["": 21]> test (float[n, 32] x) => (y) {
            t = Transpose(w)  p = MatMul(x, t)  y = Relu(p)
        }"#,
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
        save(&model(), &path).unwrap();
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
    );
    let session = SessionOptions::new().context(&context).load_model(model.unwrap()).unwrap();
    let plan = session.plans.find(&Default::default(), &|_| false).unwrap();
    assert!(std::ptr::eq(plan.steps()[0].node().op_type.as_str(), name.as_str()));
}

#[test]
fn retuning_one_session_leaves_another_as_it_was() {
    let session = SessionOptions::new().load_model(model()).unwrap();
    let tuning = |session: &Session| session.plans.scope.target().tuning();
    let (before, mut other) = (tuning(&session), tuning(&session));
    other.depth_block = 48;
    let retuned = session.retuned(other).unwrap();
    assert_eq!([tuning(&session), tuning(&retuned)], [before, other]);
}
