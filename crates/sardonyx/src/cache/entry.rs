//! The file of one entry.
//!
//! | bytes | hold |
//! |--:|---|
//! | 8 | `SDXCACHE` |
//! | 4 | the version of this layout |
//! | 4 | a CRC-32 of all that follows |
//! | 16 | the key |
//! | 8 | the length of the file |
//! | 8 | the length of the fields |
//!
//! Numbers are little-endian. The fields follow, and then the buffers, each aligned so that it can be used in place.
//!
//! The whole file is checked each time that it is mapped. That costs one pass over pages which the first run would
//! have had to map anyway, and in return nothing rests on file times, or on a write having reached the disk.

use std::fs::{self, File};
use std::io::{self, ErrorKind, IoSlice, Write};
use std::path::Path;

use crc32fast::Hasher;
use sardonyx_cpu::{Cancel, Executor};
use sardonyx_ir::ConstantId;
use sardonyx_tensor::{ALIGNMENT, Reader, Writer};

use super::folder::UNFINISHED;
use super::system;

const MAGIC: &[u8; 8] = b"SDXCACHE";
const VERSION: u32 = 1;
const CHECKED_FROM: usize = 16;
const HEADER_BYTES: usize = 48;

/// What one thread checks at a time.
const BLOCK_BYTES: usize = 1 << 20;

fn header(checksum: u32, key: ConstantId, [file_len, fields_len]: [usize; 2]) -> Vec<u8> {
    let lens = [file_len, fields_len].map(|len| (len as u64).to_le_bytes());
    [
        MAGIC,
        &VERSION.to_le_bytes()[..],
        &checksum.to_le_bytes(),
        &key.number().to_le_bytes(),
        lens.as_flattened(),
    ]
    .concat()
}

/// Maps the entry at `path`, if it is whole and is that of `key`. One that is not is removed.
pub(super) fn read(path: &Path, key: ConstantId, executor: &Executor) -> Option<Reader> {
    // Opening a pipe would wait for ever.
    fs::metadata(path).ok().filter(fs::Metadata::is_file)?;
    let record = Reader::map(&File::open(path).ok()?).ok()?;
    let fields_end = check(record.bytes(), key, executor);
    // Cancelling cuts the check short, which says nothing about the file.
    if fields_end.is_none() && !Cancel::requested() {
        let _ = fs::remove_file(path);
    }
    Some(record.with_fields(HEADER_BYTES..fields_end?))
}

/// Where the fields of a sound file end.
fn check(file: &[u8], key: ConstantId, executor: &Executor) -> Option<usize> {
    let own = file.get(..HEADER_BYTES)?;
    let fields_len = usize::try_from(u64::from_le_bytes(*own.last_chunk()?)).ok()?;
    let checked = &file[CHECKED_FROM..];
    let mut blocks = vec![Hasher::new(); checked.len().div_ceil(BLOCK_BYTES)];
    executor.parallel_chunks("check cache", &mut blocks, 1, 1, |first, blocks| {
        (blocks.iter_mut().zip(checked.chunks(BLOCK_BYTES).skip(first)))
            .take_while(|_| !Cancel::requested())
            .for_each(|(sum, bytes)| sum.update(bytes));
    });
    let checksum = blocks.into_iter().reduce(|mut sum, block| {
        sum.combine(&block);
        sum
    })?;
    (own == header(checksum.finalize(), key, [file.len(), fields_len]))
        .then(|| HEADER_BYTES.saturating_add(fields_len))
}

/// All of a record's file that follows the header, and the length of the whole.
fn body<'a>(record: &'a Writer) -> (Vec<&'a [u8]>, usize) {
    static PADDING: [u8; ALIGNMENT] = [0; ALIGNMENT];
    let (mut parts, mut len) = (vec![&record.fields[..]], HEADER_BYTES + record.fields.len());
    for &buffer in &record.buffers {
        let start = len.next_multiple_of(ALIGNMENT);
        parts.extend([&PADDING[..start - len], buffer]);
        len = start + buffer.len();
    }
    (parts, len)
}

/// The size of a record's file.
pub(super) fn size(record: &Writer) -> u64 {
    body(record).1 as u64
}

/// Makes the entry at `path` all at once. If another process is first, its file stays, so that both map the same.
pub(super) fn write(path: &Path, key: ConstantId, record: &Writer) -> io::Result<()> {
    let (parts, len) = body(record);
    let (lens, mut checksum) = ([len, record.fields.len()], Hasher::new());
    checksum.update(&header(0, key, lens)[CHECKED_FROM..]);
    parts.iter().for_each(|part| checksum.update(part));
    create(path, &[&[&header(checksum.finalize(), key, lens)[..]], &parts[..]].concat())
}

/// Makes a file of `parts` under another name, and then gives it this one unless that is taken.
pub(super) fn create(path: &Path, parts: &[&[u8]]) -> io::Result<()> {
    if !system::may_write(parts.iter().map(|part| part.len() as u64).sum()) {
        return Err(ErrorKind::FileTooLarge.into());
    }
    let mut options = system::readable_by_all();
    let mut file = options.prefix(UNFINISHED).tempfile_in(path.parent().unwrap_or(path))?;
    // One large write lets the system keep the file in huge pages.
    let mut slices =
        Vec::from_iter(parts.iter().filter(|part| !part.is_empty()).map(|part| IoSlice::new(part)));
    let mut left = &mut slices[..];
    while !left.is_empty() {
        match file.as_file_mut().write_vectored(left) {
            Ok(0) => return Err(ErrorKind::WriteZero.into()),
            Ok(written) => IoSlice::advance_slices(&mut left, written),
            Err(cause) if cause.kind() == ErrorKind::Interrupted => {}
            Err(cause) => return Err(cause),
        }
    }
    match file.persist_noclobber(path) {
        Err(refusal) if refusal.error.kind() != ErrorKind::AlreadyExists => Err(refusal.error),
        _ => Ok(()),
    }
}
