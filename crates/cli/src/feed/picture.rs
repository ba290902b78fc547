//! Pictures, resized and laid out for an input. The model's own operators do the work.

use std::io::Cursor;

use clap::{Args, ValueEnum};
use image::ImageDecoder;
use image::codecs::jpeg::JpegDecoder;
use sardonyx::model::ValueInfo;
use sardonyx::tools::apply;
use sardonyx::{DType, Result, Tensor};
use sardonyx_ir::{bail, ensure, error};

use super::Reader;
use super::fit::{dtype_of, sizes_of};
use crate::tensors::{cast, operator};

/// The most pixels of a picture, before and after resizing.
const MOST_PIXELS: usize = 1 << 27;

/// How to turn a picture into numbers: `(pixel * scale - mean) / std`.
#[derive(Args)]
pub struct PictureOptions {
    /// What to multiply pixels of 0 to 255 by [default: 1/255 for floats, 1 for integers]
    #[arg(long, value_name = "FACTOR", value_parser = parse_number, allow_hyphen_values = true, help_heading = "Pictures")]
    scale: Option<f32>,
    /// What to subtract then: one number, or one for each of the input's channels
    #[arg(long, value_name = "R,G,B", value_parser = parse_number, value_delimiter = ',', allow_hyphen_values = true, help_heading = "Pictures")]
    mean: Vec<f32>,
    /// What to divide by last
    #[arg(long, value_name = "R,G,B", value_parser = parse_number, value_delimiter = ',', help_heading = "Pictures")]
    std: Vec<f32>,
    /// The size to give an input that takes any [default: the picture's own]
    #[arg(long, value_name = "WIDTHxHEIGHT", value_parser = parse_size, help_heading = "Pictures")]
    size: Option<[usize; 2]>,
    /// How to fit a picture of other proportions
    #[arg(long, value_enum, value_name = "HOW", default_value_t, help_heading = "Pictures")]
    resize: Resize,
    /// Put blue first and red last, as OpenCV does
    #[arg(long, help_heading = "Pictures")]
    bgr: bool,
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
enum Resize {
    /// Keep all of it
    #[default]
    Stretch,
    /// Keep its proportions, and take the middle
    Crop,
}

fn parse_number(text: &str) -> Result<f32, String> {
    let (above, below) = text.split_once('/').unwrap_or((text, "1"));
    let value = above.trim().parse::<f32>().ok().zip(below.trim().parse::<f32>().ok()).map(|(a, b)| a / b);
    value
        .filter(|value| value.is_finite())
        .ok_or_else(|| "expected a number, such as 0.5 or 1/255".to_owned())
}

/// Gives the height first.
fn parse_size(text: &str) -> Result<[usize; 2], String> {
    let (width, height) = text.split_once(['x', 'X']).unwrap_or((text, text));
    let [height, width] =
        [height, width].map(|side| side.trim().parse::<u16>().ok().filter(|&side| side > 0));
    height
        .zip(width)
        .map(|sides| <[u16; 2]>::from(sides).map(usize::from))
        .ok_or_else(|| "expected a size such as 640x480".to_owned())
}

/// Where an input has its channels, and what it fixes.
struct Layout {
    channels: usize,
    channels_first: bool,
    sides: [Option<usize>; 2],
    rank: usize,
}

impl Layout {
    fn of(input: &ValueInfo) -> Option<Self> {
        let sizes = sizes_of(input).unwrap_or(vec![None; 4]);
        let (channels, channels_first, sides) = match sizes[sizes.len().saturating_sub(3)..] {
            [Some(channels @ (1 | 3)), height, width] => (channels, true, [height, width]),
            [height, width, Some(channels @ (1 | 3))] => (channels, false, [height, width]),
            [None, height, width] if sizes.len() > 3 => (3, true, [height, width]),
            [None, height, width] | [height @ Some(2..), width] => (1, true, [height, width]),
            // A network without convolutions takes a square of greys as one row.
            [_, Some(len @ 16..)] if len.isqrt().pow(2) == len => (1, true, [Some(len.isqrt()); 2]),
            _ => return None,
        };
        let has_one_item =
            sizes[..sizes.len().saturating_sub(3)].iter().all(|size| size.is_none_or(|size| size == 1));
        has_one_item.then_some(Self { channels, channels_first, sides, rank: sizes.len() })
    }
}

fn ints(values: &[usize]) -> Tensor {
    Tensor::vector(values.iter().map(|&value| value as i64).collect())
}

/// Rows, columns and channels of bytes, the right way up.
fn decoded(file: Vec<u8>, format: &str) -> Result<Tensor> {
    let mut orientation = 1;
    if let Ok(mut jpeg) = JpegDecoder::new(Cursor::new(&file)) {
        // The decoder would fill in what is missing with grey.
        let marker = |code: u8| file.windows(2).rposition(|pair| pair == [0xff, code]);
        ensure!(marker(0xd9) > marker(0xda), Format, "the picture is cut short");
        orientation = jpeg.orientation().map_or(1, |own| own.to_exif());
    }
    let decoder = operator("ImageDecoder").with("pixel_format", format);
    let mut pixels = apply(decoder, &[Some(&Tensor::vector(file))])
        .map_err(|cause| error!(Format, "{}", cause.message()))?;
    ensure!(
        pixels.shape()[0] * pixels.shape()[1] <= MOST_PIXELS,
        Limit,
        "the picture has more than {MOST_PIXELS} pixels"
    );
    if orientation > 4 {
        pixels = apply(operator("Transpose").with("perm", vec![1i64, 0, 2]), &[Some(&pixels)])?;
    }
    for (axis, orientations) in [(0, [3, 4, 7, 8]), (1, [2, 3, 6, 7])] {
        if orientations.contains(&orientation) {
            let [start, end, axis, step] = [-1, i64::MIN, axis, -1].map(|value| Tensor::vector(vec![value]));
            pixels = apply(operator("Slice"), &[&pixels, &start, &end, &axis, &step].map(Some))?;
        }
    }
    Ok(pixels)
}

/// Floats of another height and width. Each takes in all the pixels that it covers, as in Pillow.
fn resized(mut pixels: Tensor, [height, width]: [usize; 2], how: Resize) -> Result<Tensor> {
    let &[rows, columns, channels] = pixels.shape() else { bail!(Internal, "a picture has three axes") };
    if how == Resize::Crop {
        let kept =
            [rows.min(columns * height / width), columns.min(rows * width / height)].map(|side| side.max(1));
        let start = [(rows - kept[0]) / 2, (columns - kept[1]) / 2];
        pixels = apply(
            operator("Slice"),
            &[&pixels, &ints(&start), &ints(&[start[0] + kept[0], start[1] + kept[1]])].map(Some),
        )?;
    }
    let resize = operator("Resize").with("mode", "linear").with("antialias", 1).with("exclude_outside", 1);
    apply(resize, &[Some(&cast(&pixels, DType::F32)?), None, None, Some(&ints(&[height, width, channels]))])
}

impl Reader<'_> {
    pub(super) fn picture(&self, file: Vec<u8>, input: &ValueInfo) -> Result<Tensor> {
        let (options, name, dtype) =
            (&self.sources.picture, &input.name, dtype_of(input).unwrap_or(DType::F32));
        if dtype == DType::U8 && sizes_of(input).is_some_and(|sizes| sizes == [None]) {
            self.note(format_args!("input `{name}` takes the bytes of the file as they are"));
            return Ok(Tensor::vector(file));
        }
        let Some(Layout { channels, channels_first, sides, rank }) = Layout::of(input) else {
            bail!(InvalidInput, "input {input} has no axes for a picture's rows, columns and 1 or 3 channels")
        };
        let format = if channels == 1 {
            "Grayscale"
        } else if options.bgr {
            "BGR"
        } else {
            "RGB"
        };
        let pixels = decoded(file, format)?;
        let own = [pixels.shape()[0], pixels.shape()[1]];
        let wanted = match (sides, options.size) {
            ([Some(height), None], None) => [height, (own[1] * height / own[0]).max(1)],
            ([None, Some(width)], None) => [(own[0] * width / own[1]).max(1), width],
            (_, size) => [0, 1].map(|axis| sides[axis].unwrap_or(size.unwrap_or(own)[axis])),
        };
        let [height, width] = wanted;
        ensure!(
            (1..=MOST_PIXELS).contains(&height.saturating_mul(width)),
            Limit,
            "a picture cannot be {width}x{height}"
        );
        let mut values =
            if wanted == own { cast(&pixels, DType::F32)? } else { resized(pixels, wanted, options.resize)? };

        let scale = options.scale.unwrap_or(if dtype.is_float() { 1.0 / 255.0 } else { 1.0 });
        ensure!(!options.std.contains(&0.0), InvalidInput, "--std must not be zero");
        for (op_type, option, numbers) in
            [("Mul", "scale", &[scale][..]), ("Sub", "mean", &options.mean), ("Div", "std", &options.std)]
        {
            let count = numbers.len();
            ensure!(
                count <= 1 || count == channels,
                InvalidInput,
                "--{option} has {count} numbers, but input `{name}` has {channels} channels"
            );
            if count > 0 {
                values = apply(operator(op_type), &[Some(&values), Some(&Tensor::vector(numbers.to_vec()))])?;
            }
        }
        let ends = |pixel: f32| {
            let at = |numbers: &[f32], channel: usize, default| {
                numbers.get(channel).or(numbers.first()).copied().unwrap_or(default)
            };
            (0..channels).map(move |channel| {
                (pixel * scale - at(&options.mean, channel, 0.0)) / at(&options.std, channel, 1.0)
            })
        };
        let (low, high) =
            ends(0.0).chain(ends(255.0)).fold((f32::MAX, f32::MIN), |(a, b), x| (a.min(x), b.max(x)));
        if !dtype.is_float() {
            values = apply(operator("Round"), &[Some(&values)])?;
            let extremes = Tensor::vector(vec![low.round(), high.round()]);
            let is_held = cast(&cast(&extremes, dtype)?, DType::F32)? == extremes;
            ensure!(
                is_held,
                InvalidInput,
                "input `{name}` is {dtype}, which cannot hold {low} to {high}: see --scale and --mean"
            );
        }
        if channels_first {
            values = apply(operator("Transpose").with("perm", vec![2i64, 0, 1]), &[Some(&values)])?;
        }
        let is_row =
            rank == 2 && sizes_of(input).is_some_and(|sizes| sizes[1] != Some(width) && sizes[1].is_some());
        let padded = [&[1; 32][..], values.shape()].concat();
        let shape = if is_row { vec![1, height * width] } else { padded[padded.len() - rank..].to_vec() };

        let verb = if options.resize == Resize::Crop { "cropped and resized" } else { "resized" };
        let resizing =
            if wanted == own { String::new() } else { format!(", {verb} from {}x{}", own[1], own[0]) };
        let format = if channels == 1 { "greys" } else { format };
        let round = |value: f32| (value * 100.0).round() / 100.0;
        self.note(format_args!(
            "input `{name}` is the picture as {shape:?}{resizing}, with {format} from {} to {} (see --scale, --mean and --std)",
            round(low),
            round(high)
        ));
        cast(&values.reshaped(&shape)?, dtype)
    }
}
