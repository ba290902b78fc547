//! NumPy's formats: `.npy` for one array, and `.npz`, an archive of them.

use std::io::{Cursor, Read, Write};

use npyz::{Endianness, NpyHeader, Order, TypeChar};
use sardonyx::{DType, Result, Tensor};
use sardonyx_ir::{bail, ensure, error};
use sardonyx_tensor::element_count;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::{Named, cast, reverse_axes};
use crate::report::note;

pub const MAGIC: &[u8] = b"\x93NUMPY";

/// The types that NumPy has, each with the letter of its kind.
const KINDS: [(&str, &[DType]); 5] = {
    use DType::*;
    [
        ("b", &[Bool]),
        ("i", &[I8, I16, I32, I64]),
        ("u", &[U8, U16, U32, U64]),
        ("f", &[F16, F32, F64]),
        ("c", &[C64, C128]),
    ]
};

pub fn read_npy(mut file: &[u8]) -> Result<Tensor> {
    let header =
        NpyHeader::from_reader(&mut file).map_err(|cause| error!(Format, "not a NumPy array: {cause}"))?;
    ensure!(
        !header.uses_pickled_array(),
        Unsupported,
        "the array holds Python objects; save it with a numeric or str type"
    );
    let npyz::DType::Plain(stored) = header.dtype() else {
        bail!(Unsupported, "the array has a structured type")
    };
    let mut shape: Vec<usize> = header.shape().iter().map(|&size| size as usize).collect();
    if header.order() == Order::Fortran {
        shape.reverse();
    }
    let (kind, size, count) =
        (stored.type_char(), stored.num_bytes().unwrap_or(usize::MAX), element_count(&shape)?);
    let data = count
        .checked_mul(size)
        .and_then(|bytes| file.get(..bytes))
        .filter(|_| size > 0 || count <= file.len());
    let mut data =
        data.ok_or_else(|| error!(Format, "the array of shape {:?} is cut short", header.shape()))?.to_vec();
    let word = match kind {
        TypeChar::Complex => size / 2,
        TypeChar::UnicodeStr => 4,
        _ => size,
    };
    if stored.endianness() == Endianness::Big {
        data.chunks_exact_mut(word.max(1)).for_each(<[u8]>::reverse);
    }
    let tensor = if matches!(kind, TypeChar::UnicodeStr | TypeChar::ByteStr) {
        let texts =
            (0..count).map(|index| text(&data[index * size..][..size], kind)).collect::<Option<Vec<_>>>();
        Tensor::new(&shape, texts.ok_or_else(|| error!(Format, "a string is not valid Unicode"))?)?
    } else {
        let mut family =
            KINDS.iter().filter(|(letter, _)| *letter == kind.to_str()).flat_map(|(_, family)| *family);
        let dtype = family
            .find(|dtype| dtype.size() == size)
            .ok_or_else(|| error!(Unsupported, "ONNX has no type like `{stored}`"))?;
        Tensor::from_bytes(*dtype, &shape, data.into())?
    };
    if header.order() == Order::Fortran { reverse_axes(&tensor) } else { Ok(tensor) }
}

fn text(padded: &[u8], kind: TypeChar) -> Option<String> {
    let text = match kind {
        TypeChar::ByteStr => String::from_utf8(padded.to_vec()).ok()?,
        _ => padded
            .as_chunks()
            .0
            .iter()
            .map(|&code| char::from_u32(u32::from_le_bytes(code)))
            .collect::<Option<_>>()?,
    };
    Some(text.trim_end_matches('\0').to_owned())
}

pub fn read_npz(file: &[u8]) -> Result<Named> {
    let damaged = |cause: &dyn std::fmt::Display| error!(Format, "not a readable NumPy file: {cause}");
    let mut archive = ZipArchive::new(Cursor::new(file)).map_err(|cause| damaged(&cause))?;
    let arrays = (0..archive.len()).map(|index| {
        let (mut entry, mut bytes) = (archive.by_index(index).map_err(|cause| damaged(&cause))?, Vec::new());
        entry.read_to_end(&mut bytes).map_err(|cause| damaged(&cause))?;
        let name = String::from_utf8_lossy(entry.name_raw());
        let name = name.strip_suffix(".npy").unwrap_or(&name);
        Ok((
            name.to_owned(),
            read_npy(&bytes).map_err(|error| error.while_doing(format_args!("array `{name}`")))?,
        ))
    });
    arrays.collect()
}

/// The header and the data of an `.npy` file.
fn encode(name: &str, tensor: &Tensor) -> Result<(Vec<u8>, Tensor)> {
    let dtype = tensor.dtype();
    let (descriptor, data) = if let Ok(strings) = tensor.as_slice::<String>() {
        let width = strings.iter().map(|text| text.chars().count()).fold(1, usize::max);
        let codes = strings
            .iter()
            .flat_map(|text| text.chars().map(u32::from).chain(std::iter::repeat(0)).take(width));
        (format!("U{width}"), Tensor::vector(codes.collect::<Vec<u32>>()))
    } else if let Some((letter, _)) = KINDS.iter().find(|(_, family)| family.contains(&dtype)) {
        (format!("{letter}{}", dtype.size()), tensor.clone())
    } else {
        let wider = if dtype.is_float() { DType::F32 } else { DType::I8 };
        note(format_args!("writing `{name}` as {wider}, since NumPy has no {dtype}"));
        return encode(name, &cast(tensor, wider)?);
    };
    let shape: String = tensor.shape().iter().map(|size| format!("{size},")).collect();
    let fields = format!("{{'descr': '<{descriptor}', 'fortran_order': False, 'shape': ({shape})}}");
    // The data starts on a multiple of 64, after the magic, the version, the length and a newline.
    let width = (fields.len() + MAGIC.len() + 5).next_multiple_of(64) - MAGIC.len() - 5;
    let fields = format!("{fields:width$}\n");
    Ok(([MAGIC, &[1, 0], &(fields.len() as u16).to_le_bytes(), fields.as_bytes()].concat(), data))
}

/// An `.npz` file with each tensor under its name.
pub fn write_npz(tensors: &Named) -> Result<Vec<u8>> {
    let failed = |cause: &dyn std::fmt::Display| error!(Io, "cannot make the archive: {cause}");
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(true);
    for (name, tensor) in tensors {
        let (header, data) = encode(name, tensor)?;
        archive.start_file(format!("{name}.npy"), options).map_err(|cause| failed(&cause))?;
        archive
            .write_all(&header)
            .and_then(|()| archive.write_all(data.as_bytes()))
            .map_err(|cause| failed(&cause))?;
    }
    Ok(archive.finish().map_err(|cause| failed(&cause))?.into_inner())
}
