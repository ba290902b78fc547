//! The form of `raw_data`, where elements narrower than a byte are a stream of bits, lowest first.

use sardonyx_ir::{Result, error};
use sardonyx_tensor::{Buffer, Bytes, DType, Tensor};

#[cfg(target_endian = "big")]
compile_error!("tensors are used in place, so the target must be little-endian like the file format");

/// The bytes that `count` elements take in a file.
pub fn packed_len(dtype: DType, count: usize) -> u64 {
    (count as u128 * dtype.bits() as u128).div_ceil(8) as u64
}

/// The tensor for `bytes`, which have the [`packed_len`]. They are shared where they can be.
pub fn unpack(dtype: DType, shape: &[usize], bytes: Bytes) -> Result<Tensor> {
    let unpack: fn(&[u8], &mut [u8]) = match dtype.bits() {
        2 => unpack_groups::<2, 1, 4>,
        4 => unpack_groups::<4, 1, 2>,
        6 => unpack_groups::<6, 3, 4>,
        _ if dtype == DType::Bool && bytes.iter().fold(0, |bits, byte| bits | byte) > 1 => {
            |bytes, bools| bools.iter_mut().zip(bytes).for_each(|(bool, &byte)| *bool = byte.min(1))
        }
        _ => return Ok(Tensor::from_bytes(dtype, shape, bytes)?),
    };
    let mut elements = Buffer::zeroed(shape.iter().product())?;
    unpack(&bytes, elements.as_mut_bytes());
    bytes.release_pages();
    Ok(Tensor::from_bytes(dtype, shape, elements.into())?)
}

/// Unpacks each `BYTES` bytes to `COUNT` elements of `BITS` bits.
fn unpack_groups<const BITS: usize, const BYTES: usize, const COUNT: usize>(
    packed: &[u8],
    elements: &mut [u8],
) {
    let group = |bytes: &[u8]| -> [u8; COUNT] {
        let word = bytes.iter().rev().fold(0u32, |word, &byte| word << 8 | u32::from(byte));
        std::array::from_fn(|index| (word >> (index * BITS)) as u8 & ((1 << BITS) - 1))
    };
    let (groups, rest) = elements.as_chunks_mut::<COUNT>();
    let (whole, last) = packed.split_at(groups.len() * BYTES);
    groups.iter_mut().zip(whole.as_chunks::<BYTES>().0).for_each(|(out, bytes)| *out = group(bytes));
    rest.copy_from_slice(&group(last)[..rest.len()]);
}

/// A tensor's elements as `raw_data`. They are shared unless they are narrower than a byte.
pub fn pack(tensor: Tensor) -> Result<Bytes> {
    let bits = tensor.dtype().bits();
    if bits.is_multiple_of(8) {
        return tensor.into_bytes().ok_or_else(|| error!(Internal, "strings have no raw form"));
    }
    let mut packed = Buffer::zeroed(packed_len(tensor.dtype(), tensor.len()) as usize)?;
    // Eight elements fill exactly `bits` bytes.
    for (out, elements) in packed.as_mut_bytes().chunks_mut(bits).zip(tensor.as_bytes().chunks(8)) {
        let word =
            elements.iter().rev().fold(0, |word, &code| word << bits | u64::from(code) & ((1 << bits) - 1));
        out.copy_from_slice(&u64::to_le_bytes(word)[..out.len()]);
    }
    Ok(packed.into())
}
