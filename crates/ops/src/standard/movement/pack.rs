//! Pack and Unpack.

use crate::support::indexed::copy_grain;
use crate::support::prelude::*;

/// How codes are stored along an axis: each `group` of them is a number in base `radix`, and these numbers,
/// of `width` bits each, form a stream of bits, lowest first.
#[derive(Clone, Copy)]
struct Coding {
    axis: i64,
    radix: u64,
    group: usize,
    width: usize,
}

impl Coding {
    fn parse(attrs: &Attrs) -> Result<Self> {
        let (radix, group) =
            match (attrs.get::<usize>("bits")?, attrs.get::<usize>("radix")?, attrs.get("group_size")?) {
                (Some(bits @ 1..=8), None, None) => (1 << bits, 1usize),
                (None, Some(radix @ 2..=256), Some(group @ 1..=63)) => (radix as u64, group),
                _ => bail!(
                    InvalidModel,
                    "give either bits from 1 to 8, or a radix from 2 to 256 and a group_size below 64"
                ),
            };
        let numbers = (radix as i64).checked_pow(group as u32);
        let numbers = numbers
            .ok_or_else(|| error!(InvalidModel, "{group} digits of base {radix} do not fit in an int64"))?;
        Ok(Self { axis: attrs.or("axis", -1)?, radix, group, width: (numbers - 1).ilog2() as usize + 1 })
    }

    fn words(&self, codes: &Dim, word: DType) -> Dim {
        (codes.ceil_div(self.group) * self.width as i64).ceil_div(word.bits())
    }
}

fn is_word(dtype: DType) -> bool {
    matches!(dtype, DType::U8 | DType::U32)
}

/// The places of the bytes of one row along `axis` of a tensor, in order.
fn row_bytes(dtype: DType, shape: &[usize], axis: usize, row: usize) -> impl Iterator<Item = usize> + use<> {
    let ((_, length, inner), size) = (around_axis(shape, axis), dtype.size());
    let first = row / inner * length * inner + row % inner;
    (0..length * size).map(move |byte| (first + byte / size * inner) * size + byte % size)
}

/// Packs small codes into words. Its geometry is the axis.
pub struct Pack {
    coding: Coding,
    word: DType,
}

impl Pack {
    pub(super) fn parse(attrs: &Attrs) -> Result<Self> {
        let word = attrs.or("output_type", DType::U8)?;
        ensure!(is_word(word), InvalidModel, "output_type cannot be {word}");
        Ok(Self { coding: Coding::parse(attrs)?, word })
    }
}

impl Op for Pack {
    type Geometry = usize;

    fn infer(&self, cx: &mut Infer) -> Result<usize> {
        cx.dtype_in(0, |dtype| dtype == DType::U8)?;
        let mut shape = cx.shape(0)?.to_vec();
        let axis = resolve_axis(self.coding.axis, shape.len())?;
        shape[axis] = self.coding.words(&shape[axis], self.word);
        cx.output(0, self.word, shape);
        Ok(axis)
    }

    fn lower(&self, &axis: &usize, cx: &mut Lower) -> Result<Lowered> {
        let (Coding { radix, group, width, .. }, word) = (self.coding, self.word);
        cx.kernel(move |io| {
            let (shape, codes, y) = (io.input(0)?.shape(), io.read::<u8>(0)?, io.output(0)?);
            if let Some(code) = codes.iter().find(|&&code| u64::from(code) >= radix) {
                bail!(InvalidInput, "code {code} is not below {radix}");
            }
            let ((outer, _, inner), packed_shape, bytes) =
                (around_axis(shape, axis), y.shape(), y.into_bytes());
            for row in 0..outer * inner {
                let mut digits = row_bytes(DType::U8, shape, axis, row).map(|at| u64::from(codes[at]));
                let (mut stream, mut bits) = (0u128, 0);
                for at in row_bytes(word, packed_shape, axis, row) {
                    while bits < 8 {
                        let number: u64 = (0..group as u32)
                            .zip(&mut digits)
                            .map(|(place, digit)| digit * radix.pow(place))
                            .sum();
                        (stream, bits) = (stream | u128::from(number) << bits, bits + width);
                    }
                    bytes[at] = stream as u8;
                    (stream, bits) = (stream >> 8, bits - 8);
                }
            }
            Ok(())
        })
    }
}

/// Unpacks words into small codes. Its geometry is the axis.
pub struct Unpack(Coding);

impl Unpack {
    pub(super) fn parse(attrs: &Attrs) -> Result<Self> {
        Coding::parse(attrs).map(Self)
    }
}

impl Op for Unpack {
    type Geometry = usize;

    fn infer(&self, cx: &mut Infer) -> Result<usize> {
        let (word, mut shape, count) = (cx.dtype_in(0, is_word)?, cx.shape(0)?.to_vec(), cx.dim(1)?);
        let axis = resolve_axis(self.0.axis, shape.len())?;
        cx.require(count.ge(0), "the count cannot be negative")?;
        cx.require_equal(
            &shape[axis],
            self.0.words(&count, word),
            "the words must hold exactly the count of codes",
        )?;
        shape[axis] = count;
        cx.output(0, DType::U8, shape);
        Ok(axis)
    }

    fn lower(&self, &axis: &usize, cx: &mut Lower) -> Result<Lowered> {
        let (Coding { radix, group, width, .. }, is_last) = (self.0, axis + 1 == cx.rank(0)?);
        if is_last && group == 1 && radix == 1 << width && matches!(width, 2 | 4) {
            return cx.kernel(if width == 4 { unpack_rows::<2> } else { unpack_rows::<4> });
        }
        cx.kernel(move |io| {
            let (x, y) = (io.input(0)?, io.output(0)?);
            let ((outer, _, inner), shape, codes) = (around_axis(x.shape(), axis), y.shape(), y.into_bytes());
            for row in 0..outer * inner {
                let mut bytes = row_bytes(x.dtype(), x.shape(), axis, row).map(|at| x.as_bytes()[at]);
                let (mut stream, mut bits, mut number) = (0u128, 0, 0);
                for (index, at) in row_bytes(DType::U8, shape, axis, row).enumerate() {
                    if index % group == 0 {
                        while bits < width {
                            (stream, bits) =
                                (stream | u128::from(bytes.next().unwrap_or(0)) << bits, bits + 8);
                        }
                        number = stream as u64 & ((1 << width) - 1);
                        (stream, bits) = (stream >> width, bits - width);
                        ensure!(
                            number < radix.pow(group as u32),
                            InvalidInput,
                            "{number} is not {group} digits of base {radix}"
                        );
                    }
                    (codes[at], number) = ((number % radix) as u8, number / radix);
                }
            }
            Ok(())
        })
    }
}

/// Unpacks rows whose every byte holds `N` codes, as quantised weights do.
fn unpack_rows<const N: usize>(io: &mut Io) -> Result<()> {
    let (x, y) = (io.input(0)?, io.output(0)?);
    let len = y.shape()[x.rank() - 1];
    let (stride, x) = (x.as_bytes().len() / (y.len() / len), x.as_bytes());
    let codes = |byte: u8| std::array::from_fn::<u8, N, _>(|at| byte >> (8 / N * at) & ((1 << (8 / N)) - 1));
    io.executor().parallel_chunks("unpack", y.into_bytes(), len, copy_grain(len), |first, rows| {
        for (row, bytes) in rows.chunks_exact_mut(len).zip(x[first * stride..].chunks_exact(stride)) {
            let (whole, rest) = row.as_chunks_mut::<N>();
            whole.iter_mut().zip(bytes).for_each(|(own, &byte)| *own = codes(byte));
            rest.iter_mut().enumerate().for_each(|(at, code)| *code = codes(bytes[whole.len()])[at]);
        }
    });
    Ok(())
}
