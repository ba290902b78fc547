//! CumSum, CumProd and LogCumSumExp.

use crate::support::broadcast::GRAIN;
use crate::support::number::{is_number, is_real};
use crate::support::prelude::*;

#[derive(Clone, Copy, PartialEq)]
enum Running {
    Sum,
    Product,
    LogSumExp,
}

pub(super) fn register(dialect: &mut Dialect) {
    for (name, since, inputs, running) in [
        ("CumSum", 11, 2, Running::Sum),
        ("CumProd", 26, 2, Running::Product),
        ("LogCumSumExp", 29, 1, Running::LogSumExp),
    ] {
        dialect.op(Schema::new(name).since(since).inputs(inputs..=inputs).widens(), move |attrs| {
            let (exclusive, reverse) = (attrs.or("exclusive", false)?, attrs.or("reverse", false)?);
            Ok(Cumulative { running, exclusive, reverse, axis: attrs.or("axis", 0)? })
        });
    }
}

/// Running totals along an axis, which is its geometry.
#[derive(Clone, Copy)]
pub struct Cumulative {
    running: Running,
    exclusive: bool,
    reverse: bool,
    /// The axis, where no input gives it.
    axis: i64,
}

fn log_add_exp(a: f64, b: f64) -> f64 {
    if a == b { a + std::f64::consts::LN_2 } else { a.larger(b) + (-(a - b).abs()).exp().ln_1p() }
}

impl Cumulative {
    fn run<T: Number>(
        self,
        io: &mut Io,
        axis: usize,
        identity: T,
        step: impl Fn(T, T) -> T + Sync,
    ) -> Result<()> {
        let ((_, len, inner), x) = (around_axis(io.input(0)?.shape(), axis), io.read::<T>(0)?);
        let block = len * inner;
        io.executor().parallel_chunks(
            "cumulative",
            io.write::<T>(0)?,
            block,
            GRAIN / block,
            |first, chunk| {
                for (x, y) in x[first * block..].chunks(block).zip(chunk.chunks_mut(block)) {
                    let row = |index: usize| inner * if self.reverse { len - 1 - index } else { index };
                    for at in row(0)..row(0) + inner {
                        y[at] = if self.exclusive { identity } else { x[at] };
                    }
                    for (previous, current) in (1..len).map(|index| (row(index - 1), row(index))) {
                        let term = if self.exclusive { previous } else { current };
                        if inner == 1 {
                            y[current] = step(y[previous], x[term]);
                        } else if let Ok([before, own]) =
                            y.get_disjoint_mut([previous..previous + inner, current..current + inner])
                        {
                            own.iter_mut()
                                .zip(before.iter().zip(&x[term..]))
                                .for_each(|(y, (&a, &b))| *y = step(a, b));
                        }
                    }
                }
            },
        );
        Ok(())
    }
}

impl Op for Cumulative {
    type Geometry = usize;

    /// A running logarithm soon stops growing in a narrow type.
    fn expand(&self, inputs: &Operands, builder: &Builder) -> Result<()> {
        if self.running == Running::LogSumExp
            && let dtype = inputs.dtype_in(0, is_real)?
            && dtype != DType::F64
        {
            let wide = builder.like(inputs.node(), &[&builder.cast(&inputs.name(0), DType::F64)]).out();
            builder.define(0, &builder.cast(&wide, dtype));
        }
        Ok(())
    }

    fn infer(&self, cx: &mut Infer) -> Result<usize> {
        cx.dtype_in(0, is_number)?;
        cx.set(0, cx.tensor(0)?.without_content());
        cx.release(1);
        match *if cx.has(1) { cx.ints(1)? } else { vec![self.axis] } {
            [axis] => resolve_axis(axis, cx.rank(0)?),
            _ => bail!(InvalidModel, "the axis must be one number"),
        }
    }

    fn lower(&self, &axis: &usize, cx: &mut Lower) -> Result<Lowered> {
        let op = *self;
        match self.running {
            Running::LogSumExp => cx.kernel(move |io| op.run(io, axis, f64::NEG_INFINITY, log_add_exp)),
            Running::Sum => {
                by_number!(cx.dtype(0)?, T => cx.kernel(move |io| op.run(io, axis, 0 as T, T::plus)))
            }
            Running::Product => {
                by_number!(cx.dtype(0)?, T => cx.kernel(move |io| op.run(io, axis, 1 as T, T::times)))
            }
        }
    }
}
