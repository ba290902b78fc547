//! Knowing a model's file by its contents, mostly without reading them.
//!
//! A file is known by a hash of all its bytes, so a copy finds the entries of the original, as it must in a container,
//! and a changed file never does. The hash is kept under the file's place and times, and so is taken only once.

use std::fs;
use std::path::Path;

use sardonyx_cpu::{Cancel, Executor};
use sardonyx_ir::ConstantId;
use sardonyx_tensor::{Bytes, Stored, Writer};

use super::entry;
use super::folder::{FILE, path_of};
use super::system::would_show_a_change;

/// What one thread hashes at a time.
const BLOCK_BYTES: usize = 1 << 20;

/// The id of a file's `contents`, unless the work is cancelled. `stamp` identifies its place and times.
pub(super) fn identify(
    folder: &Path,
    executor: &Executor,
    path: Option<&Path>,
    stamp: Option<ConstantId>,
    contents: &Bytes,
) -> Option<ConstantId> {
    let Some(stamp) = stamp.filter(|_| path.is_some_and(would_show_a_change)) else {
        return hash(executor, contents);
    };
    let key = ConstantId::of(&(env!("SARDONYX_BUILD"), stamp));
    let note = path_of(folder, key, FILE);
    if let Some([low, high]) =
        entry::read(&note, key, executor).and_then(|mut record| <[u64; 2]>::read(&mut record))
    {
        return Some(ConstantId::from_number(u128::from(high) << 64 | u128::from(low)));
    }
    let id = hash(executor, contents)?;
    let (words, mut record) = ([id.number() as u64, (id.number() >> 64) as u64], Writer::default());
    words.write(&mut record);
    // Without the note, the next start hashes the file again.
    let _ = fs::create_dir_all(folder).and_then(|()| entry::write(&note, key, &record));
    Some(id)
}

fn hash(executor: &Executor, contents: &Bytes) -> Option<ConstantId> {
    let mut blocks = vec![None; contents.len().div_ceil(BLOCK_BYTES)];
    executor.parallel_chunks("hash model", &mut blocks, 1, 1, |first, blocks| {
        for (index, id) in (first..).zip(blocks).take_while(|_| !Cancel::requested()) {
            let block = contents.slice(index * BLOCK_BYTES..contents.len().min((index + 1) * BLOCK_BYTES));
            *id = block.as_deref().map(ConstantId::of_bytes);
            block.iter().for_each(Bytes::release_pages);
        }
    });
    blocks.into_iter().collect::<Option<Vec<_>>>().map(|blocks| ConstantId::of(&blocks))
}
