//! NumPy's formats: `.npy` for one array, and `.npz`, an archive of them.

use std::io::{Cursor, Read, Write};

use sardonyx::{DType, Result, Tensor};
use sardonyx_ir::{ensure, error};
use sardonyx_tensor::{Buffer, claim, element_count, try_claim, try_collect, try_collect_results};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::npy_header::{Header, MAGIC};
use super::{Named, cast, reverse_axes};
use crate::report::note;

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

pub fn read_npy(file: &[u8]) -> Result<Tensor> {
    let (Header { type_name, is_big_endian, is_column_major, mut shape }, rest) = Header::split(file)?;
    ensure!(
        !type_name.starts_with('O'),
        Unsupported,
        "the array holds Python objects; save it with a numeric or str type"
    );
    let unknown = || error!(Unsupported, "ONNX has no type like `{type_name}`");
    let (kind, size) = type_name.split_at_checked(1).ok_or_else(unknown)?;
    let size = size.parse::<usize>().map_err(|_| unknown())?.saturating_mul(if kind == "U" { 4 } else { 1 });
    let count = element_count(&shape)?;
    let data = count
        .checked_mul(size)
        .and_then(|bytes| rest.get(..bytes))
        .filter(|_| size > 0 || count <= file.len());
    let mut data =
        Buffer::copy_of(data.ok_or_else(|| error!(Format, "the array of shape {shape:?} is cut short"))?)?;
    let word = match kind {
        "c" => size / 2,
        "U" => 4,
        "S" => 1,
        _ => size,
    };
    if is_big_endian {
        data.as_mut_bytes().chunks_exact_mut(word.max(1)).for_each(<[u8]>::reverse);
    }
    if is_column_major {
        shape.reverse();
    }
    let tensor = if matches!(kind, "U" | "S") {
        let invalid = || error!(Format, "a string is not valid Unicode");
        let texts =
            (0..count).map(|index| text(&data.as_bytes()[index * size..][..size], kind).ok_or_else(invalid));
        Tensor::new(&shape, try_collect_results(texts)?)?
    } else {
        let mut family = KINDS.iter().filter(|(letter, _)| *letter == kind).flat_map(|(_, family)| *family);
        let dtype = family.find(|dtype| dtype.size() == size).ok_or_else(unknown)?;
        Tensor::from_bytes(*dtype, &shape, data.into())?
    };
    if is_column_major { reverse_axes(&tensor) } else { Ok(tensor) }
}

fn text(padded: &[u8], kind: &str) -> Option<String> {
    claim(3 * padded.len());
    let text = match kind {
        "S" => String::from_utf8(padded.to_vec()).ok()?,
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
        (format!("U{width}"), Tensor::vector(try_collect(codes)?))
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

pub fn write_npy(name: &str, tensor: &Tensor) -> Result<Vec<u8>> {
    let (header, data) = encode(name, tensor)?;
    try_claim(data.as_bytes().len())?;
    Ok([&header, data.as_bytes()].concat())
}

/// An `.npz` file with each tensor under its name.
pub fn write_npz(tensors: &Named) -> Result<Vec<u8>> {
    let failed = |cause: &dyn std::fmt::Display| error!(Io, "cannot make the archive: {cause}");
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(true);
    let mut written = 0;
    for (name, tensor) in tensors {
        let (header, data) = encode(name, tensor)?;
        // The archive may double to take it.
        written += header.len() + data.as_bytes().len();
        try_claim(2 * written)?;
        archive.start_file(format!("{name}.npy"), options).map_err(|cause| failed(&cause))?;
        archive
            .write_all(&header)
            .and_then(|()| archive.write_all(data.as_bytes()))
            .map_err(|cause| failed(&cause))?;
    }
    Ok(archive.finish().map_err(|cause| failed(&cause))?.into_inner())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(fields: &str) -> Result<Tensor> {
        read_npy(
            &[MAGIC, &[2, 0], &(fields.len() as u32).to_le_bytes(), fields.as_bytes(), &[0; 24]].concat(),
        )
    }

    #[test]
    fn headers_of_other_writers_are_read() {
        for (fields, shape) in [
            (r#"{"shape":[2L,3L],"fortran_order":True,"descr":"=f4"}"#, &[2, 3][..]),
            ("{'descr' : 'i8' , 'fortran_order' : False , 'shape' : ( 3 , ) }", &[3]),
            ("{'descr': '|b1', 'fortran_order': False, 'shape': (), }", &[]),
        ] {
            assert_eq!(read(fields).unwrap().shape(), shape);
        }
    }

    #[test]
    fn hostile_headers_are_refused() {
        let (nested, huge) = ("[".repeat(5000), format!("({0}, {0})", 1u64 << 40));
        for (descr, shape, message) in [
            (&*nested, "()", "structured type"),
            ("'<f4'", &nested, "shape is missing or damaged"),
            ("'<f4'", "(-1,)", "shape is missing or damaged"),
            ("'<f4'", &huge, "too large"),
            ("'<U9223372036854775807'", "(2,)", "cut short"),
            ("'é4'", "()", "no type like"),
            ("'|O'", "()", "Python objects"),
        ] {
            let refusal = read(&format!("{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}}}"));
            assert!(refusal.unwrap_err().to_string().contains(message), "{message}");
        }
        assert!(read_npy(&[MAGIC, &[2, 0, 255, 255, 255, 255]].concat()).is_err());
    }
}
