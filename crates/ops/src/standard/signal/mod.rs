//! Fourier transforms, windows and filter banks.

mod fourier;
mod long;
mod mel;
mod transform;
mod window;

use crate::support::number::is_number;
use crate::support::prelude::*;

pub(crate) fn register(dialect: &mut Dialect) {
    fourier::register(dialect);
    window::register(dialect);
    dialect.op(Schema::new("MelWeightMatrix").since(17).inputs(5..=5), |attrs| {
        Ok(mel::MelWeightMatrix(output_type(attrs)?))
    });
}

fn output_type(attrs: &Attrs) -> Result<DType> {
    let dtype = attrs.or("output_datatype", DType::F32)?;
    ensure!(is_number(dtype), InvalidModel, "the output cannot be {dtype}");
    Ok(dtype)
}
