//! Loading, inferring and running a model, on inputs made from its declarations.
#![no_main]

use std::time::{Duration, Instant};

use sardonyx::model::{DeclaredDim, Type, ValueInfo};
use sardonyx::{Cancel, DType, ErrorKind, Result, RunOptions, SessionOptions, Tensor};

/// Small numbers for a small tensor, whose open sizes are `open`.
fn example(input: &ValueInfo, open: usize) -> Option<(&str, Tensor)> {
    let Some(Type::Tensor(declared)) = &input.r#type else { return None };
    let size =
        |dim: &DeclaredDim| if let DeclaredDim::Size(size @ 0..) = *dim { size as usize } else { open };
    let shape: Vec<usize> = declared.shape.iter().flatten().map(size).collect();
    let count =
        shape.iter().try_fold(1usize, |count, &size| count.checked_mul(size)).filter(|&x| x < 1 << 14)?;
    let numbers = (0..count).map(|index| (index + open) % 4);
    let tensor = match declared.dtype? {
        DType::F32 => Tensor::new(&shape, numbers.map(|x| x as f32 - 1.0).collect()),
        DType::I64 => Tensor::new(&shape, numbers.map(|x| x as i64 - 1).collect()),
        DType::String => Tensor::new(&shape, numbers.map(|x| x.to_string()).collect()),
        dtype => Tensor::from_bytes(dtype, &shape, vec![open as u8 % 2; count * dtype.size()].into()),
    };
    Some((input.name.as_str(), tensor.ok()?))
}

fn load_and_run(data: &[u8]) -> Result<()> {
    let deadline = Cancel::new().with_deadline(Instant::now() + Duration::from_secs(1));
    let session = SessionOptions::new().threads(1).cancel_loading(&deadline).load_bytes(data.to_vec())?;
    let limits = RunOptions::new().cancel(&deadline).memory_limit(4 << 20);
    for open in [2, data.len() % 4] {
        let inputs: Vec<_> = session.inputs().iter().filter_map(|input| example(input, open)).collect();
        session.run_with(inputs.iter().map(|(name, tensor)| (*name, tensor)), &limits)?;
    }
    Ok(())
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    if let Err(error) = load_and_run(data) {
        assert!(!matches!(error.kind(), ErrorKind::Internal | ErrorKind::Deferred), "{error}");
    }
});
