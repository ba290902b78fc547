//! `OrtIoBinding`: inputs and outputs that are chosen ahead of a run.

use std::sync::Arc;

use sardonyx::ort;
use sardonyx_cpu::Lock;

use crate::allocator::Allocator;
use crate::boundary::{Handle, New, Out, Released, Void};
use crate::memory_info::MemoryInfo;
use crate::run::{run, settings};
use crate::run_options::RunOptions;
use crate::session::Session;
use crate::value::Value;

pub struct Binding {
    session: Arc<ort::Session>,
    inputs: Vec<(String, Value)>,
    /// Each output, with the value to write it into if there is one.
    outputs: Vec<(String, Option<Value>)>,
    /// The outputs of the last run.
    results: Lock<Vec<Value>>,
}

objects!(Binding = "OrtIoBinding");

/// Binding a name again keeps its position.
fn bind<T>(bound: &mut Vec<(String, T)>, name: &str, value: T) {
    match bound.iter_mut().find(|(own, _)| own == name) {
        Some((_, old)) => *old = value,
        None => bound.push((name.into(), value)),
    }
}

impl Binding {
    fn values(&self) -> Vec<Value> {
        let results = self.results.lock();
        let value = |(index, (_, given)): (usize, &(_, Option<Value>))| {
            given.as_ref().or(results.get(index)).cloned()
        };
        self.outputs.iter().enumerate().map(|own| value(own).unwrap_or_default()).collect()
    }
}

entries! { OrtApi;
    fn CreateIoBinding(session: &Session, out: New<Binding>) {
        let (inputs, outputs, results) = Default::default();
        out.give(Binding { session: session.shared.clone(), inputs, outputs, results })
    }
    fn ReleaseIoBinding(_binding: Released<Binding>) -> Void { Void }
    fn BindInput(binding: &mut Binding, name: &str, value: &Value) {
        binding.session.input(name)?;
        bind(&mut binding.inputs, name, value.clone())
    }
    fn BindOutput(binding: &mut Binding, name: &str, value: &Value) {
        bind(&mut binding.outputs, name, Some(value.clone()))
    }
    fn BindOutputToDevice(binding: &mut Binding, name: &str, info: &MemoryInfo) {
        info.require_cpu()?;
        bind(&mut binding.outputs, name, None)
    }
    fn ClearBoundInputs(binding: &mut Binding) -> Void {
        binding.inputs.clear();
        Void
    }
    fn ClearBoundOutputs(binding: &mut Binding) -> Void {
        binding.outputs.clear();
        binding.results.lock().clear();
        Void
    }
    fn SynchronizeBoundInputs(_binding: &Binding) {}
    fn SynchronizeBoundOutputs(_binding: &Binding) {}

    fn RunWithBinding(session: &Session, options: Option<&RunOptions>, binding: &Binding) {
        // The memory of the last results can then serve this run.
        binding.results.lock().clear();
        let inputs = binding.inputs.iter().map(|(name, value)| (name.as_str(), value));
        let (names, given): (Vec<_>, Vec<_>) =
            binding.outputs.iter().map(|own| (own.0.as_str(), own.1.clone())).unzip();
        *binding.results.lock() = run(&session.shared, settings(options), inputs, &names, &given)?
    }
    fn GetBoundOutputNames(
        binding: &Binding, allocator: Allocator, text: Out<*mut u8>, lengths: Out<*mut usize>,
        count: Out<usize>,
    ) {
        let names = || binding.outputs.iter().map(|(name, _)| name.as_str());
        let joined = allocator.array(String::from_iter(names()).as_bytes())?;
        // SAFETY: the text is from this allocator, and the caller never sees it.
        let undo = |_: &_| unsafe { allocator.free(joined.cast()) };
        lengths.set(allocator.array(&Vec::from_iter(names().map(str::len))).inspect_err(undo)?);
        text.set(joined);
        count.set(binding.outputs.len())
    }
    fn GetBoundOutputValues(
        binding: &Binding, allocator: Allocator, out: Out<*mut *mut Handle<Value>>, count: Out<usize>,
    ) {
        let values = Vec::from_iter(binding.values().into_iter().map(Handle::give));
        // SAFETY: the values were made just now, and the caller never sees them.
        let undo = |_: &_| values.iter().for_each(|&value| drop(unsafe { Handle::take(value) }));
        out.set(allocator.array(&values).inspect_err(undo)?);
        count.set(values.len())
    }
}
