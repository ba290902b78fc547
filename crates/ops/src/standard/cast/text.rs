//! Casting to and from strings.

use bytemuck::{cast_slice, cast_slice_mut};

use super::Conversion;
use crate::support::prelude::*;

/// No printed number takes more bytes.
const LONGEST_NUMBER: usize = 32;

/// The 64-bit type in which elements of `dtype` are parsed and printed.
pub(super) fn carrier(dtype: DType) -> DType {
    match dtype {
        DType::U64 => DType::U64,
        _ if dtype.is_integer() => DType::I64,
        _ => DType::F64,
    }
}

pub(super) fn parse(io: &mut Io, conversion: &Conversion) -> Result<()> {
    let (texts, output) = (io.read::<String>(0)?, io.output(0)?);
    let to = output.dtype();
    let number = |text: &String| {
        let float = || text.trim().parse::<f64>();
        let bits = match to {
            _ if to.is_integer() => {
                text.trim().parse::<i128>().or_else(|_| float().map(|x| x as i128)).map(|x| x as u64)
            }
            // Going by way of `f64` would round twice.
            DType::F32 => text.trim().parse::<f32>().map(|x| f64::from(x).to_bits()),
            _ => float().map(f64::to_bits),
        };
        bits.map_err(|_| error!(InvalidInput, "`{text}` is not a number"))
    };
    let wide = try_collect_results(texts.iter().map(number))?;
    conversion.apply(cast_slice(&wide), output.into_bytes());
    Ok(())
}

pub(super) fn print(io: &mut Io, conversion: &Conversion) -> Result<()> {
    let input = io.input(0)?;
    let mut wide = try_filled(0u64, input.len())?;
    conversion.apply(input.as_bytes(), cast_slice_mut(&mut wide));
    for (text, bits) in io.write::<String>(0)?.iter_mut().zip(wide) {
        claim(LONGEST_NUMBER);
        *text = match carrier(input.dtype()) {
            DType::U64 => bits.to_string(),
            DType::I64 => bits.cast_signed().to_string(),
            _ => print_float(f64::from_bits(bits)),
        };
    }
    Ok(())
}

/// Eight significant digits in the manner of C's `%g`, which is what ONNX Runtime prints.
fn print_float(value: f64) -> String {
    let trim = |digits: &str| {
        if digits.contains('.') { digits.trim_end_matches('0').trim_end_matches('.') } else { digits }
            .to_owned()
    };
    let scientific = format!("{value:.7e}");
    let Some((digits, exponent)) = scientific.split_once('e') else {
        return if value.is_nan() { scientific } else { scientific.to_uppercase() };
    };
    match exponent.parse::<i32>().unwrap_or_default() {
        exponent @ -4..8 => trim(&format!("{value:.*}", (7 - exponent) as usize)),
        exponent => format!("{}e{exponent:+03}", trim(digits)),
    }
}
