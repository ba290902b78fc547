//! ImageDecoder.

use crate::support::prelude::*;

/// Decodes a BMP, JPEG, PNG, PNM, TIFF or WebP file to rows, columns and channels.
pub struct ImageDecoder {
    format: Format,
}

#[derive(Clone, Copy, PartialEq)]
enum Format {
    Rgb,
    Bgr,
    Grey,
}

impl ImageDecoder {
    pub(super) fn parse(attrs: &Attrs) -> Result<Self> {
        let formats = [("RGB", Format::Rgb), ("BGR", Format::Bgr), ("Grayscale", Format::Grey)];
        Ok(Self { format: attrs.choice("pixel_format", &formats)? })
    }

    fn channels(&self) -> usize {
        if self.format == Format::Grey { 1 } else { 3 }
    }
}

impl Op for ImageDecoder {
    type Geometry = ();

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        let shape = [cx.fresh("image_height", None), cx.fresh("image_width", None), self.channels().into()];
        cx.output(0, DType::U8, shape);
        cx.dtype_in(0, |dtype| dtype == DType::U8).map(drop)
    }

    fn lower(&self, _: &(), cx: &mut Lower) -> Result<Lowered> {
        let (format, channels) = (self.format, self.channels());
        cx.kernel(move |io| {
            let image = image::load_from_memory(io.read(0)?);
            let image = image
                .map_err(|cause| error!(InvalidInput, "the image cannot be decoded: {cause}"))?
                .into_rgb8();
            let (shape, mut pixels) =
                ([image.height() as usize, image.width() as usize, channels], image.into_raw());
            match format {
                Format::Rgb => {}
                Format::Bgr => pixels.chunks_exact_mut(3).for_each(<[u8]>::reverse),
                Format::Grey => pixels = pixels.as_chunks().0.iter().map(luma).collect(),
            }
            io.set(0, Tensor::new(&shape, pixels)?)
        })
    }
}

/// The brightness by ITU-R BT.601.
fn luma(&[red, green, blue]: &[u8; 3]) -> u8 {
    ((u32::from(red) * 299 + u32::from(green) * 587 + u32::from(blue) * 114 + 500) / 1000) as u8
}
