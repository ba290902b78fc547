//! Where.

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use crate::support::broadcast::{Pacing, PieceFn, Pieces, Spread, for_each_piece};
use crate::support::formulas::describe_broadcast;
use crate::support::prelude::*;

/// Takes each element from one of two inputs, as a condition says.
pub struct Where;

impl Op for Where {
    type Geometry = ();

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        let dtype = cx.same_dtype(1, [2])?;
        describe_broadcast(cx, dtype, &|x| Some(Dim::select(&x[0].differs(0), &x[1], &x[2])))?;
        cx.dtype_in(0, |dtype| dtype == DType::Bool).map(drop)
    }

    fn lower(&self, _: &(), cx: &mut Lower) -> Result<Lowered> {
        let function: PieceFn = match cx.dtype(1)?.size() {
            0 => return cx.kernel(select_strings),
            1 => select::<u8>,
            2 => select::<u16>,
            4 => select::<u32>,
            8 => select::<u64>,
            _ => select::<[u64; 2]>,
        };
        cx.kernel(move |io| for_each_piece(io, 3, Pacing { cost: 2, ..Pacing::CHEAP }, &function))
    }
}

fn select<T: Pod>([conditions, a, b]: Pieces, y: &mut [u8]) {
    let choices = cast_slice::<u8, T>(a).iter().zip(cast_slice::<u8, T>(b));
    for ((y, &condition), (&a, &b)) in cast_slice_mut(y).iter_mut().zip(conditions).zip(choices) {
        *y = std::hint::select_unpredictable(condition != 0, a, b);
    }
}

fn select_strings(io: &mut Io) -> Result<()> {
    let (inputs, y) = ([io.input(0)?, io.input(1)?, io.input(2)?], io.output(0)?);
    let spreads = inputs.map(|input| Spread::new(input.shape(), y.shape()));
    let (conditions, choices) = (io.read::<bool>(0)?, [io.read::<String>(1)?, io.read(2)?]);
    for (index, y) in y.into_slice::<String>()?.iter_mut().enumerate() {
        let choice = usize::from(!conditions[spreads[0].offset(index)]);
        *y = copy_text(&choices[choice][spreads[choice + 1].offset(index)]);
    }
    Ok(())
}
