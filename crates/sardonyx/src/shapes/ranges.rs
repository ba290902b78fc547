//! Finding by search the plain ranges that an intricate condition on one size comes to.

use std::collections::BTreeSet;

use sardonyx_dim::{Cond, Dim};

/// Conditions whose text is no longer than this are left as they are.
const READABLE: usize = 40;
/// Every size up to this is tried, and beyond it one in each per cent.
const DENSE: i64 = 4096;
const LARGEST: i64 = 1 << 40;
/// More changes between true and false than this are a pattern, which ranges would not make plainer.
const MOST_CHANGES: usize = 4;

/// `condition`, with each long part that speaks of one size put as ranges of that size.
pub(super) fn as_ranges(condition: &Cond) -> Cond {
    let text = condition.to_string();
    match (text.len() > READABLE, condition.only_size(), condition.alternatives()) {
        (true, Some(size), _) => {
            search(condition, &text, &Dim::from(size)).filter(|own| own.to_string().len() < text.len())
        }
        (true, None, parts @ [_, _, ..]) => parts.iter().map(as_ranges).reduce(|a, b| a.or(b)),
        _ => None,
    }
    .unwrap_or_else(|| condition.clone())
}

fn search(condition: &Cond, text: &str, size: &Dim) -> Option<Cond> {
    let holds = |size: i64| condition.evaluate(&|_| Some(size));
    // Pieces of a formula meet near its numbers, or near simple multiples and fractions of them.
    let numbers: BTreeSet<i64> =
        text.split(|c: char| !c.is_ascii_digit()).filter_map(|x| x.parse().ok()).collect();
    let numbers = numbers.into_iter().filter(|&number| number <= LARGEST).take(64);
    let landmarks =
        numbers.flat_map(|number| (1..=8).flat_map(move |factor| [number * factor, number / factor]));
    let ladder =
        std::iter::successors(Some(DENSE), |size| Some(size + size / 100).filter(|&next| next < LARGEST));
    let nearby =
        landmarks.flat_map(|size| size - 4..=size + 4).chain(ladder.flat_map(|size| [size, size + 1]));
    let sizes: BTreeSet<i64> = (1..DENSE).chain(nearby.filter(|&size| size > 0)).collect();

    let (mut changes, mut low, at_zero) = (Vec::new(), 0, holds(0)?);
    for mut high in sizes {
        let (before, next) = (at_zero == changes.len().is_multiple_of(2), high);
        // A formula that overflows belongs to no size that fits in memory.
        if holds(high).is_some_and(|now| now != before) {
            while high > low + 1 {
                let middle = low.midpoint(high);
                *if holds(middle)? == before { &mut low } else { &mut high } = middle;
            }
            changes.push(high);
            (changes.len() <= MOST_CHANGES).then_some(())?;
        }
        low = next;
    }
    let starts = Vec::from_iter(at_zero.then_some(0).into_iter().chain(changes));
    let range = |ends: &[i64]| size.ge(ends[0]).and(ends.get(1).map_or(Cond::TRUE, |end| size.lt(*end)));
    starts.chunks(2).map(range).reduce(|a, b| a.or(b))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_become_ranges_and_patterns_stay() {
        let [n, batch] = ["n", "batch"].map(|name| Dim::parse(name).unwrap());
        let table = Dim::select(&n.le(50_000), &n * 2 - 1, (&n * 2 - 100_000).min(&n - 50_000).min(99_999));
        let intricate = n.min(table.max(0)).equals(&n);
        assert_eq!(as_ranges(&intricate), n.le(50_000));
        assert_eq!(as_ranges(&intricate.or(batch.equals(0))), n.le(50_000).or(batch.equals(0)));
        let periodic = (&n + 3).floor_div(4).equals((&n + 31).floor_div(32) * 8).or(intricate.and(n.le(3)));
        assert_eq!(as_ranges(&periodic), periodic);
    }
}
