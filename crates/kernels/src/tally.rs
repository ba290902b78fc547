//! Finding the thread that ends a job which is cut into parts, so that it can merge them without another region.

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::scratch::Scratch;

/// Counts the finished parts of several jobs.
#[derive(Clone, Copy)]
pub(crate) struct Tally<'a> {
    finished: &'a [AtomicUsize],
    parts: usize,
}

impl Tally<'_> {
    /// Calls `work` with a tally for `jobs` jobs of `parts` parts each.
    #[inline]
    pub fn with(jobs: usize, parts: usize, work: impl FnOnce(Tally)) {
        let memory = Scratch::filled(jobs, 0usize);
        // SAFETY: the counts are initialised and aligned, and nothing else refers to them.
        work(Tally { finished: unsafe { std::slice::from_raw_parts(memory.ptr().cast(), jobs) }, parts })
    }

    /// Notes that `count` more parts of a job are done. If they were its last, this thread sees what all have written.
    #[inline]
    pub fn completes(self, job: usize, count: usize) -> bool {
        count == self.parts || self.finished[job].fetch_add(count, Ordering::AcqRel) + count == self.parts
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_last_parts_complete_a_job() {
        Tally::with(3, 4, |tally| {
            let answers = [(0, 1), (1, 3), (0, 2), (2, 4), (1, 1), (0, 1)]
                .map(|(job, count)| tally.completes(job, count));
            assert_eq!(answers, [false, false, false, true, true, true]);
        });
    }
}
