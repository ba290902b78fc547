//! Axes given as ONNX gives them: counted from the end when negative.

use sardonyx_ir::{Infer, Result, ensure};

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
    around_axes(shape, axis..axis + 1)
}

/// A real shape as three sizes: all before `axes`, those axes together, and all after them.
pub fn around_axes(shape: &[usize], axes: std::ops::Range<usize>) -> (usize, usize, usize) {
    let count = |sizes: &[usize]| sizes.iter().product();
    (count(&shape[..axes.start]), count(&shape[axes.clone()]), count(&shape[axes.end..]))
}

/// The positions of `axes` in increasing order, each once however often it is given.
pub fn resolve_axis_set(axes: &[i64], rank: usize) -> Result<Vec<usize>> {
    let mut resolved = axes.iter().map(|&axis| resolve_axis(axis, rank)).collect::<Result<Vec<_>>>()?;
    resolved.sort_unstable();
    resolved.dedup();
    Ok(resolved)
}

/// Axes that later opsets give as input `index` and earlier ones as `attribute`; none if neither is given.
pub fn axes_operand(cx: &mut Infer, index: usize, attribute: Option<&[i64]>) -> Result<Vec<i64>> {
    if !cx.has(index) {
        return Ok(attribute.unwrap_or_default().to_vec());
    }
    cx.release(index);
    if cx.shape(index).is_ok_and(|shape| shape.contains(&0.into())) { Ok(Vec::new()) } else { cx.ints(index) }
}
