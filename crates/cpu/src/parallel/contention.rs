//! Using fewer workers while other programs keep taking their cores.
//!
//! A chunk that is begun cannot be taken back, so a worker that loses its core stalls the region for a time
//! slice. Such stalls run up a debt, which time pays off, and the deeper the debt the fewer threads a region
//! gets. So stalls take a bounded part of the time, while a rare one changes nothing.

use std::time::{Duration, Instant};

use crate::system::clocks::CpuClock;

/// A stall is paid off in this many times its length.
const PAYBACK: u32 = 16;

/// Each time the debt grows by this, the threads are halved.
const DEBT_PER_HALVING: Duration = Duration::from_millis(100);

/// Waking a thread may take this long on a quiet machine.
const LEAST_STALL: Duration = Duration::from_micros(500);

/// A longer stall counts as this, since the whole process may have been suspended.
const MOST_STALL: Duration = Duration::from_millis(20);

pub(super) struct Contention {
    readings: Vec<Duration>,
    paid_off_at: Option<Instant>,
}

impl Contention {
    pub fn new(threads: usize) -> Self {
        Self { readings: Vec::with_capacity(threads), paid_off_at: None }
    }

    /// How many of `threads` the next region should use.
    #[inline]
    pub fn width(&mut self, threads: usize) -> usize {
        if self.paid_off_at.is_none() { threads } else { self.width_at(Instant::now(), threads) }
    }

    fn width_at(&mut self, now: Instant, threads: usize) -> usize {
        self.paid_off_at = self.paid_off_at.filter(|&end| end > now);
        let debt = self.paid_off_at.map_or(Duration::ZERO, |end| end - now);
        threads.checked_shr(debt.div_duration_f32(DEBT_PER_HALVING) as u32).unwrap_or(0).max(1)
    }

    /// Calls `wait`, which waits for the workers that have these clocks. The time for which even the busiest of them
    /// did not run is a stall; the rest is only uneven work.
    pub fn observe<'a>(&mut self, clocks: impl Iterator<Item = &'a CpuClock> + Clone, wait: impl FnOnce()) {
        self.readings.clear();
        self.readings.extend(clocks.clone().map_while(CpuClock::read));
        let start = Instant::now();
        wait();
        let waited = start.elapsed();
        if waited > LEAST_STALL
            && let Some(worked) = clocks
                .zip(&self.readings)
                .filter_map(|(clock, &before)| clock.read()?.checked_sub(before))
                .max()
        {
            self.record(start + waited, waited.saturating_sub(worked));
        }
    }

    fn record(&mut self, now: Instant, stall: Duration) {
        if stall > LEAST_STALL {
            self.paid_off_at =
                Some(self.paid_off_at.map_or(now, |end| end.max(now)) + stall.min(MOST_STALL) * PAYBACK);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stalls_take_a_bounded_part_of_the_time_and_the_threads_come_back() {
        const STALL: Duration = Duration::from_millis(4);
        let (mut contention, start) = (Contention::new(8), Instant::now());
        contention.record(start, STALL);
        assert_eq!(contention.width_at(start, 8), 8, "one stall changes nothing");
        let (mut now, mut lost) = (start, Duration::ZERO);
        for _ in 0..10_000 {
            now += Duration::from_millis(1);
            if contention.width_at(now, 8) > 1 {
                (now, lost) = (now + STALL, lost + STALL);
                contention.record(now, STALL);
            }
        }
        assert!(lost < (now - start) / 10);
        assert_eq!(contention.width_at(now + Duration::from_secs(1), 8), 8);
    }
}
