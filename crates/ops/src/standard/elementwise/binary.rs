//! Functions of two elements that broadcast: their types, shapes and formulas.

use sardonyx_kernels as kernels;

use super::binary_kernels;
use crate::support::formulas::{describe_broadcast, map_extremes, scalar_value};
use crate::support::number::{is_number, is_whole};
use crate::support::prelude::*;

/// What a [`Binary`] operator computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the variants are named after the operators")]
pub enum BinaryFunction {
    Add,
    Sub,
    Mul,
    Div,
    /// The remainder with the sign of the divisor.
    FloorMod,
    /// The remainder with the sign of the dividend.
    TruncMod,
    Min,
    Max,
    PRelu,
    Equal,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    And,
    Or,
    Xor,
    BitwiseAnd,
    BitwiseOr,
    BitwiseXor,
    ShiftLeft,
    ShiftRight,
}
use BinaryFunction::*;

impl BinaryFunction {
    /// The same function of `f32`, if a vector kernel has it.
    pub fn vector(self) -> Option<kernels::Binary> {
        Some(match self {
            Add => kernels::Binary::Add,
            Sub => kernels::Binary::Sub,
            Mul => kernels::Binary::Mul,
            Div => kernels::Binary::Div,
            Min => kernels::Binary::Min,
            Max => kernels::Binary::Max,
            PRelu => kernels::Binary::PRelu,
            _ => return None,
        })
    }

    pub(super) fn divides(self) -> bool {
        matches!(self, Div | FloorMod | TruncMod)
    }

    fn compares(self) -> bool {
        matches!(self, Equal | Less | LessOrEqual | Greater | GreaterOrEqual)
    }

    fn accepts(self, dtype: DType) -> bool {
        match self {
            And | Or | Xor => dtype == DType::Bool,
            BitwiseAnd | BitwiseOr | BitwiseXor | ShiftLeft | ShiftRight => is_whole(dtype),
            Equal => is_number(dtype) || matches!(dtype, DType::Bool | DType::String),
            _ => is_number(dtype),
        }
    }

    fn formula(self, a: &Dim, b: &Dim) -> Option<Dim> {
        Some(match self {
            Add => a + b,
            Sub => a - b,
            Mul => a * b,
            Div => a.trunc_div(b),
            FloorMod => a.modulo(b),
            TruncMod => a - a.trunc_div(b) * b,
            Min => a.min(b),
            Max => a.max(b),
            Equal => a.equals(b).to_dim(),
            Less => a.lt(b).to_dim(),
            LessOrEqual => a.le(b).to_dim(),
            Greater => a.gt(b).to_dim(),
            GreaterOrEqual => a.ge(b).to_dim(),
            And => a.differs(0).and(b.differs(0)).to_dim(),
            Or => a.differs(0).or(b.differs(0)).to_dim(),
            Xor => a.differs(b).to_dim(),
            _ => return None,
        })
    }
}

pub(super) fn register(dialect: &mut Dialect) {
    let schema = |name, since| Schema::new(name).since(since).inputs(2..=2).widens();
    let plain = [
        ("Add", 1, Add),
        ("Sub", 1, Sub),
        ("Mul", 1, Mul),
        ("Div", 1, Div),
        ("PRelu", 1, PRelu),
        ("Equal", 1, Equal),
        ("Less", 1, Less),
        ("LessOrEqual", 12, LessOrEqual),
        ("Greater", 1, Greater),
        ("GreaterOrEqual", 12, GreaterOrEqual),
        ("And", 1, And),
        ("Or", 1, Or),
        ("Xor", 1, Xor),
        ("BitwiseAnd", 18, BitwiseAnd),
        ("BitwiseOr", 18, BitwiseOr),
        ("BitwiseXor", 18, BitwiseXor),
    ];
    for (name, since, function) in plain {
        dialect.op(schema(name, since), move |attrs| Binary::parse(attrs, function));
    }
    for (name, function) in [("Min", Min), ("Max", Max)] {
        dialect.op(schema(name, 1).inputs(1..), move |attrs| Binary::parse(attrs, function));
    }
    dialect.op(schema("Mod", 10), |attrs| {
        Binary::parse(attrs, if attrs.or("fmod", false)? { TruncMod } else { FloorMod })
    });
    dialect.op(schema("BitShift", 11), |attrs| {
        attrs.require::<&str>("direction")?;
        Binary::parse(attrs, attrs.choice("direction", &[("LEFT", ShiftLeft), ("RIGHT", ShiftRight)])?)
    });
}

/// A function of two inputs of one type, which broadcast.
pub struct Binary {
    /// What it computes.
    pub function: BinaryFunction,
    /// Before opset 7, the first input's axis at which the second's axes start.
    aligned_at: Option<i64>,
}

impl Binary {
    fn parse(attrs: &Attrs, function: BinaryFunction) -> Result<Self> {
        let aligned_at = match attrs.opset() {
            7.. => None,
            _ if function == PRelu => Some(1),
            _ => attrs.get("axis")?,
        };
        Ok(Self { function, aligned_at })
    }

    /// Passes on the extremes of one input when the other is a single number.
    fn follow_extremes(&self, cx: &mut Infer, dtype: DType) {
        let Some((side, scalar)) = [1, 0].into_iter().find_map(|side| Some((side, scalar_value(cx, side)?)))
        else {
            return;
        };
        let rising = match (self.function, side) {
            (Add | Min | Max, _) | (Sub, 1) => Some(true),
            (Sub, _) => Some(false),
            (Mul, _) | (Div, 1) => cx.prove(&scalar.ge(0)),
            _ => None,
        };
        let apply = |x| {
            if side == 1 { self.function.formula(&x, &scalar) } else { self.function.formula(&scalar, &x) }
        };
        if let Some(rising) = rising {
            map_extremes(cx, 1 - side, dtype, rising, &apply);
        }
    }
}

impl Op for Binary {
    type Geometry = ();

    fn expand(&self, inputs: &Operands, builder: &Builder) -> Result<()> {
        let apply = |a: Name, b: Name| builder.apply(&inputs.node().op_type, &[&a, &b]);
        if inputs.input_count() != 2 {
            builder.define(0, &inputs.node().inputs[1..].iter().cloned().fold(inputs.name(0), apply));
        } else if let Some(axis) = self.aligned_at {
            let (rank, own) = (inputs.rank(0)?, inputs.rank(1)?);
            if own > 0 && own < rank {
                let trailing = rank.saturating_sub(resolve_axis(axis, rank)? + own);
                let axes: Vec<i64> = (own..own + trailing).map(|axis| axis as i64).collect();
                let aligned = builder.apply("Unsqueeze", &[&inputs.name(1), &builder.ints(&axes)]);
                builder.define(0, &apply(inputs.name(0), aligned));
            }
        }
        Ok(())
    }

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        let function = self.function;
        cx.set(
            0,
            TensorDescriptor::unranked(if function.compares() {
                DType::Bool
            } else {
                cx.dtype(0).or(cx.dtype(1))?
            }),
        );
        cx.dtype_in(0, |dtype| function.accepts(dtype))?;
        let dtype = cx.same_dtype(0, [1])?;
        // With formulas on both sides no kernel runs, so the check that it would make is a requirement.
        if function.divides()
            && cx.values(0).is_some_and(|dividends| !dividends.is_empty())
            && let Some(divisors) = cx.values(1)
        {
            for divisor in divisors.iter().filter(|divisor| divisor.as_const().is_none()) {
                cx.require(divisor.differs(0), "an integer cannot be divided by zero")?;
            }
        }
        let formula = |x: &[Dim]| function.formula(&x[0], &x[1]).filter(|_| !function.divides() || x[1] != 0);
        describe_broadcast(cx, if function.compares() { DType::Bool } else { dtype }, &formula)?;
        self.follow_extremes(cx, dtype);
        Ok(())
    }

    fn lower(&self, _: &(), cx: &mut Lower) -> Result<Lowered> {
        binary_kernels::lower(self.function, cx)
    }
}
