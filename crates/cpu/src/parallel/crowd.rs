//! Dividing a pool's workers among the callers that use it at once.
//!
//! A caller keeps a core busy itself, so each one beyond the first takes a worker out of use. The rest are split
//! evenly into teams, one for each caller that has work to share. A team changes only when a caller comes, goes or
//! stops sharing, so from region to region a worker keeps its place, and the rows that it has in cache.

use super::sync::atomic::{AtomicU64, Ordering::*};

/// The most callers that have help at one time.
pub(super) const MAX_BOARDS: usize = 24;

const BOARDS: u64 = (1 << MAX_BOARDS) - 1;
const CALLER: u64 = 1 << (2 * MAX_BOARDS);

/// The number of callers, the boards whose holders have gone quiet, and the boards that are held:
/// `callers:16 | quiet:24 | held:24`. Only the last must be exact; the others decide no more than speed.
pub(super) struct Crowd(AtomicU64);

/// The threads of a region: its caller, then `size - 1` workers from number `first` on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Team {
    pub first: usize,
    pub size: usize,
}

impl Team {
    /// The number of the thread at a position. Workers count from 1.
    pub fn thread(self, position: usize) -> usize {
        if position == 0 { 0 } else { self.first + position - 1 }
    }
}

fn quiet(board: usize) -> u64 {
    1 << (MAX_BOARDS + board)
}

impl Crowd {
    pub fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    pub fn arrive(&self) {
        self.0.fetch_add(CALLER, Relaxed);
    }

    /// Leaves, and gives up the board that was held.
    pub fn leave(&self, board: Option<usize>) {
        self.0.fetch_sub(CALLER | board.map_or(0, |board| 1 << board), Release);
    }

    /// Takes the first free one of `boards`, if `threads` leave any worker to spare.
    pub fn take_board(&self, boards: usize, threads: usize) -> Option<usize> {
        let free = |word: u64| word.trailing_ones() as usize;
        let take = |word| {
            (((word / CALLER) as usize) < threads && free(word) < boards).then(|| word | 1 << free(word))
        };
        self.0.fetch_update(Acquire, Relaxed, take).ok().map(free)
    }

    /// Lets the other callers have the team of a board, until its holder next asks for one.
    pub fn mark_quiet(&self, board: usize) {
        let word = self.0.load(Relaxed);
        if word / CALLER > 1 && word & quiet(board) == 0 {
            self.0.fetch_or(quiet(board), Relaxed);
        }
    }

    /// The team for the holder of `board`, in a pool of `threads` whose callers each use at most `widest`.
    #[inline]
    pub fn team(&self, board: usize, threads: usize, widest: usize) -> Team {
        let word = self.0.load(Relaxed);
        if word & quiet(board) != 0 {
            self.0.fetch_and(!quiet(board), Relaxed);
        }
        let others = word & !(word >> MAX_BOARDS) & BOARDS & !(1 << board);
        let spare = threads.saturating_sub(((word / CALLER) as usize).max(1));
        if others == 0 {
            return Team { first: 1, size: widest.min(1 + spare) };
        }
        let (teams, rank) =
            (1 + others.count_ones() as usize, (others & ((1 << board) - 1)).count_ones() as usize);
        let before = |rank: usize| (rank * spare.min(teams * (widest - 1))).div_ceil(teams);
        Team { first: 1 + before(rank), size: 1 + before(rank + 1) - before(rank) }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    /// A crowd of `callers` in a pool of `threads`, each of which has asked for a board.
    fn crowd(callers: usize, threads: usize) -> (Crowd, Vec<usize>) {
        let crowd = Crowd::new();
        (0..callers).for_each(|_| crowd.arrive());
        let boards = (0..callers).filter_map(|_| crowd.take_board(MAX_BOARDS, threads)).collect();
        (crowd, boards)
    }

    #[test]
    fn callers_and_their_teams_fill_the_cores_without_sharing_one() {
        for threads in [2, 3, 16, 64] {
            for callers in 1..70 {
                let (crowd, boards) = crowd(callers, threads);
                let teams = boards.iter().map(|&board| crowd.team(board, threads, threads));
                let workers = teams.clone().flat_map(|team| (1..team.size).map(move |at| team.thread(at)));
                assert!(workers.eq(1..=threads.saturating_sub(callers)), "{callers} on {threads}");
                let sizes = teams.map(|team| team.size);
                assert!(sizes.clone().max().unwrap_or(0) - sizes.min().unwrap_or(0) <= 1);
            }
        }
    }

    #[test]
    fn narrow_callers_use_only_the_first_workers() {
        let (crowd, _) = crowd(3, 64);
        assert_eq!(
            [0, 1, 2].map(|board| crowd.team(board, 64, 2)),
            [1, 2, 3].map(|first| Team { first, size: 2 })
        );
    }

    #[test]
    fn a_quiet_caller_lends_its_team_until_it_has_work_again() {
        let (crowd, _) = crowd(2, 16);
        let size = |board| crowd.team(board, 16, 16).size;
        crowd.mark_quiet(0);
        assert_eq!([size(1), size(0), size(1)], [15, 8, 8]);
        crowd.leave(Some(0));
        assert_eq!(size(1), 16);
    }
}
