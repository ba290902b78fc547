//! Choosing among candidates on a noisy clock.

use std::time::Duration;

use sardonyx_ir::{Result, ensure};

use super::{SETTINGS, Tuning};

/// One timed run, and a hash of its outputs.
pub(super) struct Trial {
    pub time: Duration,
    pub digest: u64,
}

type Run<'a> = &'a mut dyn FnMut(Tuning) -> Result<Trial>;

/// The multiples of each default that are tried, in quarters.
const QUARTERS: [usize; 4] = [2, 8, 1, 16];
const ROUNDS: usize = 11;
const LEAST_SPEEDUP: f64 = 1.02;

/// Varies one setting at a time. It gives the best values and their speed-up, confirmed by a last contest.
pub(super) fn search(
    defaults: Tuning,
    run: Run<'_>,
    progress: &dyn Fn(usize, usize),
) -> Result<(Tuning, f64)> {
    let (digest, mut best) = (run(defaults)?.digest, defaults);
    ensure!(
        run(defaults)?.digest == digest,
        InvalidInput,
        "the outputs differ from run to run, so a candidate cannot be checked: tune without this model"
    );
    let candidates = SETTINGS.iter().flat_map(|(_, field)| QUARTERS.map(|quarters| (field, quarters)));
    for (index, (field, quarters)) in candidates.enumerate() {
        let mut candidate = best;
        *field(&mut candidate) = *field(&mut { defaults }) * quarters / 4;
        if contest(best, candidate, digest, run)?.is_some() {
            best = candidate;
        }
        progress(index + 1, SETTINGS.len() * QUARTERS.len());
    }
    let speedup = if best == defaults { None } else { contest(defaults, best, digest, run)? };
    Ok(speedup.map_or((defaults, 1.0), |speedup| (best, speedup)))
}

/// The challenger's median speed-up, if its outputs are right and it clearly wins all rounds but one.
fn contest(holder: Tuning, challenger: Tuning, digest: u64, run: Run<'_>) -> Result<Option<f64>> {
    let mut speedups = Vec::new();
    for round in 0..ROUNDS {
        // Taking turns to go first cancels a drift in the machine's speed.
        let (old, new) = match round % 2 {
            0 => (run(holder)?, run(challenger)?),
            _ => run(challenger).and_then(|new| Ok((run(holder)?, new)))?,
        };
        speedups.push(old.time.div_duration_f64(new.time.max(Duration::from_nanos(1))));
        if new.digest != digest || speedups.iter().filter(|&&speedup| speedup <= 1.0).count() > 1 {
            return Ok(None);
        }
    }
    speedups.sort_by(f64::total_cmp);
    Ok(Some(speedups[ROUNDS / 2]).filter(|&speedup| speedup >= LEAST_SPEEDUP))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The depth block that is found when twice the default gives this time and digest on its nth trial.
    fn found(doubled: impl Fn(u64) -> (u64, u64)) -> usize {
        let (defaults, mut count) = (Tuning::for_processor(&Default::default()), 0);
        let mut run = |tuning: Tuning| {
            count += u64::from(tuning.depth_block == 2048);
            let (time, digest) = if tuning.depth_block == 2048 { doubled(count) } else { (1000, 0) };
            Ok(Trial { time: Duration::from_micros(time), digest })
        };
        search(defaults, &mut run, &|_, _| ()).unwrap().0.depth_block
    }

    #[test]
    fn only_a_clear_stable_and_right_win_is_kept() {
        assert_eq!(found(|_| (900, 0)), 2048);
        assert_eq!(found(|_| (995, 0)), 1024);
        assert_eq!(found(|count| (if count % 3 == 0 { 1100 } else { 500 }, 0)), 1024);
        assert_eq!(found(|_| (500, 1)), 1024);
    }
}
