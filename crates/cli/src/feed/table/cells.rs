//! Reading the cells of a table as elements of a type.

use sardonyx::{DType, Element, Result, Tensor};
use sardonyx_ir::error;
use sardonyx_tensor::try_collect_results;
use serde_json::Value;

use crate::feed::rows::Cell;
use crate::tensors::cast;
use crate::tensors::json::EXACT_WHOLE;

/// What pandas, R and spreadsheets write for a missing value.
const MISSING: [&str; 7] = ["", "na", "n/a", "#n/a", "nan", "null", "none"];

/// A value, or what is wrong with the cell.
type Parsed<T> = Result<T, String>;

fn shown(cell: Cell) -> String {
    let text = match cell {
        Cell::Text(text) => text.to_owned(),
        Cell::Json(value) => value.to_string(),
    };
    format!("`{}`", text.chars().take(60).collect::<String>())
}

fn flag(cell: Cell) -> Option<bool> {
    match cell {
        Cell::Text(text) => {
            [false, true].into_iter().find(|flag| text.trim().eq_ignore_ascii_case(&flag.to_string()))
        }
        Cell::Json(value) => value.as_bool(),
    }
}

/// A number, which is NaN if it is missing.
pub fn float(cell: Cell, decimal_comma: bool) -> Parsed<f64> {
    let not_a_number = || format!("{} is not a number", shown(cell));
    let text = match cell {
        Cell::Json(Value::Null) => return Ok(f64::NAN),
        Cell::Json(value) => {
            return value.as_f64().or(value.as_bool().map(f64::from)).ok_or_else(not_a_number);
        }
        Cell::Text(text) => text.trim(),
    };
    let with_point = || text.replace(',', ".").parse::<f64>().ok();
    match (decimal_comma, text.parse().ok()) {
        _ if MISSING.iter().any(|word| text.eq_ignore_ascii_case(word)) => Ok(f64::NAN),
        (true, _) if text.contains('.') => {
            Err(format!("{} has a point, but --decimal-comma is given", shown(cell)))
        }
        (_, Some(number)) => Ok(number),
        (true, None) => with_point().ok_or_else(not_a_number),
        (false, None) if with_point().is_some() => {
            Err(not_a_number() + ": give --decimal-comma if the comma is decimal, or else write it without")
        }
        (false, None) => flag(cell).map(f64::from).ok_or_else(not_a_number),
    }
}

/// A whole number that `dtype` holds. It passes through no float unless it is written as one.
fn whole(cell: Cell, dtype: DType, decimal_comma: bool) -> Parsed<i128> {
    let exact = match cell {
        Cell::Text(text) => text.trim().parse().ok(),
        Cell::Json(value) => value.as_number().and_then(serde_json::Number::as_i128),
    };
    let number = match exact.map_or_else(|| float(cell, decimal_comma).map(Err), |exact| Ok(Ok(exact)))? {
        Ok(exact) => exact,
        Err(float) if float.is_nan() => return Err(format!("the value is missing, and {dtype} has no NaN")),
        Err(float) if float.fract() == 0.0 && float.abs() < EXACT_WHOLE => float as i128,
        Err(_) => return Err(format!("{} is not an exact whole number, as {dtype} needs", shown(cell))),
    };
    let range = match (dtype, dtype.name().starts_with('u')) {
        (DType::Bool, _) => 0..2,
        (_, true) => 0..1 << dtype.bits(),
        (_, false) => -1 << (dtype.bits() - 1)..1 << (dtype.bits() - 1),
    };
    if range.contains(&number) { Ok(number) } else { Err(format!("{number} is beyond the range of {dtype}")) }
}

/// The cells, each with a function that says where it is, as a vector; and how many of its floats are missing.
pub fn to_tensor<'a>(
    cells: impl Iterator<Item = (Cell<'a>, impl Fn() -> String)>,
    dtype: DType,
    decimal_comma: bool,
) -> Result<(Tensor, usize)> {
    fn all<'a, T: Element>(
        cells: impl Iterator<Item = (Cell<'a>, impl Fn() -> String)>,
        mut parse: impl FnMut(Cell) -> Parsed<T>,
    ) -> Result<Tensor> {
        let parsed = cells
            .map(|(cell, place)| parse(cell).map_err(|cause| error!(InvalidInput, "{}: {cause}", place())));
        Ok(Tensor::vector(try_collect_results(parsed)?))
    }
    let mut missing = 0;
    let tensor = match dtype {
        DType::String => all(cells, |cell| match cell {
            Cell::Text(text) => Ok(text.to_owned()),
            Cell::Json(Value::Null) => Ok(String::new()),
            Cell::Json(Value::Array(_) | Value::Object(_)) => Err(format!("{} is not text", shown(cell))),
            Cell::Json(other) => Ok(other.to_string()),
        }),
        DType::U64 => all(cells, |cell| whole(cell, dtype, decimal_comma).map(|number| number as u64)),
        _ if dtype.is_integer() || dtype == DType::Bool => {
            all(cells, |cell| whole(cell, dtype, decimal_comma).map(|number| number as i64))
        }
        _ => all(cells, |cell| {
            float(cell, decimal_comma).inspect(|number| missing += usize::from(number.is_nan()))
        }),
    };
    Ok((cast(&tensor?, dtype)?, missing))
}
