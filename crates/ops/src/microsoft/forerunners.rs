//! What exporters wrote before the standard could say the same, or where it needs several nodes to.

use super::formula;
use crate::support::emit::{counting, input_as, integer};
use crate::support::prelude::*;
use crate::support::window::{WINDOW_ATTRIBUTES, image_rank};

pub(super) fn register(dialect: &mut Dialect) {
    for (name, count, attributes) in [
        ("GridSample", 2..=2, &["align_corners", "mode", "padding_mode"][..]),
        ("Trilu", 1..=2, &["upper"]),
        ("GatherND", 2..=2, &[]),
    ] {
        formula(dialect, name, count, move |_| {
            Ok(move |inputs: &Operands, b: &Builder| {
                Ok(b.op(name, &Vec::from_iter(&inputs.node().inputs))
                    .attrs_of(inputs.node(), attributes)
                    .out())
            })
        });
    }
    formula(dialect, "Pad", 2..=3, |_| {
        Ok(|inputs: &Operands, b: &Builder| {
            let pad = b.op("Pad", &[&inputs.name(0), &integers(inputs, b, 1)?, &inputs.name(2)]);
            Ok(pad.attrs_of(inputs.node(), &["mode"]).out())
        })
    });
    formula(dialect, "Range", 2..=3, |_| {
        Ok(|inputs: &Operands, b: &Builder| {
            let step = if inputs.has(2) { inputs.name(2) } else { b.scalar(1.0, inputs.dtype(0)?) };
            Ok(b.apply("Range", &[&inputs.name(0), &inputs.name(1), &step]))
        })
    });
    formula(dialect, "ExpandDims", 2..=2, |_| {
        Ok(|inputs: &Operands, b: &Builder| {
            Ok(b.apply("Unsqueeze", &[&inputs.name(0), &integers(inputs, b, 1)?]))
        })
    });
    formula(dialect, "ConvTransposeWithDynamicPads", 2..=4, |attrs| {
        let takes_pads = matches!(attrs.or("auto_pad", "")?, "" | "NOTSET");
        Ok(move |inputs: &Operands, b: &Builder| spread_and_trim(inputs, b, takes_pads))
    });
    formula(dialect, "UnfoldTensor", 1..=1, |attrs| {
        let (axis, size, step) = (attrs.or("dim", -1)?, attrs.require("size")?, attrs.or("step", 1)?);
        ensure!(step > 0, InvalidModel, "attribute `step` must be positive");
        Ok(move |inputs: &Operands, b: &Builder| unfold(inputs, b, axis, size, step))
    });
    dialect.composite(Schema::new("Unique").outputs(1..=3), |_| Ok(Unique));
}

/// An integer input of any rank as an `int64` vector.
fn integers(inputs: &Operands, b: &Builder, index: usize) -> Result<Name> {
    inputs.dtype_in(index, DType::is_integer)?;
    Ok(b.apply("Reshape", &[&input_as(inputs, b, index, DType::I64)?, &b.ints(&[-1])]))
}

/// A transposed convolution whose pads are an input. Its pads only trim the output, so that is done afterwards.
fn spread_and_trim(inputs: &Operands, b: &Builder, takes_pads: bool) -> Result<Name> {
    const PADS: usize = 2;
    let conv = b.op("ConvTranspose", &[0, 1, 3].map(|index| inputs.name(index)).each_ref());
    let whole = conv.attrs_of(inputs.node(), WINDOW_ATTRIBUTES).attrs_of(inputs.node(), &["group"]).out();
    if !takes_pads || !inputs.has(PADS) {
        return Ok(whole);
    }
    let axes: Vec<i64> = (2..image_rank(inputs, 0)? as i64).collect();
    let changes = b.apply("Neg", &[&integers(inputs, b, PADS)?]);
    Ok(b.apply("Pad", &[&whole, &changes, &Name::default(), &b.ints(&axes)]))
}

/// The windows of `size` elements along an axis, `step` apart. A new last axis runs through each window.
fn unfold(inputs: &Operands, b: &Builder, axis: i64, size: usize, step: usize) -> Result<Name> {
    let (shape, [size, step]) = (inputs.shape(0)?, [size, step].map(Dim::from));
    let axis = resolve_axis(axis, shape.len())?;
    // There is always a first window, so that Gather refuses an axis that is too short for it.
    let count = (&shape[axis] - &size).floor_div(&step).max(0) + 1;
    let starts = b.apply("Mul", &[&counting(b, &count), &integer(b, &step)]);
    let positions = b.apply("Add", &[&b.reshape(&starts, &[count, Dim::ONE]), &counting(b, &size)]);
    let windows = b.op("Gather", &[&inputs.name(0), &positions]).attr("axis", axis).out();
    let mut order: Vec<usize> = (0..=shape.len()).collect();
    order[axis + 1..].rotate_left(1);
    Ok(b.transpose(&windows, &order))
}

/// The distinct elements in the order in which they appear, each element's place among them, and their counts.
struct Unique;

impl Composite for Unique {
    fn expand(&self, inputs: &Operands, b: &Builder) -> Result<()> {
        let mut outputs = b.op("Unique", &[&inputs.name(0)]).attr("sorted", false).outs(4);
        outputs.remove(1);
        b.define_all(&outputs);
        Ok(())
    }
}
