//! `OrtSession`: making one, and describing its inputs and outputs.

use std::ffi::c_char;
use std::path::PathBuf;
use std::sync::Arc;

use sardonyx::model::ValueInfo;
use sardonyx::ort::{self, Code, Source, TraceForm};

use crate::allocator::Allocator;
use crate::boundary::{Failure, New, Out, Released, Result, Void};
use crate::environment::Environment;
use crate::options::{SessionOptions, copy};
use crate::queue::Queue;
use crate::types::TypeInfo;

pub struct Session {
    /// Asynchronous runs. Releasing the session waits for them.
    pub queue: Queue,
    pub shared: Arc<ort::Session>,
}

/// Sessions do not share packed weights through this, so it holds nothing.
pub struct WeightsContainer;

objects!(Session = "OrtSession", WeightsContainer = "OrtPrepackedWeightsContainer");

impl Session {
    pub fn new(
        environment: &Environment,
        source: Source<'_>,
        options: Option<&SessionOptions>,
    ) -> Result<Self> {
        let options = options.unwrap_or(&SessionOptions::default()).resolve(environment);
        let shared = Arc::new(ort::Session::new(source, &options)?);
        // With two, a callback can wait for another run.
        Ok(Self { queue: Queue::new(shared.threads().max(2)), shared })
    }
}

fn nth(values: &[ValueInfo], index: usize) -> Result<&ValueInfo> {
    let beyond =
        || Failure::new(Code::Fail, format!("index {index} is out of range: there are {}", values.len()));
    values.get(index).ok_or_else(beyond)
}

entries! { OrtApi;
    fn CreateSession(
        environment: &Environment, path: PathBuf, options: Option<&SessionOptions>, out: New<Session>,
    ) {
        out.give(Session::new(environment, Source::Path(&path), options)?)
    }
    fn CreateSessionFromArray(
        environment: &Environment, bytes: &[u8] = len, len: usize, options: Option<&SessionOptions>,
        out: New<Session>,
    ) {
        out.give(Session::new(environment, Source::Bytes(copy(bytes)?), options)?)
    }
    fn ReleaseSession(_session: Released<Session>) -> Void { Void }

    fn CreatePrepackedWeightsContainer(out: New<WeightsContainer>) { out.give(WeightsContainer) }
    fn ReleasePrepackedWeightsContainer(_container: Released<WeightsContainer>) -> Void { Void }
    fn CreateSessionWithPrepackedWeightsContainer(
        environment: &Environment, path: PathBuf, options: Option<&SessionOptions>,
        _container: Option<&WeightsContainer>, out: New<Session>,
    ) {
        out.give(Session::new(environment, Source::Path(&path), options)?)
    }
    fn CreateSessionFromArrayWithPrepackedWeightsContainer(
        environment: &Environment, bytes: &[u8] = len, len: usize, options: Option<&SessionOptions>,
        _container: Option<&WeightsContainer>, out: New<Session>,
    ) {
        out.give(Session::new(environment, Source::Bytes(copy(bytes)?), options)?)
    }

    fn SessionGetInputCount(session: &Session, out: Out<usize>) { out.set(session.shared.inputs().len()) }
    fn SessionGetOutputCount(session: &Session, out: Out<usize>) { out.set(session.shared.outputs().len()) }
    fn SessionGetOverridableInitializerCount(session: &Session, out: Out<usize>) {
        out.set(session.shared.overridable_inputs().len())
    }
    fn SessionGetInputName(session: &Session, index: usize, allocator: Allocator, out: Out<*mut c_char>) {
        out.set(allocator.text(nth(session.shared.inputs(), index)?.name.as_str())?)
    }
    fn SessionGetOutputName(session: &Session, index: usize, allocator: Allocator, out: Out<*mut c_char>) {
        out.set(allocator.text(nth(session.shared.outputs(), index)?.name.as_str())?)
    }
    fn SessionGetOverridableInitializerName(
        session: &Session, index: usize, allocator: Allocator, out: Out<*mut c_char>,
    ) {
        out.set(allocator.text(nth(session.shared.overridable_inputs(), index)?.name.as_str())?)
    }
    fn SessionGetInputTypeInfo(session: &Session, index: usize, out: New<TypeInfo>) {
        out.give(TypeInfo::of(nth(session.shared.inputs(), index)?))
    }
    fn SessionGetOutputTypeInfo(session: &Session, index: usize, out: New<TypeInfo>) {
        out.give(TypeInfo::of(nth(session.shared.inferred_outputs(), index)?))
    }
    fn SessionGetOverridableInitializerTypeInfo(session: &Session, index: usize, out: New<TypeInfo>) {
        out.give(TypeInfo::of(nth(session.shared.overridable_inputs(), index)?))
    }

    fn SessionGetProfilingStartTimeNs(session: &Session, out: Out<u64>) {
        out.set(session.shared.profiling_start_ns())
    }
    fn SessionEndProfiling(session: &Session, allocator: Allocator, out: Out<*mut c_char>) {
        let path = session.shared.end_profiling(TraceForm::Array)?.unwrap_or_default();
        out.set(allocator.text(path.as_os_str().as_encoded_bytes())?)
    }
    // Only a GPU captures graphs.
    fn SessionReleaseCapturedGraph(_session: &Session, _graph: i32) {}
}
