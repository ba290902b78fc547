//! Seeded random expressions held against naive evaluation.
//!
//! `SARDONYX_DIM_SEEDS` sets how many seeds each test tries.

use sardonyx_dim::{Budget, Cond, Dim, Facts, Interval, TapeBuilder};

use crate::naive::{Generator, NAMES, Point, Sample, value_at};
use crate::symbol;

fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("SARDONYX_DIM_SEEDS").map_or(200, |count| count.parse().expect("a number of seeds"))
}

fn contains(range: Interval, value: i64) -> bool {
    range.min.is_none_or(|min| min <= value) && range.max.is_none_or(|max| value <= max)
}

/// The points at which a sample has a value, with that value.
fn defined<'a, E, V: Copy>(
    points: &'a [Point],
    sample: &'a Sample<E, V>,
) -> impl Iterator<Item = (&'a Point, V)> {
    points.iter().zip(&sample.values).filter_map(|(point, value)| Some((point, (*value)?)))
}

fn constant_at(point: &Point) -> impl Fn(&sardonyx_dim::Symbol) -> Option<Dim> {
    |symbol| value_at(point, symbol).map(Dim::from)
}

#[test]
fn dims_keep_their_values() {
    for seed in seeds() {
        let mut generator = Generator::new(seed, false);
        for depth in 1..=4 {
            let sample = generator.dim(depth);
            let (dim, range) = (&sample.expression, sample.expression.range());
            if !dim.is_valid() {
                assert!(
                    sample.recipe.len() > 100,
                    "seed {seed}: {} is too small to be invalid",
                    sample.recipe
                );
                continue;
            }
            let context = format!("seed {seed}: {} became {dim} in {range:?}", sample.recipe);
            let reread = Dim::parse_with(&dim.to_string(), &symbol).expect(&context);
            let mut builder = TapeBuilder::default();
            let (inputs, output) = (NAMES.map(|name| builder.symbol(&symbol(name))), builder.dim(dim));
            let tape = builder.finish();
            let mut registers = tape.registers();
            for (index, (point, value)) in defined(&generator.points, &sample).enumerate() {
                assert_eq!(dim.evaluate(&|s| value_at(point, s)), Some(value), "{context} at {point:?}");
                assert_eq!(
                    reread.evaluate(&|s| value_at(point, s)),
                    Some(value),
                    "{context}, reread at {point:?}"
                );
                assert!(contains(range, value), "{context} at {point:?}");
                inputs.iter().zip(point).for_each(|(register, value)| registers.set(*register, *value));
                tape.evaluate(0..tape.len(), &mut registers);
                assert_eq!(registers.get(output), Some(value), "{context}, on the tape at {point:?}");
                if index < 4 {
                    assert_eq!(dim.substitute(&constant_at(point)), value, "{context} at {point:?}");
                }
            }
        }
    }
}

#[test]
fn conditions_keep_their_truth() {
    for seed in seeds() {
        let mut generator = Generator::new(seed, false);
        for depth in 0..=3 {
            let sample = generator.cond(depth);
            let cond = &sample.expression;
            if !cond.is_valid() {
                assert!(
                    sample.recipe.len() > 100,
                    "seed {seed}: {} is too small to be invalid",
                    sample.recipe
                );
                continue;
            }
            let context = format!("seed {seed}: {} became {cond}", sample.recipe);
            assert_eq!(!!cond, *cond, "{context}");
            let mut forms = vec![cond.clone(), Cond::parse_with(&cond.to_string(), &symbol).expect(&context)];
            forms.extend(cond.as_equality().map(|(left, right)| left.equals(right)));
            forms.extend(cond.as_upper_bound().map(|(left, right)| left.le(right)));
            for (index, (point, truth)) in defined(&generator.points, &sample).enumerate() {
                for form in &forms {
                    assert_eq!(
                        form.evaluate(&|s| value_at(point, s)),
                        Some(truth),
                        "{context} as {form} at {point:?}"
                    );
                }
                if index < 4 {
                    assert_eq!(cond.substitute(&constant_at(point)), truth.into(), "{context} at {point:?}");
                }
            }
        }
    }
}

/// Near the ends of `i64` a result may be lost to overflow, but it is never wrong.
#[test]
fn extreme_numbers_give_no_wrong_value() {
    for seed in seeds() {
        let mut generator = Generator::new(seed, true);
        for depth in 1..=3 {
            let sample = generator.dim(depth);
            let (dim, range) = (&sample.expression, sample.expression.range());
            let context = format!("seed {seed}: {} became {dim} in {range:?}", sample.recipe);
            for (point, value) in defined(&generator.points, &sample) {
                assert!(
                    dim.evaluate(&|s| value_at(point, s)).is_none_or(|v| v == value),
                    "{context} at {point:?}"
                );
                assert!(contains(range, value), "{context} at {point:?}");
            }
        }
    }
}

#[test]
fn facts_lead_only_to_truths() {
    check_facts(&mut || {});
}

/// The steps run out at every point of building, learning and proving.
#[test]
fn giving_up_leads_only_to_truths() {
    let (budget, mut random) = (Budget::new(0, || false), fastrand::Rng::with_seed(0));
    budget
        .during(|| check_facts(&mut || budget.grant(random.usize(..300).saturating_sub(budget.remaining()))));
}

/// `before_call` comes before each use of the facts.
fn check_facts(before_call: &mut dyn FnMut()) {
    for seed in seeds() {
        let mut generator = Generator::new(seed, seed % 4 == 3);
        let mut facts = Facts::default();
        let mut learned: Vec<Sample<Cond, bool>> = Vec::new();
        for _ in 0..6 {
            // Every fact holds at the first point, so they never contradict each other.
            let depth = generator.rng.u32(..3);
            let mut fact = generator.cond(depth);
            let Some(truth) = fact.values[0].filter(|_| fact.expression.is_valid()) else { continue };
            if !truth {
                fact.expression = !fact.expression;
                fact.values.iter_mut().flatten().for_each(|value| *value = !*value);
            }
            before_call();
            facts.learn(&fact.expression);
            let given = &fact.expression;
            let recalled = Budget::new(usize::MAX, || false).during(|| facts.prove(given));
            assert_eq!(recalled, Some(true), "seed {seed}: {given} is forgotten");
            learned.push(fact);

            // Only the facts up to an expression's epoch may have been relied on.
            let holds = |index: usize, epoch: u32| {
                learned.iter().all(|fact| fact.expression.epoch() > epoch || fact.values[index] == Some(true))
            };
            let context = format!(
                "seed {seed}: given {:?},",
                learned.iter().map(|f| &f.expression).collect::<Vec<_>>()
            );
            let (dim, cond) = (generator.dim(2), generator.cond(depth));
            before_call();
            let (simple_dim, range) = (facts.simplify(&dim.expression), facts.range(&dim.expression));
            before_call();
            let simple_cond = facts.simplify_cond(&cond.expression);
            assert!(
                simple_dim.epoch() <= dim.expression.epoch(),
                "{context} {} is {simple_dim}",
                dim.expression
            );
            for (index, point) in generator.points.iter().enumerate() {
                let value_of = |symbol: &_| value_at(point, symbol);
                let is_ordinary = seed % 4 != 3;
                if let Some(value) = dim.values[index].filter(|_| holds(index, dim.expression.epoch())) {
                    let result = simple_dim.evaluate(&value_of);
                    assert!(
                        result.map_or(!is_ordinary || !dim.expression.is_valid(), |r| r == value)
                            && contains(range, value),
                        "{context} {} is {simple_dim} in {range:?} at {point:?}",
                        dim.expression
                    );
                }
                if let Some(truth) = cond.values[index].filter(|_| holds(index, cond.expression.epoch())) {
                    let result = simple_cond.evaluate(&value_of);
                    assert!(
                        result.map_or(!is_ordinary || !cond.expression.is_valid(), |r| r == truth),
                        "{context} {} is {simple_cond} at {point:?}",
                        cond.expression
                    );
                }
            }
        }
    }
}
