//! The worker threads, and how a region is divided among them and its caller.
//!
//! The caller offers each thread a [`Share`] of the chunks, works like any other thread, and returns
//! when every chunk has been reported as finished. A worker looks at the job only between claiming a
//! chunk and reporting it. So the job can live on the caller's stack, and a worker that is asleep or
//! has no core delays nobody: its share is stolen. One that loses its core in the middle of a chunk does
//! delay the caller, and [`Contention`] keeps that rare.

use std::{
    any::Any,
    ops::Range,
    panic::{self, AssertUnwindSafe},
    ptr,
};

use super::{
    ambient::Ambient,
    clocks::CpuClock,
    contention::Contention,
    share::{MAX_CHUNKS, Share},
    sleeper::{Sleeper, spin_until},
    sync::{
        Arc, Mutex, Padded,
        atomic::{AtomicBool, AtomicPtr, AtomicU64, Ordering::*},
        thread,
    },
};

/// The work of a region, as a function of a range of chunks.
pub(super) type Body<'a> = &'a (dyn Fn(Range<usize>) + Sync);

/// How many threads were offered work in a region, and how many did some.
#[derive(Clone, Copy)]
pub(super) struct Attendance {
    pub admitted: usize,
    pub observed: usize,
}

pub(super) struct Pool {
    shared: Arc<Shared>,
    workers: Vec<thread::JoinHandle<()>>,
    regions: u64,
    contention: Contention,
}

struct Shared {
    /// The caller's seat, then the workers'.
    seats: Box<[Seat]>,
    /// What workers have reported in this region: their number in the high half, chunks in the low.
    reported: Padded<AtomicU64>,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
    closed: AtomicBool,
}

struct Seat {
    offer: Padded<Offer>,
    sleeper: Sleeper,
}

/// One cache line carries all that a worker needs to begin.
struct Offer {
    share: Share,
    job: AtomicPtr<()>,
}

struct Job<'a> {
    region: u64,
    body: Body<'a>,
    ambient: &'a Ambient,
    panicked: AtomicBool,
}

impl Pool {
    /// Starts up to `threads - 1` workers: as many as the system allows.
    pub fn new(threads: usize) -> Self {
        let seat = |_| Seat {
            offer: Padded(Offer { share: Share::new(), job: AtomicPtr::new(ptr::null_mut()) }),
            sleeper: Sleeper::new(),
        };
        let shared = Arc::new(Shared {
            seats: (0..threads).map(seat).collect(),
            reported: Padded(AtomicU64::new(0)),
            panic: Mutex::new(None),
            closed: AtomicBool::new(false),
        });
        let spawn = |seat| {
            let shared = shared.clone();
            thread::Builder::new().name(format!("sardonyx-{seat}")).spawn(move || shared.serve(seat)).ok()
        };
        let workers: Vec<_> = (1..threads).map_while(spawn).collect();
        let contention = Contention::new(workers.iter().filter_map(CpuClock::of).collect());
        Self { workers, shared, regions: 0, contention }
    }

    /// The most threads that the next region gets.
    pub fn width(&mut self) -> usize {
        self.contention.width(self.workers.len() + 1)
    }

    /// Runs `body` on ranges that cover `0..chunks` once, and passes on its first panic.
    pub fn run(&mut self, chunks: usize, ambient: &Ambient, body: Body) -> Attendance {
        assert!(chunks <= MAX_CHUNKS);
        let (width, shared) = (self.width(), &*self.shared);
        self.regions += 1;
        let job = Job { region: self.regions, body, ambient, panicked: AtomicBool::new(false) };

        let admitted = chunks.min(width);
        let boundary = |seat: usize| (chunks as u64 * seat as u64).div_ceil(admitted as u64) as usize;
        shared.reported.0.store(0, Relaxed);
        for (index, seat) in shared.seats[..admitted].iter().enumerate() {
            seat.offer.0.job.store(ptr::from_ref(&job).cast_mut().cast(), Relaxed);
            seat.offer.0.share.offer(job.region as u16, boundary(index)..boundary(index + 1));
        }
        Sleeper::wake(shared.seats[1..admitted].iter().map(|seat| &seat.sleeper));

        // Nothing from here to the end of the wait unwinds, as `work` catches panics.
        let own = shared.work(0).map_or(0, |(_, finished)| finished);
        let reported = || shared.reported.0.load(Acquire);
        let is_finished = || reported() as u32 as usize + own == chunks;
        if !spin_until(is_finished, || ()) {
            self.contention.observe(admitted - 1, || shared.seats[0].sleeper.sleep_until(is_finished));
        }

        if job.panicked.load(Relaxed) {
            let payload = shared.panic.lock().ok().and_then(|mut payload| payload.take());
            panic::resume_unwind(payload.expect("the first panic is kept"));
        }
        Attendance { admitted, observed: (reported() >> 32) as usize + usize::from(own > 0) }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.closed.store(true, Relaxed);
        Sleeper::wake(self.shared.seats.iter().map(|seat| &seat.sleeper));
        for worker in self.workers.drain(..) {
            // Workers catch the panics of bodies, so there is nothing to pass on.
            let _ = worker.join();
        }
    }
}

impl Shared {
    /// The life of a worker.
    fn serve(&self, seat: usize) {
        let Seat { offer: Padded(Offer { share, .. }), sleeper } = &self.seats[seat];
        let (mut last_offer, mut last_attended) = (0, 0);
        loop {
            let is_called = || share.region() != last_offer || self.closed.load(Relaxed);
            // An idle worker holds no chunk, so it gives way to whoever wants its core, perhaps the caller.
            if !spin_until(is_called, std::thread::yield_now) {
                sleeper.sleep_until(is_called);
            }
            if self.closed.load(Relaxed) {
                return;
            }
            last_offer = share.region();
            if let Some((region, finished)) = self.work(seat) {
                // A worker that stole before its own share was offered comes twice, and counts once.
                let newcomer = u64::from(region != last_attended);
                last_attended = region;
                self.reported.0.fetch_add(newcomer << 32 | finished as u64, Release);
                Sleeper::wake([&self.seats[0].sleeper]);
            }
        }
    }

    /// Runs this seat's share and then what it can steal. Returns the region and the number of chunks
    /// finished, if any; the region cannot end until they are reported.
    fn work(&self, seat: usize) -> Option<(u64, usize)> {
        let mut claims = (seat..self.seats.len()).chain(0..seat).flat_map(|victim| {
            let offer = &self.seats[victim].offer.0;
            std::iter::from_fn(move || Some((offer, offer.share.claim(victim == seat)?)))
        });
        let (offer, first) = claims.next()?;
        // SAFETY: the claim acquired the pointer that `run` stored before offering those chunks, and `run`
        // neither returns nor unwinds until they are reported, which is after this function returns. For the
        // same reason, further claims belong to the same job. All that a job refers to is `Sync`.
        let job = unsafe { &*offer.job.load(Relaxed).cast::<Job>() };
        let mut finished = 0;
        let span = job.ambient.collector.as_ref().and_then(|own| Some((own, own.begin_span()?)));
        job.ambient.run_nested(|| {
            for chunks in std::iter::once(first).chain(claims.map(|(_, chunks)| chunks)) {
                finished += chunks.len();
                self.run_chunks(job, chunks);
            }
        });
        if let Some((collector, start_ns)) = span {
            collector.end_span(seat, start_ns, job.ambient.node);
        }
        Some((job.region, finished))
    }

    fn run_chunks(&self, job: &Job, chunks: Range<usize>) {
        if job.panicked.load(Relaxed) {
            return;
        }
        let Err(payload) = panic::catch_unwind(AssertUnwindSafe(|| (job.body)(chunks))) else { return };
        if job.panicked.swap(true, Relaxed) {
            // Dropping a payload could panic again, while other threads still use the job.
            std::mem::forget(payload);
        } else if let Ok(mut first) = self.panic.lock() {
            *first = Some(payload);
        }
    }
}
