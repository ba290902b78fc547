//! Where one caller at a time posts its regions, and how a team works through them.
//!
//! Each thread has a seat, which is offered a [`Share`] of the chunks. The caller makes the offers to its children
//! in the [`tree`]. Whoever is first to claim from a seat, its owner or a thief, makes those to that seat's children
//! and sees to it that they are taken up. Reports go back along the same tree. So no thread touches more than a
//! logarithmic number of cache lines, unless it finds work there.
//!
//! A worker looks at the job only between claiming a chunk and reporting it. So the job can live on the caller's
//! stack, and a worker that is asleep, has no core or is helping another caller is not waited for: its share is
//! stolen. One that loses its core in the middle of a chunk does delay the caller, and [`Contention`] keeps that rare.

use std::{
    any::Any,
    ops::Range,
    panic::{self, AssertUnwindSafe},
    ptr,
};

use super::{
    ambient::Ambient,
    contention::Contention,
    crowd::Team,
    share::{Claim, MAX_CHUNKS, Share},
    sleeper::{Sleeper, spin_until},
    sync::{
        Mutex, Padded,
        atomic::{AtomicBool, AtomicPtr, AtomicUsize, Ordering::*},
    },
    tree,
    workers::Workers,
};

/// The work of a region, as a function of a range of chunks.
pub(super) type Body<'a> = &'a (dyn Fn(Range<usize>) + Sync);

/// How many threads were offered work in a region, and how many did some. The latter is counted only for a collector.
#[derive(Clone, Copy)]
pub(super) struct Attendance {
    pub admitted: usize,
    pub observed: usize,
}

pub(super) struct Board {
    /// The caller's, then the workers'.
    seats: Box<[Padded<Seat>]>,
    caller: Sleeper,
}

/// One cache line carries a worker's offer and its report.
struct Seat {
    share: Share,
    job: AtomicPtr<()>,
    /// The chunks of the share that have not been reported, plus the children that have any pending. The caller
    /// watches its own children directly, which on two threads saves a cache line.
    pending: AtomicUsize,
}

/// A region as its caller describes it.
pub(super) struct Region<'a> {
    /// Differs from that of the board's last region.
    pub number: u16,
    pub chunks: usize,
    /// No larger than `chunks`.
    pub team: Team,
    pub has_slow_cores: bool,
    pub ambient: &'a Ambient,
    pub body: Body<'a>,
}

struct Job<'a> {
    region: Region<'a>,
    /// The chunks of a share, and how many shares have one more.
    each: usize,
    extra: usize,
    panicked: AtomicBool,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
    observed: AtomicUsize,
}

/// One thread's part in a job.
struct Shift<'a> {
    board: &'a Board,
    workers: &'a Workers,
    job: &'a Job<'a>,
    team: Team,
    position: usize,
}

impl Board {
    pub fn new(threads: usize) -> Self {
        let seat = |_| {
            Padded(Seat {
                share: Share::new(),
                job: AtomicPtr::new(ptr::null_mut()),
                pending: AtomicUsize::new(0),
            })
        };
        Self { seats: (0..threads).map(seat).collect(), caller: Sleeper::new() }
    }

    /// Whether a worker has been made an offer here; see [`Share::has_news`].
    pub fn has_news(&self, worker: usize, seen: &mut u16) -> bool {
        self.seats[worker].0.share.has_news(seen)
    }

    /// Runs the body on ranges that cover the chunks once, or gives its first panic.
    ///
    /// # Safety
    /// No other call of this may be under way on the board.
    #[inline]
    pub unsafe fn run(
        &self,
        workers: &Workers,
        region: Region,
        contention: &mut Contention,
    ) -> Result<Attendance, Box<dyn Any + Send>> {
        let team = region.team;
        assert!((team.size..=MAX_CHUNKS).contains(&region.chunks));
        let (panicked, observed) = (AtomicBool::new(false), AtomicUsize::new(0));
        // Many processors divide much faster in 32 bits.
        let each = (region.chunks as u32 / team.size as u32) as usize;
        let extra = region.chunks - each * team.size;
        let job = Job { region, each, extra, panicked, panic: Mutex::new(None), observed };
        let shift = Shift { board: self, workers, job: &job, team, position: 0 };

        // Nothing from here to the end of the wait unwinds, as panics of the body are caught.
        shift.offer(0, 0);
        shift.offer_to_children(0);
        let own = shift.work(shift.seat(0).share.claim(true));
        let pending = |position| shift.seat(position).pending.load(Acquire);
        let is_finished =
            || tree::children(0, team.size).all(|child| pending(child) == 0) && pending(0) == own;
        if !spin_until(is_finished, || ()) {
            contention.observe(workers.clocks(team), || self.caller.sleep_until(is_finished));
        }

        if job.panicked.load(Relaxed) {
            return Err(job
                .panic
                .lock()
                .ok()
                .and_then(|mut first| first.take())
                .expect("the first panic is kept"));
        }
        Ok(Attendance { admitted: team.size, observed: job.observed.load(Relaxed) })
    }

    /// Takes up the offer to a worker, if any of it is left.
    pub fn attend(&self, workers: &Workers, worker: usize) {
        let seat = &self.seats[worker].0;
        let Some(claim) = seat.share.claim(true) else { return };
        // SAFETY: the claim acquired the pointer that was stored before those chunks were offered, and `run` neither
        // returns nor unwinds until they are reported, which is after the last use of this. For the same reason,
        // further claims on this board belong to the same job. All that a job refers to is `Sync`.
        let job = unsafe { &*seat.job.load(Relaxed).cast::<Job>() };
        let team = job.region.team;
        let position = 1 + worker - team.first;
        let own = Shift { board: self, workers, job, team, position }.work(Some(claim));
        self.report(team, position, own);
    }

    /// Counts chunks of a position's share as finished. The job may be gone as soon as they are.
    fn report(&self, team: Team, mut position: usize, mut count: usize) {
        loop {
            let is_last = self.seats[team.thread(position)].0.pending.fetch_sub(count, AcqRel) == count;
            match position {
                0 => break,
                _ if !is_last => return,
                _ if tree::parent(position) == 0 => break,
                _ => (position, count) = (tree::parent(position), 1),
            }
        }
        Sleeper::wake([&self.caller]);
    }
}

impl Shift<'_> {
    #[inline]
    fn seat(&self, position: usize) -> &Seat {
        &self.board.seats[self.team.thread(position)].0
    }

    /// Offers a position its part of the chunks, which is the same part in every region of this many threads.
    #[inline]
    fn offer(&self, position: usize, children: usize) {
        let &Job { region: Region { number, has_slow_cores, .. }, each, extra, .. } = self.job;
        let (seat, len) = (self.seat(position), each + usize::from(position < extra));
        let start = position * each + position.min(extra);
        seat.job.store(ptr::from_ref(self.job).cast_mut().cast(), Relaxed);
        seat.pending.store(len + children, Relaxed);
        seat.share.offer(number, has_slow_cores, start..start + len);
    }

    #[inline]
    fn offer_to_children(&self, position: usize) {
        let children = tree::children(position, self.team.size);
        if children.clone().next().is_some() {
            children
                .clone()
                .for_each(|child| self.offer(child, tree::children(child, self.team.size).count()));
            self.workers.wake(children.map(|child| self.team.thread(child)));
        }
    }

    /// Runs this thread's own share from `claim` on, and then what it can steal. Gives the number of its own chunks
    /// that it ran, which it has yet to report.
    #[inline]
    fn work(&self, claim: Option<Claim>) -> usize {
        let (ambient, is_caller) = (self.job.region.ambient, self.position == 0);
        let span = ambient.collector().map(|collector| (collector, collector.begin_span()));
        let (own, victim) = ambient.run_nested(|| {
            let (own, leads) = claim.map_or((0, false), |claim| self.drain(self.position, claim));
            let mut victim = if leads || is_caller { self.see_to_children(self.position) } else { None };
            // Where there was work to steal there is likely to be more nearby, so the search goes on from there.
            // The caller's own neighbours are among its children.
            let mut from =
                if is_caller { victim.filter(|_| self.team.size > 2) } else { Some(self.position) };
            while let Some(position) = from {
                from = tree::neighbours(position, self.team.size).find(|&other| self.steal(other));
                victim = victim.or(from);
            }
            (own, victim)
        });
        if let Some((collector, start_ns)) = span.filter(|_| own > 0 || victim.is_some()) {
            self.job.observed.fetch_add(1, Relaxed);
            start_ns
                .into_iter()
                .for_each(|start_ns| collector.end_span(self.position, start_ns, ambient.node));
        }
        own
    }

    /// Runs `claim` and the rest of a position's share. Gives the chunks run, and whether this thread has handed the
    /// region on from there.
    #[inline(always)]
    fn drain(&self, position: usize, Claim { mut chunks, is_first }: Claim) -> (usize, bool) {
        let leads = position > 0 && is_first;
        if leads {
            self.offer_to_children(position);
        }
        let (share, mut finished) = (&self.seat(position).share, 0);
        loop {
            finished += chunks.len();
            self.job.run(chunks);
            match share.claim(position == self.position) {
                Some(claim) => chunks = claim.chunks,
                None => return (finished, leads),
            }
        }
    }

    /// Runs and reports what is left of another's share, and tells whether there was any.
    #[inline(always)]
    fn steal(&self, position: usize) -> bool {
        self.seat(position).share.claim(false).map(|claim| self.take_over(position, claim)).is_some()
    }

    #[inline(never)]
    fn take_over(&self, position: usize, claim: Claim) {
        let (finished, leads) = self.drain(position, claim);
        self.board.report(self.team, position, finished);
        if leads {
            self.see_to_children(position);
        }
    }

    /// Steals what the children of a position have left, and gives the last that had any.
    #[inline(always)]
    fn see_to_children(&self, position: usize) -> Option<usize> {
        tree::children(position, self.team.size).filter(|&child| self.steal(child)).last()
    }
}

impl Job<'_> {
    #[inline]
    fn run(&self, chunks: Range<usize>) {
        if self.panicked.load(Relaxed) {
            return;
        }
        let Err(payload) = panic::catch_unwind(AssertUnwindSafe(|| (self.region.body)(chunks))) else {
            return;
        };
        if self.panicked.swap(true, Relaxed) {
            // Dropping a payload could panic again, while other threads still use the job.
            std::mem::forget(payload);
        } else if let Ok(mut first) = self.panic.lock() {
            *first = Some(payload);
        }
    }
}
