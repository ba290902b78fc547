//! Following the elements of small integer tensors through element-wise operators.

use sardonyx_ir::mentions;

use super::broadcast::Spread;
use super::prelude::*;

/// Whether an element of `dtype` can be `value`. Sizes are taken to fit in `int32`; other data is not.
pub fn fits(value: &Dim, dtype: DType) -> bool {
    match value.as_const() {
        _ if dtype != DType::I32 => value.is_valid(),
        Some(number) => i32::try_from(number).is_ok(),
        None => value.is_valid() && !mentions(value, |symbol| !symbol.is_size()),
    }
}

/// Describes the first output as `dtype`, in the shape that all inputs broadcast to. Where their elements
/// are formulas and `formula` combines them, so are the output's.
pub fn describe_broadcast(
    cx: &mut Infer,
    dtype: DType,
    formula: &dyn Fn(&[Dim]) -> Option<Dim>,
) -> Result<()> {
    cx.set(0, TensorDescriptor::unranked(dtype));
    let mut shape = cx.shape(0)?.to_vec();
    for index in 1..cx.input_count() {
        shape = cx.broadcast(&shape, cx.shape(index)?)?;
    }
    let output = TensorDescriptor::new(dtype, shape);
    let values = broadcast_values(cx, &output, formula);
    cx.set(0, output);
    if let Some(values) = values.filter(|values| values.iter().all(|value| fits(value, dtype))) {
        cx.set_values(0, values);
    }
    Ok(())
}

fn broadcast_values(
    cx: &Infer,
    output: &TensorDescriptor,
    formula: &dyn Fn(&[Dim]) -> Option<Dim>,
) -> Option<Vec<Dim>> {
    let (len, shape) = (output.trackable_len()?, output.fixed_shape()?);
    let input =
        |index| Some((cx.values(index)?, Spread::new(&cx.tensor(index).ok()?.fixed_shape()?, &shape)));
    let inputs: Vec<_> = (0..cx.input_count()).map(input).collect::<Option<_>>()?;
    let element = |index| {
        let operands = inputs.iter().map(|(values, spread)| values[spread.offset(index)].clone());
        formula(&operands.collect::<Vec<_>>())
    };
    (0..len).map(element).collect()
}

/// The one element of an input, as a formula.
pub fn scalar_value(inputs: &Operands, index: usize) -> Option<Dim> {
    (inputs.tensor(index).ok()?.trackable_len() == Some(1)).then(|| inputs.values(index)?.pop())?
}

/// Gives the first output the extremes of input `index` under a monotonic `function`, which is `rising` or not.
pub fn map_extremes(
    cx: &mut Infer,
    index: usize,
    dtype: DType,
    rising: bool,
    function: &dyn Fn(Dim) -> Option<Dim>,
) {
    if let Some((min, max)) = cx.extremes(index)
        && let (Some(a), Some(b)) = (function(min), function(max))
        && fits(&a, dtype)
        && fits(&b, dtype)
    {
        let (min, max) = if rising { (a, b) } else { (b, a) };
        cx.set_extremes(0, min, max);
    }
}
