//! Profiles as ONNX Runtime writes them: Chrome trace events, one for each run and for each node that it ran.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use sardonyx_exec::{Observer, StepRecord};
use sardonyx_ir::{Error, Result};
use sardonyx_tensor::ValueRef;
use serde_json::{Value, json};

/// A profile stops growing here, so that one left switched on in a server does not use up the memory.
const MAX_EVENTS: usize = 1_000_000;

/// Which of the two forms of Chrome's format a file has.
#[derive(Clone, Copy, PartialEq)]
pub enum TraceForm {
    /// An array of events, which is what ONNX Runtime's tools read.
    Array,
    /// An object with that array as `traceEvents`, like Sardonyx's other traces.
    Object,
}

/// Events, each as JSON.
pub(super) struct Trace {
    path: PathBuf,
    origin: Instant,
    events: Vec<String>,
}

impl Trace {
    /// A trace that starts now, whose file is named after `prefix` and the time.
    pub fn new(prefix: &Path) -> Self {
        let time = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
        let mut path = prefix.as_os_str().to_owned();
        path.push(format!("_{}.json", time.trim_end_matches('Z').replace(['T', '.'], "_").replace(':', "-")));
        Self { path: path.into(), origin: Instant::now(), events: Vec::new() }
    }

    /// An empty trace on the same clock, for one run to fill while others fill theirs.
    pub fn part(&self) -> Self {
        Self { path: PathBuf::new(), origin: self.origin, events: Vec::new() }
    }

    pub fn absorb(&mut self, part: Self) {
        self.events.extend(part.events.into_iter().take(MAX_EVENTS.saturating_sub(self.events.len())));
    }

    /// Records something that the session has done since `start`.
    pub fn session_event(&mut self, name: &str, start: Instant, args: Value) {
        self.push("Session", name, start, start.elapsed(), args);
    }

    fn push(&mut self, category: &str, name: &str, start: Instant, elapsed: Duration, args: Value) {
        let mut thread = DefaultHasher::new();
        std::thread::current().id().hash(&mut thread);
        let event = json!({
            "cat": category, "name": name, "ph": "X", "pid": std::process::id(), "tid": thread.finish() >> 33,
            "ts": (start - self.origin).as_micros() as u64, "dur": elapsed.as_micros() as u64, "args": args,
        });
        self.events.extend((self.events.len() < MAX_EVENTS).then(|| event.to_string()));
    }

    /// Writes the file, and gives its name.
    pub fn write(self, form: TraceForm) -> Result<PathBuf> {
        let (open, close) = if form == TraceForm::Object { (r#"{"traceEvents": "#, "}") } else { ("", "") };
        let text = format!("{open}[\n{}\n]{close}\n", self.events.join(",\n"));
        std::fs::write(&self.path, text)
            .map_err(|error| Error::io(&self.path, &error).in_file(&self.path))?;
        Ok(self.path)
    }
}

impl Observer for Trace {
    fn step_ran(&mut self, record: &StepRecord<'_>) {
        let shapes = |values: &[ValueRef<'_>]| {
            let tensors = values.iter().filter_map(|value| value.tensor().ok());
            Vec::from_iter(tensors.map(|tensor| json!({tensor.dtype().onnx_name(): tensor.shape()})))
        };
        let bytes = |values: &[ValueRef<'_>]| {
            values
                .iter()
                .filter_map(|value| Some(value.tensor().ok()?.as_bytes().len()))
                .sum::<usize>()
                .to_string()
        };
        let node = record.step.node();
        let args = json!({
            "op_name": node.op_type.as_str(), "provider": super::PROVIDER, "kernel": record.step.kernel().name(),
            "input_type_shape": shapes(record.inputs), "output_type_shape": shapes(record.outputs),
            "activation_size": bytes(record.inputs), "output_size": bytes(record.outputs),
            "parameter_size": record.step.packed_bytes().unwrap_or(0).to_string(),
        });
        self.push("Node", &format!("{}_kernel_time", node.label()), record.start, record.elapsed, args);
    }
}
