//! Cast and CastLike.

mod convert;
mod text;

pub use convert::Conversion;

use sardonyx_ir::elements::is_trackable;
use sardonyx_kernels::Elementwise;

use crate::support::broadcast::{Pacing, for_each_piece};
use crate::support::formulas::{describe_broadcast, map_extremes};
use crate::support::narrow::PowerRounding;
use crate::support::prelude::*;

pub(crate) fn register(dialect: &mut Dialect) {
    dialect.op(Schema::new("Cast"), Cast::parse);
    dialect.composite(Schema::new("CastLike").since(15).inputs(2..=2), |_| Ok(CastLike));
}

/// Converts elements to another type.
pub struct Cast {
    /// The output's type.
    pub to: DType,
    saturate: bool,
    rounding: PowerRounding,
}

impl Cast {
    fn parse(attrs: &Attrs) -> Result<Self> {
        use PowerRounding::*;
        Ok(Self {
            to: attrs.require("to")?,
            saturate: attrs.or("saturate", true)?,
            rounding: attrs.choice("round_mode", &[("up", Up), ("down", Down), ("nearest", Nearest)])?,
        })
    }
}

impl Op for Cast {
    type Geometry = ();

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        let to = self.to;
        describe_broadcast(cx, to, &|x| {
            Some(if to == DType::Bool { x[0].differs(0).to_dim() } else { x[0].clone() })
        })?;
        let from = cx.dtype(0)?;
        let is_complex = |dtype| matches!(dtype, DType::C64 | DType::C128);
        ensure!(
            from == to || !is_complex(from) && !is_complex(to),
            InvalidModel,
            "{from} cannot be cast to {to}"
        );
        if is_trackable(to) && to != DType::Bool {
            map_extremes(cx, 0, to, true, &Some);
        }
        Ok(())
    }

    fn lower(&self, _: &(), cx: &mut Lower) -> Result<Lowered> {
        let (from, to, vector) = (cx.dtype(0)?, self.to, Elementwise::select(cx.target()));
        macro_rules! vectorized {
            ($method:ident) => {{
                cx.uses(vector.id());
                cx.kernel(move |io| {
                    vector.$method(io.executor(), io.read(0)?, io.write(0)?);
                    Ok(())
                })
            }};
        }
        let conversion = |from, to| Conversion::with_rounding(from, to, self.saturate, self.rounding);
        match (from, to) {
            _ if from == to => Ok(Lowered::Alias(0)),
            (DType::F16, DType::F32) => vectorized!(widen_f16),
            (DType::BF16, DType::F32) => vectorized!(widen_bf16),
            (DType::F32, DType::F16) => vectorized!(narrow_f16),
            (DType::F32, DType::BF16) => vectorized!(narrow_bf16),
            (DType::String, _) => {
                let conversion = conversion(text::carrier(to), to);
                cx.kernel(move |io| text::parse(io, &conversion))
            }
            (_, DType::String) => {
                let conversion = conversion(from, text::carrier(from));
                cx.kernel(move |io| text::print(io, &conversion))
            }
            _ => {
                let conversion = conversion(from, to);
                cx.kernel(move |io| {
                    for_each_piece(io, 1, Pacing::CHEAP, &|[x, ..], y| conversion.apply(x, y))
                })
            }
        }
    }
}

struct CastLike;

impl Composite for CastLike {
    fn expand(&self, inputs: &Operands, builder: &Builder) -> Result<()> {
        let cast = builder.op("Cast", &[&inputs.name(0)]).attr("to", inputs.dtype(1)?);
        builder.define(0, &cast.attrs_of(inputs.node(), &["saturate", "round_mode"]).out());
        Ok(())
    }
}
