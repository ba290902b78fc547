use sardonyx_cpu::Executor;
use sardonyx_kernels::Gemm;
use sardonyx_target::Target;

use super::*;

const NIBBLES: Grid = Grid::Blocks { bits: 4, block: 32 };

fn engine(executor: &Executor) -> Engine<'_> {
    Engine { executor, gemm: Gemm::select(&Target::host(1)) }
}

/// Roughly normal numbers.
fn noise(count: usize, mut seed: u64) -> Vec<f32> {
    let mut uniform = move || {
        seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (seed >> 40) as f32 / (1 << 24) as f32 - 0.5
    };
    (0..count).map(|_| (0..4).map(|_| uniform()).sum()).collect()
}

fn matrix(outputs: usize, depth: usize) -> Weights {
    Weights { values: noise(outputs * depth, 1), depth, channels: depth, groups: 1 }
}

fn observed(values: &[f32], channels: usize) -> Activations {
    let mut inputs = Activations::new(channels);
    inputs.add(values, None, usize::MAX);
    inputs.finish().unwrap()
}

fn output_error(weights: &Weights, rounded: &Rounded, inputs: &[f32]) -> f64 {
    let mut distance = Distance::default();
    for output in 0..weights.outputs() {
        let [want, got] = [weights.row(output).to_vec(), rounded.row(output).collect()].map(|row| {
            let rows = inputs.chunks(weights.depth);
            Vec::from_iter(rows.map(|x| x.iter().zip(&row).map(|(x, w)| x * w).sum::<f32>()))
        });
        distance.add_singles(&want, &got);
    }
    distance.relative_error()
}

#[test]
fn feedback_lowers_the_error_on_other_inputs_whatever_the_threads() {
    let (weights, depth) = (matrix(200, 150), 150);
    // Neighbouring channels are alike.
    let correlated = |seed| Vec::from_iter(noise(600 * depth + 7, seed).windows(8).map(|x| x.iter().sum()));
    let (inputs, others) = (observed(&correlated(2), depth), correlated(3));
    let round = |threads, feeds_back: bool| {
        let executor = Executor::new(threads);
        let feedback = Feedback::new(engine(&executor), &inputs, None).unwrap().filter(|_| feeds_back);
        Rounded::new(engine(&executor), &weights, NIBBLES, None, feedback.as_ref()).unwrap()
    };
    let [plain, fed] = [false, true].map(|feeds| output_error(&weights, &round(1, feeds), &others));
    assert!(plain < 0.09 && fed < 0.7 * plain, "{plain} {fed}");
    assert_eq!(round(1, true).packed_codes().unwrap(), round(3, true).packed_codes().unwrap());
}

#[test]
fn narrow_sums_cannot_saturate() {
    let mut weights = matrix(40, 67);
    weights.values[..67].fill(0.3);
    let engine = engine(Executor::serial());
    let feedback = Feedback::new(engine, &observed(&noise(67 * 20, 5), 67), None).unwrap();
    for (sums, group) in [(Sums::Pairs, &[0, 1][..]), (Sums::Quads, &[0, 1, 4, 5])] {
        let rounded = Rounded::new(engine, &weights, Grid::Rows(sums), None, feedback.as_ref()).unwrap();
        for row in rounded.packed_codes().unwrap().chunks(67) {
            for first in (0..67).filter(|at| at & group[group.len() - 1] == 0) {
                let codes =
                    group.iter().filter_map(|offset| Some(i32::from(*row.get(first + offset)? as i8)));
                assert!(codes.clone().map(|code| code.max(0)).sum::<i32>() <= 128);
                assert!(codes.map(|code| code.min(0)).sum::<i32>() >= -128);
            }
        }
        assert!(output_error(&weights, &rounded, &noise(67 * 50, 6)) < 0.015);
    }
}

#[test]
fn only_outlier_channels_are_evened_out() {
    let (weights, mut values) = (matrix(64, 64), noise(64 * 100, 7));
    let choose = |values: &[f32], may_divide| {
        Treatment::choose(
            &observed(values, 64),
            &[&weights],
            Grid::Rows(Sums::Wide),
            InputRounding::Rows,
            may_divide,
        )
    };
    assert!(choose(&values, true).divisors.is_none());
    values.iter_mut().step_by(64).for_each(|x| *x *= 100.0);
    let (plain, evened) = (choose(&values, false), choose(&values, true));
    assert!(evened.noise[0] < plain.noise[0] / 4.0);
    let divisors = evened.divisors.unwrap();
    assert!(divisors[0] > 3.0 * peak(&divisors[1..]));
}

#[test]
fn the_forecast_is_near_the_real_error() {
    let (weights, values, grid) = (matrix(64, 128), noise(128 * 200, 8), Grid::Rows(Sums::Wide));
    let forecast = Treatment::choose(&observed(&values, 128), &[&weights], grid, InputRounding::None, false);
    let rounded = Rounded::new(engine(Executor::serial()), &weights, grid, None, None).unwrap();
    let ratio = f64::from(forecast.noise[0].sqrt()) / output_error(&weights, &rounded, &values);
    assert!((0.9..1.1).contains(&ratio), "{ratio}");
}

#[test]
fn distances_treat_infinities_and_zeros() {
    let of = |want: &[f32], got: &[f32]| {
        let mut distance = Distance::default();
        distance.add_singles(want, got);
        distance
    };
    let near = of(&[3.0, 4.0, f32::NEG_INFINITY, f32::NAN], &[3.0, 2.0, f32::NEG_INFINITY, f32::NAN]);
    assert_eq!((near.relative_error(), near.largest(), near.equal_share()), (0.4, 2.0, 0.75));
    assert_eq!(near.cosine_and_top(), Some((17.0 / (5.0 * 13f64.sqrt()), 0.0)));
    assert_eq!(of(&[0.0], &[0.0]).relative_error(), 0.0);
    assert_eq!(of(&[1.0], &[f32::NAN]).relative_error(), f64::INFINITY);
}
