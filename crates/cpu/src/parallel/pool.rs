//! Workers that serve several callers at once.
//!
//! A caller joins the [`Crowd`] for the length of a run, and holds a [`Board`] from its first region on. A worker
//! watches its own seat on each board. With one caller, a region therefore writes to nothing but its team's seats.

use std::{cell::Cell, panic, ptr};

use super::{
    ambient::Ambient,
    board::{Attendance, Board, Body, Region},
    contention::Contention,
    crowd::{Crowd, MAX_BOARDS, Team},
    sleeper::spin_until,
    sync::{
        Arc, Padded, UnsafeCell,
        atomic::{AtomicUsize, Ordering::*},
    },
    workers::Workers,
};

pub(super) struct Pool {
    shared: Arc<Shared>,
    /// One for each board, which only its holder uses.
    records: Box<[Padded<UnsafeCell<Record>>]>,
    has_slow_cores: bool,
}

// SAFETY: a record is used only by the thread that holds its board, and the crowd orders one holder after another.
unsafe impl Sync for Pool {}

struct Shared {
    boards: Box<[Board]>,
    /// How many boards have ever been held.
    open: AtomicUsize,
    workers: Workers,
    crowd: Padded<Crowd>,
}

struct Record {
    regions: u16,
    contention: Contention,
}

/// How many threads a caller may use, and the most that any caller of the pool may.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub own: usize,
    pub widest: usize,
}

/// The pool that a thread is counted in, and what it holds there.
#[derive(Clone, Copy)]
struct Visit {
    pool: *const Pool,
    board: Option<usize>,
    is_using_board: bool,
}

const NO_VISIT: Visit = Visit { pool: ptr::null(), board: None, is_using_board: false };

#[cfg(not(loom))]
thread_local!(static VISIT: Cell<Visit> = const { Cell::new(NO_VISIT) });
#[cfg(loom)]
loom::thread_local!(static VISIT: Cell<Visit> = Cell::new(NO_VISIT));

/// Ends a visit, also on panic, and resumes the one that it interrupted.
struct Departure<'a>(&'a Crowd, Visit);

impl Drop for Departure<'_> {
    fn drop(&mut self) {
        self.0.leave(VISIT.with(|visit| visit.replace(self.1)).board);
    }
}

impl Pool {
    /// A pool of `threads - 1` workers, none of which is started yet.
    pub fn new(threads: usize, has_slow_cores: bool) -> Self {
        let boards = 0..MAX_BOARDS.min(threads - 1);
        let record = |_| Padded(UnsafeCell::new(Record { regions: 0, contention: Contention::new(threads) }));
        let shared = Shared {
            boards: boards.clone().map(|_| Board::new(threads)).collect(),
            open: AtomicUsize::new(0),
            workers: Workers::new(threads - 1),
            crowd: Padded(Crowd::new()),
        };
        Self { shared: Arc::new(shared), records: boards.map(record).collect(), has_slow_cores }
    }

    /// Counts this thread among the callers during `work`, unless it already is.
    #[inline]
    pub fn visit<R>(&self, work: impl FnOnce() -> R) -> R {
        let _departure = self.arrive();
        work()
    }

    #[inline]
    fn arrive(&self) -> Option<Departure<'_>> {
        VISIT.with(|visit| {
            (!ptr::eq(visit.get().pool, self)).then(|| {
                self.shared.crowd.0.arrive();
                Departure(&self.shared.crowd.0, visit.replace(Visit { pool: self, ..NO_VISIT }))
            })
        })
    }

    /// The most threads that a region would get now.
    pub fn width(&self, limits: Limits) -> usize {
        self.with_team(limits, |_, _, team| team.size).unwrap_or(1)
    }

    /// Runs `body` on ranges that cover `0..chunks` once, and passes on its first panic. If there is no worker to
    /// spare, it runs nothing.
    pub fn run(&self, limits: Limits, chunks: usize, ambient: &Ambient, body: Body) -> Option<Attendance> {
        let outcome = self.with_team(limits, |board, record, team| {
            self.shared.workers.start(team, |number| {
                let shared = self.shared.clone();
                move || shared.serve(number)
            });
            record.regions = record.regions.wrapping_add(1);
            let (team, has_slow_cores) = (Team { size: team.size.min(chunks), ..team }, self.has_slow_cores);
            let region = Region { number: record.regions, chunks, team, has_slow_cores, ambient, body };
            // SAFETY: `with_team` lends the board to one call at a time.
            unsafe { board.run(&self.shared.workers, region, &mut record.contention) }
        });
        outcome.map(|outcome| outcome.unwrap_or_else(|payload| panic::resume_unwind(payload)))
    }

    /// Calls `work` with this thread's board and team, if it can have a team of more than itself.
    #[inline]
    fn with_team<R>(&self, limits: Limits, work: impl FnOnce(&Board, &mut Record, Team) -> R) -> Option<R> {
        let Shared { boards, open, workers, crowd: Padded(crowd) } = &*self.shared;
        let _departure = self.arrive();
        let visit = Some(VISIT.with(Cell::get)).filter(|visit| !visit.is_using_board)?;
        let board = visit.board.or_else(|| crowd.take_board(boards.len(), workers.threads()))?;
        let mark =
            |is_using_board| VISIT.with(|own| own.set(Visit { board: Some(board), is_using_board, ..visit }));
        mark(true);
        if board >= open.load(Relaxed) {
            open.fetch_max(board + 1, Relaxed);
        }
        let result = self.records[board].0.with_mut(|record| {
            // SAFETY: this thread holds the board, and `is_using_board` keeps it from coming here twice.
            let record = unsafe { &mut *record };
            let team = crowd.team(board, workers.threads(), limits.widest);
            let size = record.contention.width(team.size.min(limits.own));
            (size > 1).then(|| work(&boards[board], record, Team { size, ..team }))
        });
        mark(false);
        result
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.workers.dismiss();
    }
}

impl Shared {
    /// The life of a worker.
    fn serve(&self, number: usize) {
        let (mut seen, mut board) = ([0; MAX_BOARDS], 0);
        loop {
            let last = board;
            let mut is_called = || {
                // Starting after the last board serves every caller in turn.
                let mut boards = (last + 1..self.open.load(Relaxed)).chain(0..=last);
                let found = boards.find(|&index| self.boards[index].has_news(number, &mut seen[index]));
                board = found.unwrap_or(last);
                found.is_some() || self.workers.are_dismissed()
            };
            // An idle worker holds no chunk, so it gives way to whoever wants its core, perhaps the caller.
            if !spin_until(&mut is_called, std::thread::yield_now) {
                self.crowd.0.mark_quiet(last);
                self.workers.sleeper(number).sleep_until(is_called);
            }
            if self.workers.are_dismissed() {
                return;
            }
            self.boards[board].attend(&self.workers, number);
        }
    }
}
