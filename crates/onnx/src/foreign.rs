//! Recognises files that are mistaken for models.

use sardonyx_tensor::Bytes;

use crate::wire::{Span, WireType};

/// How much of a file is looked at.
const HEAD: usize = 1024;

const LFS_POINTER: &[u8] = b"version https://git-lfs";

/// Binary formats, by the offset and the bytes of their mark.
const MARKS: &[(usize, &[u8], &str)] = &[
    (0, b"\x1f\x8b", "a gzip archive (unpack it first)"),
    (0, b"BZh", "a bzip2 archive (unpack it first)"),
    (0, b"\xfd7zXZ\0", "an xz archive (unpack it first)"),
    (0, b"\x28\xb5\x2f\xfd", "a zstd archive (unpack it first)"),
    (0, b"7z\xbc\xaf\x27\x1c", "a 7z archive (unpack it first)"),
    (0, b"Rar!\x1a\x07", "a RAR archive (unpack it first)"),
    (0, b"\x89HDF\r\n", "an HDF5 file such as Keras saves (export the model to ONNX)"),
    (0, b"GGUF", "a GGUF model"),
    (0, b"\x93NUMPY", "a NumPy array"),
    (4, b"TFL3", "a TensorFlow Lite model (convert it to ONNX)"),
    (4, b"TORT", "a LoRA adapter, which holds weights but no graph"),
    (4, b"\0\0\0\0{\"", "a safetensors file, which holds weights but no graph"),
    (257, b"ustar", "a tar archive (unpack it first)"),
];

fn contains(bytes: &[u8], part: &[u8]) -> bool {
    bytes.windows(part.len()).any(|window| window.eq_ignore_ascii_case(part))
}

/// What a file that did not parse as a model is, as words to follow "the file is".
pub fn identify(file: &Bytes) -> Option<&'static str> {
    let head = &file[..file.len().min(HEAD)];
    let marked =
        |&&(offset, mark, _): &&(usize, &[u8], _)| head.get(offset..).is_some_and(|at| at.starts_with(mark));
    match head {
        [] => Some("empty"),
        [b'P', b'K', 3, 4, ..] if contains(head, b".pkl") => {
            Some("a PyTorch checkpoint in a zip archive (export the model to ONNX)")
        }
        [b'P', b'K', 3, 4, ..] => Some("a zip archive (unpack it first)"),
        [0x80, 2..=5, ..] => Some("a Python pickle such as PyTorch saves (export the model to ONNX)"),
        _ if head.iter().all(|&byte| byte == 0) => {
            Some("filled with zeros at its start, as after an incomplete download")
        }
        _ => text(head).or_else(|| MARKS.iter().find(marked).map(|mark| mark.2)).or_else(|| protobuf(file)),
    }
}

/// What stands in for a file of weights, if anything. Any bytes could be weights, so unless the file is
/// `too_short`, only an unmistakable mark counts.
pub fn placeholder(file: &[u8], too_short: bool) -> Option<&'static str> {
    let pointer = || file.len() <= HEAD && file.starts_with(LFS_POINTER);
    if too_short || pointer() { text(&file[..file.len().min(HEAD)]) } else { None }
}

fn text(head: &[u8]) -> Option<&'static str> {
    if head.iter().any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace()) {
        return None;
    }
    let text = head.strip_prefix(b"\xef\xbb\xbf").unwrap_or(head).trim_ascii_start();
    let is_html =
        [&b"<html"[..], b"<!doctype html", b"<head", b"<body"].iter().any(|tag| contains(text, tag));
    Some(match text {
        _ if text.starts_with(LFS_POINTER) => "a Git LFS pointer (fetch the real file with `git lfs pull`)",
        _ if contains(text, b"annex/objects/") => {
            "a git-annex pointer (fetch the real file with `git annex get`)"
        }
        _ if text.starts_with(b"outs:") => "a DVC pointer (fetch the real file with `dvc pull`)",
        _ if is_html => "an HTML web page (download the raw file that it shows)",
        [b'<', ..] if contains(text, b"opset_import") => {
            "a model in ONNX's text syntax (end its name in .onnxtxt)"
        }
        _ if contains(text, b"ir_version") || contains(text, b"irVersion") => {
            "a model printed as text or JSON (save it in binary form)"
        }
        [b'<', ..] => "an XML or HTML document",
        [b'{' | b'[', ..] => "a JSON document",
        [_, ..] if text.utf8_chunks().count() == 1 && text[0].is_ascii() => "plain text",
        _ => return None,
    })
}

/// Other protobuf messages, by the numbers and encodings of their outermost fields.
fn protobuf(file: &Bytes) -> Option<&'static str> {
    use WireType::{Delimited, Varint};
    let fields: Vec<_> = Span::new(file).fields().take(64).collect::<Result<_, _>>().ok()?;
    let has =
        |number, wire_type| fields.iter().any(|field| (field.number, field.wire_type) == (number, wire_type));
    let nests = |number| {
        let mut messages =
            fields.iter().filter(|field| field.number == number && field.payload.bytes.len() > 32);
        messages.any(|field| field.payload.fields().all(|inner| inner.is_ok()))
    };
    if has(2, Varint) && !has(3, Delimited) {
        Some("a single tensor")
    } else if has(7, Delimited) {
        None
    } else if has(1, Delimited) && nests(1) {
        Some("a bare graph, or a TensorFlow, Paddle or Caffe model")
    } else if has(1, Varint) && nests(2) {
        Some("probably a TensorFlow SavedModel or a Core ML model (convert it to ONNX)")
    } else {
        None
    }
}
