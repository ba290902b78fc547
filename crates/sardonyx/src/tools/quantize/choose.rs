//! Spending an allowance of error where it saves most.

use super::form::Form;

/// One form of one weight.
#[derive(Clone, Copy, Debug)]
pub struct Choice {
    pub form: Form,
    /// How much less it costs than leaving the weight alone.
    pub saving: f64,
    /// The forecast squared error of the layer's own output.
    pub noise: f64,
    /// The squared error of the model's outputs with only this change, if that has been run.
    pub measured: Option<f64>,
}

/// For each weight, the position of its choice; `None` leaves it alone.
pub type Plan = Vec<Option<usize>>;

/// The squared error that choice `at` adds to the model's outputs. If it has not been measured, it is taken to pass
/// through the model as the most similar one that has.
pub fn harm(choices: &[Choice], at: usize) -> f64 {
    let own = &choices[at];
    let distance = |other: &&Choice| (other.noise / own.noise).ln().abs();
    let known = choices.iter().filter(|other| other.measured.is_some_and(f64::is_finite));
    let scaled = |other: &Choice| Some(other.measured? / other.noise * own.noise);
    let nearest = || known.min_by(|a, b| distance(a).total_cmp(&distance(b))).and_then(scaled);
    own.measured.or_else(nearest).unwrap_or(f64::INFINITY)
}

/// A plan that saves much, and whose squared errors add up to at most `allowance`. Independent errors add that way.
///
/// It takes again and again the change that saves most for its error, among those that still fit.
pub fn choose(all: &[Vec<Choice>], mut allowance: f64) -> Plan {
    let harms = Vec::from_iter(all.iter().map(|own| Vec::from_iter((0..own.len()).map(|at| harm(own, at)))));
    let mut plan: Plan = vec![None; all.len()];
    loop {
        let changes = all.iter().enumerate().flat_map(|(weight, choices)| {
            let harms = &harms[weight];
            let (saved, spent) = plan[weight].map_or((0.0, 0.0), |at| (choices[at].saving, harms[at]));
            choices
                .iter()
                .enumerate()
                .map(move |(at, own)| (weight, at, own.saving - saved, harms[at] - spent))
        });
        let worth = |&(_, _, saving, harm): &(usize, usize, f64, f64)| saving / harm.max(1e-30);
        let fitting = changes.filter(|&(_, _, saving, harm)| saving > 0.0 && harm <= allowance);
        let Some((weight, at, _, harm)) = fitting.max_by(|a, b| worth(a).total_cmp(&worth(b))) else {
            return plan;
        };
        (plan[weight], allowance) = (Some(at), allowance - harm);
    }
}

/// What a plan saves.
pub fn saving(all: &[Vec<Choice>], plan: &Plan) -> f64 {
    all.iter().zip(plan).filter_map(|(choices, at)| Some(choices[(*at)?].saving)).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A weight with a mild and a harsh form, of which the harsh one was measured.
    fn weight(sensitivity: f64) -> Vec<Choice> {
        let choice = |saving, noise, measured| Choice { form: Form::Half, saving, noise, measured };
        vec![choice(2.0, 1.0, None), choice(3.0, 100.0, Some(100.0 * sensitivity))]
    }

    #[test]
    fn sensitive_weights_get_the_mild_form_or_none() {
        let all = [weight(1.0), weight(0.01), weight(50.0), weight(f64::INFINITY)];
        assert_eq!(choose(&all, 0.001), [None; 4]);
        assert_eq!(choose(&all, 3.0), [Some(0), Some(1), None, None]);
        assert_eq!(choose(&all, 60.0), [Some(0), Some(1), Some(0), None]);
        assert_eq!(saving(&all, &choose(&all, 1e9)), 9.0);
    }
}
