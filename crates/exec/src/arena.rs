//! The working memory of one run at a time.

use std::ptr::NonNull;

use sardonyx_tensor::{ALIGNMENT, OutOfMemory, Pages};

/// The least that is mapped at once. Only pages that are touched take up memory.
const LEAST_CHUNK: usize = 1 << 20;

/// After this many runs in a row that each use under a quarter of what is resident, the rest is given back.
const PATIENCE: u32 = 16;

/// A stack of extents. It keeps its pages between runs, and nothing in it moves during one.
#[derive(Default)]
pub struct Arena {
    chunks: Vec<Pages>,
    top: Mark,
    /// The most that has been reserved at once in this run.
    run_peak: usize,
    /// How much of the memory may be resident.
    touched: usize,
    /// How many runs in a row have needed far less than that, and the most that they needed.
    small_runs: (u32, usize),
}

/// The start of an extent.
#[derive(Clone, Copy)]
pub(crate) struct Base(pub NonNull<u8>);

// SAFETY: this is only an address; the memory is reached through it by whoever holds the arena exclusively.
unsafe impl Send for Base {}
// SAFETY: as above.
unsafe impl Sync for Base {}

impl Default for Base {
    fn default() -> Self {
        Self(NonNull::dangling())
    }
}

/// A height of the stack.
#[derive(Clone, Copy, Default)]
pub(crate) struct Mark {
    chunk: usize,
    offset: usize,
    reserved: usize,
}

impl Arena {
    /// Reserves `len` bytes, aligned and with unspecified contents, until a [`rewind`](Self::rewind) below them.
    pub(crate) fn reserve(&mut self, len: usize) -> Result<Base, OutOfMemory> {
        if len == 0 {
            return Ok(Base::default());
        }
        let len = len.checked_next_multiple_of(ALIGNMENT).ok_or(OutOfMemory { bytes: len })?;
        if self.chunks.get(self.top.chunk).is_none_or(|chunk| chunk.len() - self.top.offset < len) {
            let next = self.top.chunk + usize::from(self.top.offset > 0);
            if self.chunks.get(next).is_none_or(|chunk| chunk.len() < len) {
                // Nothing above the top is live. The slack serves later extents and slightly larger runs.
                self.chunks.truncate(next);
                let roomy = len.saturating_add(self.top.reserved).saturating_mul(2).max(LEAST_CHUNK);
                self.chunks.push(Pages::if_plentiful(roomy).map_or_else(|| Pages::new(len), Ok)?);
            }
            (self.top.chunk, self.top.offset) = (next, 0);
        }
        self.chunks[self.top.chunk].commit(self.top.offset + len)?;
        // SAFETY: the chunk has `len` bytes after `offset`, as was just ensured.
        let base = Base(unsafe { self.chunks[self.top.chunk].start().add(self.top.offset) });
        self.top.offset += len;
        self.top.reserved += len;
        self.run_peak = self.run_peak.max(self.top.reserved);
        Ok(base)
    }

    pub(crate) fn mark(&self) -> Mark {
        self.top
    }

    pub(crate) fn rewind(&mut self, mark: Mark) {
        self.top = mark;
    }

    /// Ends a run, and gives back the pages that only an unusually large one needed.
    pub fn finish_run(&mut self) {
        let used = std::mem::take(&mut self.run_peak);
        self.top = Mark::default();
        self.touched = self.touched.max(used);
        let (count, most) = self.small_runs;
        self.small_runs = if used < self.touched / 4 { (count + 1, most.max(used)) } else { (0, 0) };
        if self.small_runs.0 == PATIENCE {
            self.release_after(self.small_runs.1);
        }
    }

    /// Gives back all pages but the first `keep` bytes, while keeping their addresses.
    pub fn release_after(&mut self, keep: usize) {
        let mut left = keep;
        for chunk in &mut self.chunks {
            chunk.release_after(left);
            left = left.saturating_sub(chunk.len());
        }
        (self.touched, self.small_runs) = (keep, (0, 0));
    }
}
