//! The library as C programs see it, through ONNX Runtime's own header.
#![cfg(target_os = "linux")]

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use sardonyx::tools::{self, SaveOptions};

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/c");

static HEADERS: LazyLock<String> = LazyLock::new(|| {
    printed(&mut Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/fetch-header")))
        .trim()
        .into()
});

/// The output of a command that must succeed.
fn printed(command: &mut Command) -> String {
    let output = command.env("ORT_DISABLE_TELEMETRY", "1").output().expect("the program is installed");
    assert!(
        output.status.success(),
        "{command:?}: {}\n{}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

fn compiler() -> Command {
    let mut command = Command::new("cc");
    command.args(["-std=gnu11", "-g", "-Wall", "-Werror", "-I", &HEADERS]);
    command
}

#[test]
fn the_tables_are_laid_out_as_the_header_says() {
    let header =
        printed(compiler().args(["-E", "-P", "-w"]).arg(format!("{}/onnxruntime_c_api.h", *HEADERS)));
    for (table, ours) in ["OrtApi", "OrtModelEditorApi"].into_iter().zip(onnxruntime::slot_names()) {
        let body = header.split_once(&format!("struct {table} {{")).unwrap().1.split_once('}').unwrap().0;
        let name = |field: &str| Some(field.split_once('(')?.1.split_once(')')?.0.replace(['*', ' '], ""));
        // `ort-sys` abbreviates one name.
        let theirs =
            Vec::from_iter(body.split(';').filter_map(name).map(|name| name.replace("FromFilesIn", "From")));
        let shared = theirs.len().min(ours.len());
        assert!(shared > ours.len() * 9 / 10, "the header's {table} has only {shared} slots");
        assert_eq!(ours[..shared], theirs[..shared]);
    }
}

/// A folder with the client, its library of operators and its models.
fn build_client() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    let sources = ["main", "values", "sessions", "runs"].map(|name| format!("{SOURCES}/{name}.c"));
    printed(compiler().args(sources).args(["-o", "client", "-ldl", "-lpthread"]).current_dir(&folder));
    let operators = format!("{SOURCES}/operators.c");
    printed(compiler().args(["-shared", "-fPIC", "-o", "operators.so", &operators]).current_dir(&folder));
    for source in Path::new(SOURCES).join("models").read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        let target = folder.path().join(source.file_name().unwrap()).with_extension("onnx");
        tools::save(&tools::load(source).unwrap(), target, &SaveOptions::default()).unwrap();
    }
    folder
}

/// The client makes the same checks of ONNX Runtime itself if `ONNXRUNTIME_LIBRARY` names it, as `scripts/test` has
/// it do. That shows that what is expected of us is what ONNX Runtime does.
#[test]
fn a_c_client_passes_its_checks_and_leaks_nothing() {
    let folder = build_client();
    let ours: PathBuf = std::env::current_exe().unwrap().with_file_name("libonnxruntime.so");
    let mut runs: Vec<Vec<OsString>> = vec![vec!["./client".into(), ours.clone().into()]];
    runs.extend(std::env::var_os("ONNXRUNTIME_LIBRARY").map(|theirs| vec!["./client".into(), theirs]));
    if Command::new("valgrind").arg("--version").output().is_ok() {
        let check = ["valgrind", "--leak-check=full", "--error-exitcode=1", "--fair-sched=yes", "./client"];
        runs.push(check.map(OsString::from).into_iter().chain([ours.into()]).collect());
    }
    for run in runs {
        assert_eq!(printed(Command::new(&run[0]).args(&run[1..]).current_dir(&folder)), "passed\n");
    }
}
