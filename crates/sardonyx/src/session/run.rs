//! One run of a session, from the caller's inputs to its outputs.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use sardonyx_exec::{Delivery, Frame, Observer, Plan, Resources, recycle};
use sardonyx_ir::{Diagnostic, Result, Severity, ensure};
use sardonyx_tensor::{Destination, Value, ValueRef};

use super::plans::Signature;
use super::selection::Selection;
use super::workspaces::Workspace;
use super::{Outputs, RunOptions, Session, contained};

/// The caller's memory for a run's outputs, and what the run had to do besides computing.
#[derive(Default)]
pub(crate) struct Binding<'a> {
    /// For each output that the options ask for, where it goes. It is then [`Value::None`] in the result.
    pub destinations: &'a [Option<Destination<'a>>],
    pub copied_bytes: usize,
    pub plans_made: usize,
}

impl Session {
    /// Runs the model on named inputs, which are borrowed and not copied.
    pub fn run<'a>(
        &self,
        inputs: impl IntoIterator<Item = (&'a str, impl Into<ValueRef<'a>>)>,
    ) -> Result<Outputs> {
        self.run_with(inputs, &RunOptions::default())
    }

    /// [`run`](Self::run) with options.
    pub fn run_with<'a>(
        &self,
        inputs: impl IntoIterator<Item = (&'a str, impl Into<ValueRef<'a>>)>,
        options: &RunOptions,
    ) -> Result<Outputs> {
        self.run_observed(&mut inputs.into_iter().map(|(name, value)| (name, value.into())), options, None)
    }

    pub(crate) fn run_observed<'a>(
        &self,
        given: &mut dyn Iterator<Item = (&str, ValueRef<'a>)>,
        options: &RunOptions,
        observer: Option<&mut dyn Observer>,
    ) -> Result<Outputs> {
        self.run_bound(given, options, &mut Binding::default(), observer)
    }

    pub(crate) fn run_bound<'a>(
        &self,
        given: &mut dyn Iterator<Item = (&str, ValueRef<'a>)>,
        options: &RunOptions,
        binding: &mut Binding<'_>,
        observer: Option<&mut dyn Observer>,
    ) -> Result<Outputs> {
        let _limits = options.install();
        let selection = options.outputs.as_ref().map(|names| self.select(names)).transpose()?;
        let destinations = in_plan_order(options, selection.as_ref(), binding.destinations)?;
        // A workspace that a panic interrupts is dropped with the closure.
        let mut workspace = self.workspaces.take();
        let run = move || {
            let mut values = recycle(std::mem::take(&mut workspace.spare_inputs));
            let mut delivery = Delivery { destinations: &destinations, copied_bytes: 0 };
            let outputs = self.inputs.arrange(given, &mut values).and_then(|overrides| {
                let mut signature = Signature::of(&self.inputs, overrides, &values);
                signature.outputs = selection.as_ref().and_then(|selection| selection.planned.clone());
                let made = &mut binding.plans_made;
                self.run_fitting_plan(&signature, &values, &mut delivery, made, &mut workspace, observer)
            });
            binding.copied_bytes = delivery.copied_bytes;
            workspace.spare_inputs = recycle(values);
            self.workspaces.put_back(workspace);
            Ok(match selection {
                Some(selection) => selection.pick(outputs?),
                None => Outputs { names: self.output_names.clone(), values: outputs? },
            })
        };
        self.plans.scope.executor().as_caller(|| contained(run))
    }

    fn run_fitting_plan(
        &self,
        signature: &Signature,
        values: &[ValueRef<'_>],
        delivery: &mut Delivery<'_>,
        plans_made: &mut usize,
        Workspace { arena, frames, unfit, .. }: &mut Workspace,
        observer: Option<&mut dyn Observer>,
    ) -> Result<Vec<Value>> {
        if self.strict_names
            && let Some(error) = self.inputs.contradicted_name(values)
        {
            return Err(error);
        }
        let observer = observer.map(|observer| observer as _);
        let mut resources =
            Resources { arena, pool: &self.output_pool, executor: self.plans.scope.executor(), observer };
        loop {
            let tried = |plan: &Arc<Plan>| unfit.iter().any(|other| Arc::ptr_eq(other, plan));
            let plan = match self.plans.find(signature, &tried) {
                Some(plan) => plan,
                None => {
                    ensure!(unfit.len() < 64, Internal, "no plan fits the inputs");
                    self.warn_of_contradicted_name(values);
                    frames.clear();
                    *plans_made += 1;
                    self.plans.make(&self.inputs, signature, values, &tried)?
                }
            };
            let index = frames.iter().position(|(own, _)| Arc::ptr_eq(own, &plan)).unwrap_or_else(|| {
                frames.push((plan.clone(), Frame::new(&plan)));
                frames.len() - 1
            });
            match plan.run_into(&mut frames[index].1, values, delivery, &mut resources)? {
                Some(outputs) => return Ok(outputs),
                None => unfit.push(plan),
            }
        }
    }

    fn warn_of_contradicted_name(&self, values: &[ValueRef<'_>]) {
        if let Some(error) = self.inputs.contradicted_name(values)
            && !self.has_warned_of_name.swap(true, Relaxed)
        {
            self.plans.scope.context().diagnostics().emit(&Diagnostic::from_error(Severity::Warning, &error));
        }
    }
}

/// The `destinations` of the outputs that `options` ask for, each at its output's position in the plan.
fn in_plan_order<'a>(
    options: &'a RunOptions,
    selection: Option<&Selection>,
    destinations: &'a [Option<Destination<'a>>],
) -> Result<Vec<Option<(&'a str, &'a Destination<'a>)>>> {
    let (names, positions) =
        (options.outputs.as_deref().unwrap_or_default(), selection.map_or(&[][..], |own| &own.positions));
    let mut ordered = Vec::new();
    for ((name, &position), destination) in names.iter().zip(positions).zip(destinations) {
        let Some(destination) = destination else { continue };
        let is_repeated = positions.iter().filter(|&&other| other == position).count() > 1;
        ensure!(!is_repeated, InvalidInput, "output `{name}` is given memory, and is asked for twice");
        ordered.resize(ordered.len().max(position + 1), None);
        ordered[position] = Some((name.as_str(), destination));
    }
    Ok(ordered)
}
