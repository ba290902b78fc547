//! Finding the cheapest forms that keep a model within an error.

use sardonyx_ir::claims::try_copy;
use sardonyx_ir::model::Model;
use sardonyx_ir::{Result, error};

use super::choose::{Choice, Plan, choose, harm, saving};
use super::encode::Encoder;
use super::form::{Form, Processor};
use super::rewrite::rewritten;
use super::{Goal, QuantizeOptions, Verdict};
use crate::Outputs;
use crate::shapes::ShapesContext;
use crate::tools::compare::samples::{Padding, Sample};
use crate::tools::compare::tally::{Tally, run};

/// The share of the budget that is spent. The rest is for inputs that are harder than the samples.
const AIM: f64 = 0.9;
/// About the most multiply-adds that go into measuring one change, if one sample has fewer.
const PROBE_WORK: f64 = 4e9;

/// Samples, with what the unchanged model makes of them.
struct Reference<'a>(Vec<(&'a Sample, Outputs)>);

pub struct Search<'a> {
    pub model: &'a Model,
    pub shapes: &'a ShapesContext,
    pub encoder: &'a Encoder<'a>,
    pub processor: Processor,
    pub options: &'a QuantizeOptions,
}

impl Search<'_> {
    /// What becomes of each weight. The `tuning` samples guide the search, and `checking` ones can only make it stricter.
    pub fn run(&self, max_error: f64, tuning: &[&Sample], checking: &[&Sample]) -> Result<Vec<Verdict>> {
        let (tuning, checking) = (self.reference(tuning)?, self.reference(checking)?);
        let work: f64 = (self.encoder.weights.iter())
            .map(|weight| self.encoder.calibration.load(weight).positions * weight.value.len() as f64)
            .sum();
        let probes = &tuning.0[..((PROBE_WORK / work) as usize).clamp(1, tuning.0.len())];
        let mut all = self.choices()?;

        let cheapest =
            |own: &Vec<Choice>| (0..own.len()).max_by(|&a, &b| own[a].saving.total_cmp(&own[b].saving));
        let boldest = all.iter().map(cheapest).collect();
        self.measure_each(&mut all, &boldest, probes, "measuring each layer")?;
        let mut unreached = vec![false; all.len()];
        for (index, choices) in all.iter_mut().enumerate() {
            // No change at all means that these samples do not test the weight, as in a branch that they do not take.
            let is_lossy = |own: &Choice| own.form != Form::Half && own.measured == Some(0.0);
            if choices.iter().any(is_lossy)
                && self.alone(index, choices[boldest[index].unwrap_or(0)].form, &tuning.0)? == 0.0
            {
                unreached[index] = true;
                choices.retain(|own| own.form == Form::Half);
                choices.iter_mut().for_each(|own| own.measured = Some(0.0));
            }
        }
        let mut aim = AIM * max_error;
        for _ in 0..2 {
            let plan = choose(&all, aim * aim);
            self.measure_each(&mut all, &plan, probes, "measuring the chosen forms")?;
        }
        let mut least = f64::INFINITY;
        for _ in 0..6 {
            let Some(plan) = self.fit(&all, aim, &tuning, &mut least)? else { break };
            self.options.report("checking", 0, 1)?;
            let error = self.error(self.changes(&all, &plan), &checking.0)?;
            if error <= (1.0 + AIM) / 2.0 * max_error {
                let verdict = |index: usize| self.verdict(index, &all[index], plan[index], unreached[index]);
                return Ok((0..all.len()).map(verdict).collect());
            }
            aim *= (AIM * max_error / error).clamp(0.3, 0.9);
        }
        let mildest =
            all.iter().flat_map(|own| (0..own.len()).map(|at| harm(own, at).sqrt())).fold(least, f64::min);
        let error = error!(Limit, "no quantised form of the model stays within an error of {max_error}");
        Err(match mildest {
            f64::INFINITY => {
                error.with_note("every change gives the outputs another shape, a NaN or an infinity")
            }
            _ if mildest > aim => {
                error.with_note(format!("the mildest change to one weight gives about {mildest:.2e}"))
            }
            _ => error.with_note("the error differs widely between the samples, so more of them may help"),
        })
    }

    fn reference<'s>(&self, samples: &[&'s Sample]) -> Result<Reference<'s>> {
        let session = self.options.session.load_model(try_copy(self.model)?)?;
        samples
            .iter()
            .map(|&sample| Ok((sample, run(&session, sample)?)))
            .collect::<Result<_>>()
            .map(Reference)
    }

    /// The forms that would make each weight cheaper. The other of time and size decides between near equals.
    fn choices(&self) -> Result<Vec<Vec<Choice>>> {
        let (Encoder { weights, calibration, .. }, goal) = (self.encoder, self.options.goal);
        let loads = Vec::from_iter(weights.iter().map(|weight| calibration.load(weight)));
        let times = Vec::from_iter(
            weights.iter().zip(&loads).map(|(x, &load)| self.processor.time(x, None, load, false)),
        );
        let all_time = times.iter().sum::<f64>().max(1.0);
        let all_bytes = weights.iter().map(|weight| weight.bytes() as f64).sum::<f64>();
        let mut all = vec![Vec::new(); weights.len()];
        for (index, weight) in weights.iter().enumerate() {
            self.options.report("forecasting", index, weights.len())?;
            for form in Form::candidates(weight, goal, self.processor) {
                if !self.encoder.suits(index, form) {
                    continue;
                }
                let (noise, is_divided) = self.encoder.forecast(index, form)?;
                let time = (times[index] - self.processor.time(weight, Some(form), loads[index], is_divided))
                    / all_time;
                let size = (weight.bytes() - form.bytes(weight)) as f64 / all_bytes;
                let saving = match goal {
                    Goal::Speed if time < 0.0 => continue,
                    Goal::Speed => time + 0.01 * size,
                    Goal::Size => size + 0.002 * time,
                };
                all[index].push(Choice { form, saving, noise: noise.max(1e-20), measured: None });
            }
        }
        Ok(all)
    }

    fn changes(&self, all: &[Vec<Choice>], plan: &Plan) -> Vec<(usize, Form)> {
        plan.iter().enumerate().filter_map(|(index, at)| Some((index, all[index][(*at)?].form))).collect()
    }

    /// The error of the model with these changes.
    fn error(&self, changes: Vec<(usize, Form)>, reference: &[(&Sample, Outputs)]) -> Result<f64> {
        let encoded = |(index, form)| Ok((&self.encoder.weights[index], self.encoder.encode(index, form)?));
        let changes = changes.into_iter().map(encoded).collect::<Result<Vec<_>>>()?;
        let session = self.options.session.load_model(rewritten(self.model, &changes)?)?;
        let mut tallies = vec![Tally::default(); session.outputs().len()];
        for (sample, wanted) in reference {
            let found = match run(&session, sample) {
                // The unchanged model ran, so rounding has led to an index or a size that cannot be.
                Err(error) if error.kind() == crate::ErrorKind::InvalidInput => return Ok(f64::INFINITY),
                found => found?,
            };
            let padding = Padding::of(sample, &self.model.graph.inputs);
            for (tally, ((name, want), (_, got))) in tallies.iter_mut().zip(wanted.iter().zip(found.iter())) {
                tally.add(want, got, padding.as_ref(), self.shapes.get(name).and_then(|own| own.shape()))?;
            }
        }
        Ok(Tally::worst(&tallies))
    }

    fn alone(&self, index: usize, form: Form, reference: &[(&Sample, Outputs)]) -> Result<f64> {
        self.error(vec![(index, form)], reference)
    }

    /// Measures each choice of `plan` by itself, unless that has been done or its error is negligible.
    fn measure_each(
        &self,
        all: &mut [Vec<Choice>],
        plan: &Plan,
        probes: &[(&Sample, Outputs)],
        stage: &'static str,
    ) -> Result<()> {
        let harms = Vec::from_iter(all.iter().zip(plan).map(|(own, at)| at.map_or(0.0, |at| harm(own, at))));
        let negligible = 0.05 * harms.iter().filter(|own| own.is_finite()).sum::<f64>() / harms.len() as f64;
        let is_new =
            |&(index, at): &(usize, usize)| all[index][at].measured.is_none() && harms[index] > negligible;
        let pending =
            Vec::from_iter(plan.iter().enumerate().filter_map(|(x, at)| Some((x, (*at)?))).filter(is_new));
        for (done, &(index, at)) in pending.iter().enumerate() {
            self.options.report(stage, done, pending.len())?;
            let choices = &mut all[index];
            choices[at].measured = Some(self.alone(index, choices[at].form, probes)?.powi(2));
            // An infinite error says nothing of milder forms, so the mildest is tried too.
            if choices.iter().all(|own| own.measured.is_none_or(f64::is_infinite))
                && let Some(mildest) = choices.iter_mut().min_by(|a, b| a.noise.total_cmp(&b.noise))
            {
                mildest.measured = Some(self.alone(index, mildest.form, probes)?.powi(2));
            }
        }
        Ok(())
    }

    /// The best plan found whose error is at most `aim`. Errors do not add up exactly, so this corrects the allowance
    /// by what whole plans give. `least` is lowered to the least error that is seen.
    fn fit(
        &self,
        all: &[Vec<Choice>],
        aim: f64,
        tuning: &Reference,
        least: &mut f64,
    ) -> Result<Option<Plan>> {
        const TRIES: usize = 10;
        let (mut allowance, mut low, mut high) = (aim * aim, 0.0, f64::INFINITY);
        let (mut best, mut tried) = (None::<Plan>, Vec::<(Plan, f64)>::new());
        for done in 0..TRIES {
            self.options.report("fitting the budget", done, TRIES)?;
            let plan = choose(all, allowance);
            let error = match tried.iter().find(|(own, _)| *own == plan) {
                Some(&(_, error)) => error,
                None => self.error(self.changes(all, &plan), &tuning.0)?,
            };
            tried.push((plan.clone(), error));
            if saving(all, &plan) > best.as_ref().map_or(0.0, |best| saving(all, best)) {
                *least = least.min(error);
                best = (error <= aim).then_some(plan).or(best);
            }
            *if error <= aim { &mut low } else { &mut high } = allowance;
            if best.is_some() && ((0.96 * aim..=aim).contains(&error) || high < 1.05 * low) {
                break;
            }
            let corrected = allowance * (0.98 * aim / error).powi(2).clamp(0.05, 4.0);
            allowance = if low < corrected && corrected < high { corrected } else { (low * high).sqrt() };
        }
        Ok(best)
    }

    fn verdict(
        &self,
        index: usize,
        choices: &[Choice],
        chosen: Option<usize>,
        is_unreached: bool,
    ) -> Verdict {
        let mildest = (0..choices.len()).map(|at| (choices[at].form, harm(choices, at).sqrt()));
        match (chosen, mildest.min_by(|a, b| a.1.total_cmp(&b.1))) {
            (Some(at), _) => Ok(choices[at].form),
            _ if is_unreached => {
                Err("it has no effect on the samples, so a change cannot be checked".to_owned())
            }
            (None, Some((form, f64::INFINITY))) => {
                Err(format!("with {form}, an output changes shape or is not finite"))
            }
            (None, Some((form, error))) => {
                Err(format!("too sensitive: {form} alone would give an error of {error:.2e}"))
            }
            (None, None) => {
                Err(super::unsuited(&self.encoder.weights[index], "no form of it would be cheaper"))
            }
        }
    }
}
