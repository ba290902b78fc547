//! DequantizePacked.

use super::gguf::{FORMATS, Format};
use crate::support::prelude::*;

pub(super) struct DequantizePacked {
    format: &'static Format,
    shape: Vec<usize>,
    output_type: DType,
}

impl DequantizePacked {
    pub fn parse(attrs: &Attrs) -> Result<Self> {
        let (name, shape): (&str, Vec<usize>) = (attrs.require("format")?, attrs.require("shape")?);
        let format = FORMATS.iter().find(|format| name.strip_prefix("gguf:") == Some(format.name));
        let format = format.ok_or_else(|| error!(Unsupported, "format `{name}` is not supported"))?;
        let is_whole = shape.last().is_some_and(|len| len % format.elements == 0);
        ensure!(is_whole, InvalidModel, "the last axis must be whole blocks of {} elements", format.elements);
        Ok(Self { format, shape, output_type: attrs.or("output_dtype", DType::F32)? })
    }
}

impl Op for DequantizePacked {
    type Geometry = ();

    fn expand(&self, inputs: &Operands, b: &Builder) -> Result<()> {
        if self.output_type != DType::F32 {
            let floats =
                b.op("DequantizePacked", &[&inputs.name(0)]).attrs_of(inputs.node(), &["format", "shape"]);
            b.define(0, &b.cast(&floats.out(), self.output_type));
        }
        Ok(())
    }

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        cx.output(0, DType::F32, self.shape.iter().copied());
        cx.dtype_in(0, |dtype| dtype == DType::U8)?;
        let bytes = Dim::product(self.shape.iter().copied()).floor_div(self.format.elements)
            * self.format.bytes as i64;
        cx.require_equal(&cx.shape_of_rank::<1>(0)?[0], bytes, "the bytes must be exactly those of the shape")
            .map(drop)
    }

    fn lower(&self, (): &(), cx: &mut Lower) -> Result<Lowered> {
        let &Format { elements, bytes, decode, .. } = self.format;
        cx.kernel(move |io| {
            let x = io.read::<u8>(0)?;
            io.executor().parallel_chunks(
                "dequantize",
                io.write(0)?,
                elements,
                8192 / elements,
                |first, values| {
                    for (block, values) in x[first * bytes..].chunks(bytes).zip(values.chunks_mut(elements)) {
                        decode(block, values);
                    }
                },
            );
            Ok(())
        })
    }
}
