//! `OrtSessionOptions`.

use std::ffi::{CStr, c_void};
use std::path::PathBuf;
use std::sync::Arc;

use sardonyx::ort::{self, Level, Logger, Sink};
use sardonyx::{Bytes, Tensor};
use sardonyx_tensor::Buffer;

use crate::boundary::{Argument, Given, New, Out, Outs, Released, Result, Unused, Void};
use crate::custom::{self, Domain};
use crate::environment::{Environment, LoggingFunction, sink};
use crate::pairs::Pairs;
use crate::run_options::Flag;
use crate::value::Value;

#[derive(Clone, Default)]
pub struct SessionOptions {
    /// What the Python package has too.
    shared: ort::Options,
    pub domains: Vec<Domain>,
    /// What the session's logger does not take from the environment's.
    log_level: Option<Level>,
    log_id: Option<String>,
    log_sink: Option<Sink>,
    uses_shared_threads: bool,
    cancels_loading: Arc<Flag>,
    /// These two are only kept to be read back.
    execution_mode: i32,
    has_no_memory_pattern: bool,
}

objects!(SessionOptions = "OrtSessionOptions");

impl SessionOptions {
    /// The options of a session in `environment`.
    pub fn resolve(&self, environment: &Environment) -> ort::Options {
        let Logger { level, id, sink } = environment.logger.lock().clone();
        let mut options = ort::Options {
            logger: Logger {
                level: self.log_level.unwrap_or(level),
                id: self.log_id.clone().unwrap_or(id),
                sink: self.log_sink.clone().or(sink),
            },
            executor: environment.executor.clone().filter(|_| self.uses_shared_threads),
            cancel: Some(self.cancels_loading.token()),
            ..self.shared.clone()
        };
        for warning in options.entries.keys().filter_map(|key| ort::misspelling(key)) {
            options.logger.log(Logger::WARNING, "", &format!("warning: {warning}"));
        }
        custom::register(&self.domains, &mut options);
        options
    }
}

/// A copy of a value that is to replace an initializer.
fn named(name: &str, value: &Value) -> Result<(String, Tensor)> {
    Ok((name.into(), value.to_owned_value()?.into_tensor()?))
}

/// A copy of bytes that the caller may free.
pub fn copy(bytes: &[u8]) -> Result<Bytes> {
    Ok(Buffer::copy_of(bytes)?.into())
}

entries! { OrtApi;
    fn CreateSessionOptions(out: New<SessionOptions>) { out.give(SessionOptions::default()) }
    fn CloneSessionOptions(options: &SessionOptions, out: New<SessionOptions>) { out.give(options.clone()) }
    fn ReleaseSessionOptions(_options: Released<SessionOptions>) -> Void { Void }

    fn SetIntraOpNumThreads(options: &mut SessionOptions, threads: i32) {
        options.shared.threads = threads.try_into().unwrap_or(0)
    }
    fn DisablePerSessionThreads(options: &mut SessionOptions) { options.uses_shared_threads = true }
    fn SetSessionGraphOptimizationLevel(options: &mut SessionOptions, level: i32) {
        require!(matches!(level, 0..=3 | 99), "{level} is not a GraphOptimizationLevel");
        options.shared.disables_rewrites = level == 0
    }
    fn SetOptimizedModelFilePath(options: &mut SessionOptions, path: PathBuf) {
        options.shared.optimized_model_path = Some(path).filter(|path| !path.as_os_str().is_empty())
    }
    fn EnableProfiling(options: &mut SessionOptions, prefix: PathBuf) {
        options.shared.profile_prefix = Some(prefix)
    }
    fn DisableProfiling(options: &mut SessionOptions) { options.shared.profile_prefix = None }
    fn SessionOptionsSetLoadCancellationFlag(options: &SessionOptions, cancels: bool) {
        options.cancels_loading.set(cancels)
    }

    fn SetSessionLogId(options: &mut SessionOptions, id: &CStr) {
        options.log_id = Some(id.to_string_lossy().into())
    }
    fn SetSessionLogSeverityLevel(options: &mut SessionOptions, level: Level) {
        options.log_level = (level >= 0).then_some(level)
    }
    fn SetUserLoggingFunction(
        options: &mut SessionOptions, function: Given<LoggingFunction>, parameter: *mut c_void,
    ) {
        options.log_sink = Some(sink(function, parameter))
    }

    fn AddSessionConfigEntry(options: &mut SessionOptions, key: &str, value: &str) {
        require!(!key.is_empty(), "the key of a configuration entry cannot be empty");
        options.shared.entries.insert(key.into(), value.into());
    }
    fn HasSessionConfigEntry(options: &SessionOptions, key: &str, out: Out<i32>) {
        out.set(options.shared.entries.contains_key(key).into())
    }
    fn GetSessionConfigEntry(
        options: &SessionOptions, key: &str, out: Option<Outs<u8>> = *size, size: &mut usize,
    ) {
        let value = options
            .shared
            .entries
            .get(key)
            .ok_or_else(|| invalid!("there is no configuration entry `{key}`"))?;
        Outs::reply_text(out, size, value)?
    }
    fn GetSessionOptionsConfigEntries(options: &SessionOptions, out: New<Pairs>) {
        out.give(Pairs::of(&options.shared.entries))
    }

    fn AddFreeDimensionOverride(options: &mut SessionOptions, denotation: &str, size: i64) {
        options.shared.sizes_by_denotation.push((denotation.into(), size))
    }
    fn AddFreeDimensionOverrideByName(options: &mut SessionOptions, name: &str, size: i64) {
        options.shared.sizes_by_name.push((name.into(), size))
    }
    fn AddInitializer(options: &mut SessionOptions, name: &str, value: &Value) {
        let added = &mut options.shared.shared_initializers;
        require!(added.iter().all(|(other, _)| other != name), "initializer `{name}` has been added already");
        added.push(named(name, value)?)
    }
    fn AddExternalInitializers(
        options: &mut SessionOptions, names: Vec<&str> = count, values: Vec<&Value> = count, count: usize,
    ) {
        let added = names.into_iter().zip(values).map(|(name, value)| named(name, value));
        options.shared.external_initializers.extend(added.collect::<Result<Vec<_>>>()?)
    }
    fn AddExternalInitializersFromMemory(
        options: &mut SessionOptions, names: Vec<PathBuf> = count, contents: &[*const u8] = count,
        lengths: &[usize] = count, count: usize,
    ) {
        for ((name, &start), &len) in names.iter().zip(contents).zip(lengths) {
            // SAFETY: the caller gives each file's contents with their length.
            let bytes = unsafe { <&[u8]>::read(start, len) };
            let bytes =
                bytes.map_err(|fault| fault.about("AddExternalInitializersFromFilesInMemory", "contents"))?;
            options.shared.external_files.push((name.to_string_lossy().into(), copy(bytes)?));
        }
    }

    // The rest have no effect: nodes run one after another, memory is always planned, and results are deterministic.
    fn SetSessionExecutionMode(options: &mut SessionOptions, mode: i32) {
        require!(matches!(mode, 0 | 1), "{mode} is not an ExecutionMode");
        options.execution_mode = mode
    }
    fn GetSessionExecutionMode(options: &SessionOptions, out: Out<i32>) { out.set(options.execution_mode) }
    fn EnableMemPattern(options: &mut SessionOptions) { options.has_no_memory_pattern = false }
    fn DisableMemPattern(options: &mut SessionOptions) { options.has_no_memory_pattern = true }
    fn GetMemPatternEnabled(options: &SessionOptions, out: Out<i32>) {
        out.set((!options.has_no_memory_pattern).into())
    }
    fn EnableCpuMemArena(_options: &SessionOptions) {}
    fn DisableCpuMemArena(_options: &SessionOptions) {}
    fn SetInterOpNumThreads(_options: &SessionOptions, _threads: i32) {}
    fn SetSessionLogVerbosityLevel(_options: &SessionOptions, _level: i32) {}
    fn SetDeterministicCompute(_options: &SessionOptions, _is_wanted: bool) {}
    fn SessionOptionsSetCustomCreateThreadFn(_options: &SessionOptions, _function: Unused) {}
    fn SessionOptionsSetCustomThreadCreationOptions(_options: &SessionOptions, _parameter: Unused) {}
    fn SessionOptionsSetCustomJoinThreadFn(_options: &SessionOptions, _function: Unused) {}
}
