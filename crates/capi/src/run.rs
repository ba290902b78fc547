//! `Run` and `RunAsync`.

use std::ffi::c_void;

use ort_sys::OrtStatusPtr;
use sardonyx::Cancel;
use sardonyx::ort::{self, Request};

use crate::boundary::{Argument, Fault, Given, Handle, Reply, Result, guarded};
use crate::run_options::RunOptions;
use crate::session::Session;
use crate::value::Value;

/// The options of a run, and its flag.
pub type Settings<'a> = Option<(&'a ort::RunOptions, Cancel)>;

pub fn settings(options: Option<&RunOptions>) -> Settings<'_> {
    options.map(|options| (&options.shared, options.terminate.token()))
}

/// Computes the outputs called `names`. Each is written into its value among `given`, if it has one.
pub fn run<'a>(
    session: &ort::Session,
    settings: Settings<'_>,
    inputs: impl IntoIterator<Item = (&'a str, &'a Value)>,
    names: &[&str],
    given: &[Option<Value>],
) -> Result<Vec<Value>> {
    let lend = |(name, value): (&'a str, &'a Value)| {
        Ok((name, value.lend().map_err(|error| error.while_doing(format_args!("input `{name}`")))?))
    };
    let lent = inputs.into_iter().map(lend).collect::<Result<Vec<_>>>()?;
    // SAFETY: the caller leaves its outputs alone during a run, and `lend` makes views as `Destination` asks.
    let destinations = Vec::from_iter(given.iter().map(|value| unsafe { value.as_ref()?.destination() }));
    let (options, cancel) = settings.unzip();
    let limits = cancel.iter().fold(sardonyx::RunOptions::new(), sardonyx::RunOptions::cancel);
    let request = Request { names: Some(names), destinations: &destinations, options };
    let outputs = session.serve(lent.iter().map(|(name, value)| (*name, value.view())), &request, limits)?;

    let deliver = |(index, output): (usize, sardonyx::Value)| match (&given[index], &destinations[index]) {
        (None, _) => Value::new(output),
        (Some(value), Some(_)) => Ok(value.clone()),
        (Some(value), None) => {
            value
                .assign(output)
                .map_err(|error| error.while_doing(format_args!("output `{}`", names[index])))?;
            Ok(value.clone())
        }
    };
    outputs.into_values().into_iter().enumerate().map(deliver).collect()
}

/// The caller's array of outputs. An element is null, to be set to a new value, or a value to write into.
pub struct Outputs {
    array: *mut *mut Handle<Value>,
    pub given: Vec<Option<Value>>,
}

// SAFETY: the caller of `RunAsync` leaves the array to the run until its callback.
unsafe impl Send for Outputs {}

impl Argument for Outputs {
    type Raw = *mut *mut Handle<Value>;

    unsafe fn read(array: Self::Raw, len: usize) -> Result<Self, Fault> {
        // SAFETY: by the caller's contract.
        let given = unsafe { <Vec<Option<&Value>>>::read(array, len) }?;
        Ok(Self { array, given: given.into_iter().map(Option::<&Value>::cloned).collect() })
    }
}

impl Outputs {
    pub fn fill(&self, values: Vec<Value>) {
        for (index, (value, _)) in
            values.into_iter().zip(&self.given).enumerate().filter(|(_, own)| own.1.is_none())
        {
            // SAFETY: the array has as many elements as `given`.
            unsafe { self.array.add(index).write(Handle::give(value)) }
        }
    }
}

/// Takes the caller's own pointer, the array of outputs, their number, and a status that it must release.
type Callback = unsafe extern "C" fn(*mut c_void, *mut *mut Handle<Value>, usize, OrtStatusPtr);

/// An asynchronous run. It owns all that it needs, so the caller may release even its inputs.
struct Job {
    session: std::sync::Arc<ort::Session>,
    settings: Option<(ort::RunOptions, Cancel)>,
    inputs: Vec<(String, Value)>,
    names: Vec<String>,
    outputs: Outputs,
}

impl Job {
    /// Runs, and gives the array of outputs and their number. Nothing of the caller's is held after that.
    fn run(self) -> (*mut *mut Handle<Value>, Result<usize>) {
        let array = self.outputs.array;
        let work = move || {
            let settings = self.settings.as_ref().map(|(options, cancel)| (options, cancel.clone()));
            let inputs = self.inputs.iter().map(|(name, value)| (name.as_str(), value));
            let names = Vec::from_iter(self.names.iter().map(String::as_str));
            self.outputs.fill(run(&self.session, settings, inputs, &names, &self.outputs.given)?);
            Ok(names.len())
        };
        (array, guarded(work))
    }
}

entries! { OrtApi;
    fn Run(
        session: &Session, options: Option<&RunOptions>, input_names: Vec<&str> = input_count,
        inputs: Vec<&Value> = input_count, input_count: usize, output_names: Vec<&str> = output_count,
        output_count: usize, outputs: Outputs = output_count,
    ) {
        let inputs = input_names.into_iter().zip(inputs);
        outputs.fill(run(&session.shared, settings(options), inputs, &output_names, &outputs.given)?)
    }
    fn RunAsync(
        session: &Session, options: Option<&RunOptions>, input_names: Vec<&str> = input_count,
        inputs: Vec<&Value> = input_count, input_count: usize, output_names: Vec<&str> = output_count,
        output_count: usize, outputs: Outputs = output_count, callback: Given<Callback>,
        parameter: *mut c_void,
    ) {
        let job = Job {
            session: session.shared.clone(),
            settings: settings(options).map(|(options, cancel)| (options.clone(), cancel)),
            inputs: input_names.into_iter().map(String::from).zip(inputs.into_iter().cloned()).collect(),
            names: output_names.into_iter().map(String::from).collect(),
            outputs,
        };
        let parameter = parameter.expose_provenance();
        session.queue.push(move || {
            let (array, outcome) = job.run();
            let (count, status) = (*outcome.as_ref().unwrap_or(&0), Reply::from_result(outcome.map(drop)));
            // SAFETY: the header asks of the callback that another thread can call it.
            unsafe { callback.0(std::ptr::with_exposed_provenance_mut(parameter), array, count, status) }
        })?
    }
}
