//! Axes given as ONNX gives them: counted from the end when negative.

use sardonyx_ir::{Result, ensure};

/// The position of `axis` among `rank` axes.
pub fn resolve_axis(axis: i64, rank: usize) -> Result<usize> {
    let rank = rank as i64;
    ensure!((-rank..rank).contains(&axis), InvalidModel, "axis {axis} is out of range for rank {rank}");
    Ok(if axis < 0 { axis + rank } else { axis } as usize)
}

/// The positions of `axes`, in their order, none of which may be given twice.
pub fn resolve_axes(axes: &[i64], rank: usize) -> Result<Vec<usize>> {
    let mut resolved = Vec::new();
    for &axis in axes {
        let position = resolve_axis(axis, rank)?;
        ensure!(!resolved.contains(&position), InvalidModel, "axis {axis} is given twice");
        resolved.push(position);
    }
    Ok(resolved)
}

/// A real shape as three sizes: all before `axis`, that axis, and all after it.
pub fn around_axis(shape: &[usize], axis: usize) -> (usize, usize, usize) {
    (shape[..axis].iter().product(), shape[axis], shape[axis + 1..].iter().product())
}
