//! Trained models give the right answers on the kernels of this processor. `scripts/emulate` runs these as
//! other processors, and names in `EXPECTED_KERNELS` the instruction set that must then be chosen.

use sardonyx::{Session, SessionOptions, Tensor};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

fn load(path: &str) -> Session {
    SessionOptions::new()
        .threads(2)
        .load(format!("{ROOT}/{path}"))
        .expect("`scripts/test` fetches the models")
}

fn assert_ran(family: &str) {
    let expected = std::env::var("EXPECTED_KERNELS").unwrap_or_default();
    let ran = sardonyx::cpu::KernelId::all().filter(|kernel| kernel.counters().launches > 0);
    let names: Vec<&str> = ran.map(|kernel| kernel.name()).collect();
    assert!(names.iter().any(|name| name.starts_with(family) && name.ends_with(&expected)), "{names:?}");
}

#[test]
fn minilm_gives_the_values_of_onnx_runtime() {
    // Every 251st element of what ONNX Runtime 1.32 gives for "the cat sat on the mat".
    const EXPECTED: [f32; 13] = [
        0.49397, -0.0345, -0.03925, 0.33014, 0.85845, 0.19241, -0.02507, -0.79953, 0.04471, 0.16372,
        -1.58754, 0.01726, 0.10514,
    ];
    sardonyx::cpu::set_counting(true);
    let [ids, mask, types] = [[101i64, 1996, 4937, 2938, 2006, 1996, 13523, 102], [1; 8], [0; 8]]
        .map(|row| Tensor::new(&[1, 8], row.to_vec()).unwrap());
    let inputs = [("input_ids", &ids), ("attention_mask", &mask), ("token_type_ids", &types)];
    let outputs = load("target/models/minilm.onnx").run(inputs).unwrap();
    let states = outputs.tensor("last_hidden_state").unwrap();
    assert_eq!(states.shape(), [1, 8, 384]);
    for (found, expected) in states.as_slice::<f32>().unwrap().iter().step_by(251).zip(EXPECTED) {
        assert!((found - expected).abs() < 3e-5, "{found} is not {expected}");
    }
    assert_ran("f32_gemm");
}

#[test]
fn the_convolutional_example_recognises_its_digit() {
    sardonyx::cpu::set_counting(true);
    let file = std::fs::read(format!("{ROOT}/examples/digits/seven.npy")).unwrap();
    let pixels = file[file.len() - 4 * 64..].as_chunks().0.iter().copied().map(f32::from_le_bytes);
    let image = Tensor::new(&[1, 1, 8, 8], pixels.collect()).unwrap();
    let outputs = load("examples/digits/digits.onnx").run([("image", &image)]).unwrap();
    let seven = outputs.tensor("probabilities").unwrap().as_slice::<f32>().unwrap()[7];
    assert!((seven - 0.9972).abs() < 1e-4, "{seven}");
    assert_ran("f32_conv");
}
