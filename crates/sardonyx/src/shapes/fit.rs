//! Finding the largest run that fits in some memory.

use sardonyx_ir::{ErrorKind, Result, bail, error, quoted};

use super::Forecast;
use super::sizes::Demands;
use crate::Session;

/// The largest size that is considered.
const MOST_FITTED: usize = i32::MAX as usize;
/// The longest run of sizes that the model refuses which the search looks past.
const WIDEST_GAP: usize = 256;

/// Gives the largest size in `low + 1..=high` that the model accepts, with its forecast.
type Nearest<'a> = dyn Fn(usize, usize) -> Result<(usize, Forecast)> + 'a;

impl Session {
    /// Forecasts the largest run up to which all peak within `budget_bytes` and meet the model's limits. `dims` gives
    /// every input dimension but one, and those that must be equal to it. Its name is returned, and its size is among
    /// the forecast's `dims`.
    pub fn fit(&self, dims: &[(&str, usize)], budget_bytes: u64) -> Result<(String, Forecast)> {
        let ((inputs, given), demands) = (self.open_inputs(dims)?, Demands::of(self));
        let with = |free: Option<(&str, usize)>| {
            let mut sizes = given.clone();
            sizes.extend(free.map(|(name, size)| (name.to_owned(), size as i64)));
            demands.propagate(&mut sizes);
            sizes
        };
        let open = inputs.missing(&with(None));
        let Some(&free) =
            open.iter().find(|&&name| inputs.missing(&with(Some((name, WIDEST_GAP)))).is_empty())
        else {
            let found = if open.is_empty() { "none is".to_owned() } else { format!("{} are", quoted(open)) };
            bail!(InvalidInput, "one dimension must be left free, but {found}")
        };
        let nearest = |low: usize, high: usize| {
            let mut result = Err(error!(InvalidInput, "no size was tried"));
            for size in (low + 1..=high).rev().take(WIDEST_GAP) {
                result =
                    self.forecast_with(&inputs, &with(Some((free, size)))).map(|forecast| (size, forecast));
                if !result.as_ref().is_err_and(|error| error.kind() == ErrorKind::InvalidInput) {
                    break;
                }
            }
            result
        };
        let nothing_fits =
            |cause: crate::Error| cause.while_doing(format_args!("no {free} fits in {budget_bytes} bytes"));
        let (mut size, mut best) = bisect(&nearest, budget_bytes, None).map_err(nothing_fits)?;
        // Just past the end of a table, a model may run on a stub of it and need far less. That is no size to recommend.
        for _ in 0..16 {
            let smaller = (1..8).map(|eighths| size * eighths / 8).chain(size.saturating_sub(2)..size);
            let is_harder = |(_, own): &(_, Forecast)| {
                own.peak_bytes > budget_bytes.min(best.peak_bytes.saturating_mul(2))
            };
            let Some((harder, forecast)) = smaller.filter_map(|size| nearest(0, size).ok()).rfind(is_harder)
            else {
                break;
            };
            (size, best) = match forecast.peak_bytes <= budget_bytes {
                true => (harder, forecast),
                false => bisect(&nearest, budget_bytes, Some(harder)).map_err(nothing_fits)?,
            };
        }
        let is_too_large =
            nearest(size, size + WIDEST_GAP).is_ok_and(|(_, own)| own.peak_bytes > budget_bytes);
        if !is_too_large {
            best.stopped_by = demands.broken(&with(Some((free, size + WIDEST_GAP))), free).cloned();
        }
        Ok((free.to_owned(), best))
    }
}

/// The largest size below `high` that fits, if larger sizes need more.
fn bisect(nearest: &Nearest, budget_bytes: u64, mut high: Option<usize>) -> Result<(usize, Forecast)> {
    let (mut best, mut refusal, mut low) = (None, None, 0);
    while high.unwrap_or(MOST_FITTED + 1) > low + 1 {
        let size = high.map_or((2 * low + 1).min(MOST_FITTED), |high| usize::midpoint(low, high));
        match nearest(low, size) {
            Ok(found) if found.1.peak_bytes <= budget_bytes => (best, low) = (Some(found), size),
            Ok((_, forecast)) => {
                refusal = Some(error!(InvalidInput, "the smallest run takes {} bytes", forecast.peak_bytes));
                high = Some(size);
            }
            // Either all of these sizes are refused, or the model takes only larger ones.
            Err(error) if size - low <= WIDEST_GAP || (best.is_none() && high.is_none()) => {
                refusal.get_or_insert(error);
                low = size;
            }
            Err(_) => high = Some(size),
        }
    }
    best.ok_or_else(|| refusal.unwrap_or_else(|| error!(InvalidInput, "the model takes none")))
}
