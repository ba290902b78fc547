//! A session that is made and run as ONNX Runtime's are.

use std::ops::Deref;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::{Instant, SystemTime};

use sardonyx_cpu::Lock;
use sardonyx_ir::model::ValueInfo;
use sardonyx_ir::{Result, ensure};
use serde_json::json;

use super::trace::Trace;
use super::{Destination, Options, RunOptions, Source, TraceForm, declarations, entries};
use crate::session::run::Binding;
use crate::{HandlerGuard, Outputs, ValueRef};

/// A [`crate::Session`], with what ONNX Runtime keeps beside the model.
pub struct Session {
    session: crate::Session,
    outputs: OnceLock<Vec<ValueInfo>>,
    /// `None` unless the session was made to record its runs. The trace is gone once it is written.
    trace: Option<(SystemTime, Lock<Option<Trace>>)>,
    _logging: Option<HandlerGuard>,
}

/// What a run is asked for.
#[derive(Default)]
pub struct Request<'a> {
    /// The outputs; all of them if this is `None`.
    pub names: Option<&'a [&'a str]>,
    /// For each of `names`, the caller's memory for it. That output is then [`Value::None`](crate::Value::None).
    pub destinations: &'a [Option<Destination<'a>>],
    /// ONNX Runtime's options.
    pub options: Option<&'a RunOptions>,
}

impl Session {
    /// Loads a model.
    pub fn new(source: Source<'_>, options: &Options) -> Result<Self> {
        let mut trace = options.profile_prefix.as_deref().map(Trace::new);
        let (began, start) = (SystemTime::now(), Instant::now());
        let (session, _logging) = options.load(source)?;
        trace.iter_mut().for_each(|trace| trace.session_event("session_initialization", start, json!({})));
        let trace = trace.map(|trace| (began, Lock::new(Some(trace))));
        Ok(Self { session, outputs: OnceLock::new(), trace, _logging })
    }

    /// The outputs, with inferred types and sizes where the file declares none.
    pub fn inferred_outputs(&self) -> &[ValueInfo] {
        self.outputs.get_or_init(|| declarations::outputs(&self.session))
    }

    /// Runs the model within `limits`, and computes only what `request` asks for.
    pub fn serve<'a>(
        &self,
        inputs: impl IntoIterator<Item = (&'a str, ValueRef<'a>)>,
        request: &Request<'a>,
        limits: crate::RunOptions,
    ) -> Result<Outputs> {
        ensure!(request.names.is_none_or(|names| !names.is_empty()), InvalidInput, "no output is asked for");
        let limits =
            request.names.into_iter().fold(limits, |limits, names| limits.outputs(names.iter().copied()));
        let adapted =
            request.options.into_iter().flat_map(|options| &options.adapters).flat_map(|own| &own.0[..]);
        let mut inputs =
            inputs.into_iter().chain(adapted.map(|(name, tensor)| (name.as_str(), tensor.into())));
        let mut binding = Binding { destinations: request.destinations, ..Binding::default() };

        let shared = || self.trace.as_ref()?.1.lock().as_ref().map(Trace::part);
        let own_prefix = request.options.and_then(|options| options.profile_prefix.as_deref());
        let outputs = match own_prefix.map(Trace::new).or_else(shared) {
            None => self.session.run_bound(&mut inputs, &limits, &mut binding, None),
            Some(mut trace) => {
                let start = Instant::now();
                let outputs = self.session.run_bound(&mut inputs, &limits, &mut binding, Some(&mut trace));
                let args =
                    json!({"copied_output_bytes": binding.copied_bytes, "plans_made": binding.plans_made});
                trace.session_event("model_run", start, args);
                if own_prefix.is_some() {
                    trace.write(TraceForm::Array)?;
                } else if let Some((_, whole)) = &self.trace
                    && let Some(whole) = &mut *whole.lock()
                {
                    whole.absorb(trace);
                }
                outputs
            }
        };
        let shrinks = request.options.and_then(|options| options.entries.get(entries::SHRINK));
        if shrinks.is_some_and(|devices| !devices.is_empty()) {
            self.session.release_memory();
        }
        outputs
    }

    /// When recording began, in nanoseconds since 1970; 0 if the session does not record.
    pub fn profiling_start_ns(&self) -> u64 {
        let since =
            self.trace.as_ref().and_then(|(began, _)| began.duration_since(SystemTime::UNIX_EPOCH).ok());
        since.map_or(0, |since| since.as_nanos() as u64)
    }

    /// Stops recording, and gives the file that it writes; `None` if nothing was being recorded.
    pub fn end_profiling(&self, form: TraceForm) -> Result<Option<PathBuf>> {
        let trace = self.trace.as_ref().and_then(|(_, trace)| trace.lock().take());
        trace.map(|trace| trace.write(form)).transpose()
    }
}

impl Deref for Session {
    type Target = crate::Session;

    fn deref(&self) -> &crate::Session {
        &self.session
    }
}

impl Drop for Session {
    /// Many clients switch profiling on and never end it.
    fn drop(&mut self) {
        if let Err(error) = self.end_profiling(TraceForm::Array) {
            let warning = crate::Diagnostic::from_error(crate::Severity::Warning, &error);
            self.session.plans.scope.context().diagnostics().emit(&warning);
        }
    }
}
