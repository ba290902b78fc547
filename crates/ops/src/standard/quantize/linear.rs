//! QuantizeLinear and DequantizeLinear: a kernel between `float32` and bytes, and formulas for the rest.

use sardonyx_kernels::{Quantization, Quantize};

use crate::support::emit::{input_as, repeat_blocks};
use crate::support::narrow::integer_range;
use crate::support::number::convert;
use crate::support::prelude::*;
use crate::support::quantized::is_byte;

/// Which elements share a scale and a zero point.
#[derive(Clone, Copy)]
pub struct Granularity {
    /// The axis along which they vary, unless there is only one of each.
    pub axis: i64,
    /// How many consecutive elements along it share them, or 0 if all the other axes do.
    pub block: usize,
}

/// An attribute that names a type, where 0 means none.
fn optional_type(attrs: &Attrs, name: &str) -> Result<Option<DType>> {
    if attrs.or(name, 0i64)? == 0 { Ok(None) } else { attrs.get(name) }
}

fn is_code(dtype: DType) -> bool {
    (dtype.is_integer() && dtype.bits() <= 16) || (dtype.is_float() && dtype.bits() <= 8)
}

impl Granularity {
    fn parse(attrs: &Attrs) -> Result<Self> {
        Ok(Self { axis: attrs.or("axis", 1)?, block: attrs.or("block_size", 0)? })
    }

    /// The axis along which input `index` varies; `None` if it must be one value.
    fn axis_of(&self, inputs: &Operands, index: usize) -> Result<Option<usize>> {
        let shape = inputs.shape(index)?;
        if shape.iter().all(|size| *size == 1) {
            return Ok(None);
        }
        let rank = inputs.rank(0)?;
        let wanted = if self.block == 0 { 1 } else { rank };
        ensure!(
            shape.len() == wanted,
            InvalidModel,
            "input `{}` must have rank {wanted}",
            inputs.name(index)
        );
        // A size that is not known yet may be 1, and then the axis does not matter.
        let may_be_one = shape.iter().all(|size| size.as_const().is_none());
        resolve_axis(self.axis, rank)
            .map(Some)
            .or_else(|error| if may_be_one { Ok(None) } else { Err(error) })
    }

    /// Input `index` as `dtype`, in a shape that broadcasts to input 0.
    fn spread(&self, inputs: &Operands, b: &Builder, index: usize, dtype: DType) -> Result<Name> {
        let value = input_as(inputs, b, index, dtype)?;
        let Some(axis) = self.axis_of(inputs, index)? else { return Ok(b.reshape(&value, &[])) };
        let shape = inputs.shape(0)?;
        if self.block > 0 {
            return Ok(repeat_blocks(b, &value, axis, &self.block.into(), &shape[axis]));
        }
        let mut lined_up = vec![Dim::ONE; shape.len() - axis];
        lined_up[0] = inputs.shape(index)?[0].clone();
        Ok(b.reshape(&value, &lined_up))
    }

    /// Describes the output of the kernel, and gives the number of consecutive elements of one channel.
    fn infer(&self, cx: &mut Infer, dtype: DType) -> Result<Dim> {
        cx.set(0, TensorDescriptor::unranked(dtype));
        let (shape, mut inner) = (cx.shape(0)?, Dim::ONE);
        for index in 1..2 + usize::from(cx.has(2)) {
            let len = Dim::product(cx.shape(index)?);
            let mut fits = len.equals(1);
            if let Some(axis) = self.axis_of(cx, index)? {
                (fits, inner) = (fits.or(len.equals(&shape[axis])), Dim::product(&shape[axis + 1..]));
            }
            let reason = format!(
                "`{}` must be one value, or one for each index of axis {}",
                cx.name(index),
                self.axis
            );
            cx.require(fits, reason)?;
        }
        cx.output(0, dtype, shape);
        Ok(inner)
    }
}

fn quantization<'a>(io: &Io<'a>, codes: DType) -> Result<Quantization<'a>> {
    let zero_points = io.optional(2).map_or(&[][..], |zeros| zeros.as_bytes());
    Ok(Quantization { signed: codes == DType::I8, zero_points, scales: io.read(1)? })
}

/// `saturate(round(x/scale) + zero_point)`.
pub struct QuantizeLinear {
    /// Which elements share a scale.
    pub granularity: Granularity,
    output_type: Option<DType>,
    precision: Option<DType>,
}

impl QuantizeLinear {
    pub(super) fn parse(attrs: &Attrs) -> Result<Self> {
        let (output_type, precision) =
            (optional_type(attrs, "output_dtype")?, optional_type(attrs, "precision")?);
        Ok(Self { granularity: Granularity::parse(attrs)?, output_type, precision })
    }

    fn code_type(&self, inputs: &Operands) -> Result<DType> {
        let dtype = match inputs.has(2) {
            true => inputs.dtype_in(2, |own| self.output_type.is_none_or(|wanted| own == wanted))?,
            false => self.output_type.unwrap_or(DType::U8),
        };
        ensure!(is_code(dtype), InvalidModel, "it cannot quantise to {dtype}");
        Ok(dtype)
    }
}

impl Op for QuantizeLinear {
    type Geometry = Dim;

    fn expand(&self, inputs: &Operands, b: &Builder) -> Result<()> {
        let is_valid = |dtype: DType| dtype.is_float() || dtype == DType::I32;
        let (x, scale, codes) =
            (inputs.dtype_in(0, is_valid)?, inputs.dtype_in(1, is_valid)?, self.code_type(inputs)?);
        let precision = self.precision.unwrap_or(if scale.is_half() { scale } else { DType::F32 });
        if [x, scale, precision] == [DType::F32; 3] && is_byte(codes) && self.granularity.block == 0 {
            return Ok(());
        }
        let scale = self.granularity.spread(inputs, b, 1, precision)?;
        let mut y = convert(
            b,
            &b.apply("Div", &[&input_as(inputs, b, 0, precision)?, &scale]),
            precision,
            DType::F32,
        );
        if codes.is_integer() {
            y = b.apply("Round", &[&y]);
        }
        if inputs.has(2) {
            y = b.apply("Add", &[&y, &self.granularity.spread(inputs, b, 2, DType::F32)?]);
        }
        if codes.is_integer() {
            let [low, high] =
                <[i64; 2]>::from(integer_range(codes)).map(|bound| b.scalar(bound as f64, DType::F32));
            y = b.apply("Clip", &[&y, &low, &high]);
        }
        b.define(0, &b.op("Cast", &[&y]).attr("to", codes).attrs_of(inputs.node(), &["saturate"]).out());
        Ok(())
    }

    fn infer(&self, cx: &mut Infer) -> Result<Dim> {
        self.granularity.infer(cx, self.code_type(cx)?)
    }

    fn lower(&self, inner: &Dim, cx: &mut Lower) -> Result<Lowered> {
        let (kernel, inner, codes) = (Quantize::select(cx.target()), cx.param(inner), self.code_type(cx)?);
        cx.uses(kernel.id());
        cx.kernel(move |io| {
            let y = io.output(0)?.into_bytes();
            kernel.quantize(
                io.executor(),
                &quantization(io, codes)?,
                io.param(inner) as usize,
                io.read(0)?,
                y,
            );
            Ok(())
        })
    }
}

/// `(x − zero_point)·scale`.
pub struct DequantizeLinear {
    /// Which elements share a scale.
    pub granularity: Granularity,
    output_type: Option<DType>,
}

impl DequantizeLinear {
    pub(super) fn parse(attrs: &Attrs) -> Result<Self> {
        Ok(Self {
            granularity: Granularity::parse(attrs)?,
            output_type: optional_type(attrs, "output_dtype")?,
        })
    }
}

impl Op for DequantizeLinear {
    type Geometry = Dim;

    fn expand(&self, inputs: &Operands, b: &Builder) -> Result<()> {
        inputs.dtype_in(0, |dtype| is_code(dtype) || dtype == DType::I32)?;
        let (codes, scale) = (inputs.same_dtype(0, [2])?, inputs.dtype_in(1, DType::is_float)?);
        let result = self.output_type.unwrap_or(scale);
        if [scale, result] == [DType::F32; 2] && is_byte(codes) && self.granularity.block == 0 {
            return Ok(());
        }
        let mut y = input_as(inputs, b, 0, DType::F32)?;
        for (operator, index) in [("Sub", 2), ("Mul", 1)].into_iter().filter(|&(_, index)| inputs.has(index))
        {
            y = b.apply(operator, &[&y, &self.granularity.spread(inputs, b, index, DType::F32)?]);
        }
        b.define(0, &convert(b, &y, DType::F32, result));
        Ok(())
    }

    fn infer(&self, cx: &mut Infer) -> Result<Dim> {
        self.granularity.infer(cx, DType::F32)
    }

    fn lower(&self, inner: &Dim, cx: &mut Lower) -> Result<Lowered> {
        let (kernel, inner) = (Quantize::select(cx.target()), cx.param(inner));
        cx.uses(kernel.id());
        cx.kernel(move |io| {
            let (x, y) = (io.input(0)?, io.write(0)?);
            kernel.dequantize(
                io.executor(),
                &quantization(io, x.dtype())?,
                io.param(inner) as usize,
                x.as_bytes(),
                y,
            );
            Ok(())
        })
    }
}
