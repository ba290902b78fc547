//! ImageDecoder.

use std::io::Cursor;

use image::buffer::ConvertBuffer;
use image::{DynamicImage, ImageDecoder as _, ImageReader, ImageResult, Limits, RgbImage};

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
            let image = decode(io.read(0)?)
                .map_err(|cause| error!(InvalidInput, "the image cannot be decoded: {cause}"))?;
            let (shape, mut pixels) =
                ([image.height() as usize, image.width() as usize, channels], image.into_raw());
            match format {
                Format::Rgb => {}
                Format::Bgr => pixels.chunks_exact_mut(3).for_each(<[u8]>::reverse),
                Format::Grey => pixels = try_collect(pixels.as_chunks().0.iter().map(luma))?,
            }
            io.set(0, Tensor::new(&shape, pixels)?)
        })
    }
}

fn decode(file: &[u8]) -> ImageResult<RgbImage> {
    let (mut reader, mut limits) =
        (ImageReader::new(Cursor::new(file)).with_guessed_format()?, Limits::default());
    reader.limits(limits.clone());
    claim(2 * file.len());
    let decoder = reader.into_decoder()?;
    limits.reserve(decoder.total_bytes())?;
    // Beside its result, a decoder may hold wider coefficients, and the conversion a copy.
    claim(4 * decoder.total_bytes() as usize);
    // `into_rgb8` would do for all, but it is compiled with the `image` crate, which release builds do not optimise.
    Ok(match DynamicImage::from_decoder(decoder)? {
        DynamicImage::ImageLuma8(image) => image.convert(),
        DynamicImage::ImageLumaA8(image) => image.convert(),
        DynamicImage::ImageRgba8(image) => image.convert(),
        other => other.into_rgb8(),
    })
}

/// The brightness by ITU-R BT.601.
fn luma(&[red, green, blue]: &[u8; 3]) -> u8 {
    ((u32::from(red) * 299 + u32::from(green) * 587 + u32::from(blue) * 114 + 500) / 1000) as u8
}
