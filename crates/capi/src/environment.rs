//! `OrtEnv`: where messages go, and the threads that sessions may share.

use std::ffi::{CStr, c_char, c_void};
use std::sync::Arc;

use ort_sys::OrtEnvCreationOptions;
use sardonyx::Executor;
use sardonyx::ort::{Level, Logger, Sink};
use sardonyx_cpu::Lock;

use crate::boundary::{Argument, Given, New, Released, Result, Unused, Void};
use crate::pairs::c_string;

/// Takes the caller's own pointer, the level, the category, the logger's id, the place and the message.
pub type LoggingFunction =
    unsafe extern "system" fn(*mut c_void, Level, *const c_char, *const c_char, *const c_char, *const c_char);

/// The caller's function as the destination of messages.
pub fn sink(Given(function): Given<LoggingFunction>, parameter: *mut c_void) -> Sink {
    let parameter = parameter.expose_provenance();
    Arc::new(move |level, id, place, message| {
        let ([id, place, message], category) = ([id, place, message].map(c_string), c"onnxruntime".as_ptr());
        let parameter = std::ptr::with_exposed_provenance_mut(parameter);
        // SAFETY: the header asks of this function that any thread can call it while the environment is in use.
        unsafe { function(parameter, level, category, id.as_ptr(), place.as_ptr(), message.as_ptr()) }
    })
}

pub struct Environment {
    pub logger: Lock<Logger>,
    /// The pool for sessions that have no threads of their own.
    pub executor: Option<Executor>,
}

#[derive(Default)]
pub struct ThreadingOptions {
    threads: usize,
}

objects!(Environment = "OrtEnv", ThreadingOptions = "OrtThreadingOptions");

impl Environment {
    fn new(
        level: Level,
        id: Option<&CStr>,
        sink: Option<Sink>,
        threading: Option<&ThreadingOptions>,
    ) -> Self {
        let logger = Logger { level, id: id.unwrap_or_default().to_string_lossy().into(), sink };
        Self { logger: Lock::new(logger), executor: threading.map(|options| Executor::new(options.threads)) }
    }

    /// # Safety
    /// The pointers in `options` must be valid, as for the arguments of the other constructors.
    unsafe fn with_options(options: &OrtEnvCreationOptions) -> Result<Self> {
        // SAFETY: by the caller's contract. The two types of function differ only in an enumeration for an integer.
        let (id, threading, function) = unsafe {
            (
                Argument::read(options.log_id, 0),
                <Option<&ThreadingOptions>>::read(options.threading_options.cast_mut().cast(), 0),
                std::mem::transmute::<Option<ort_sys::OrtLoggingFunction>, Option<LoggingFunction>>(
                    options.custom_logging_function,
                ),
            )
        };
        let threading =
            threading.map_err(|fault| fault.about("CreateEnvWithOptions", "threading_options"))?;
        let sink = function.map(|function| sink(Given(function), options.custom_logging_param));
        Ok(Self::new(options.logging_severity_level, id.ok(), sink, threading))
    }
}

entries! { OrtApi;
    fn CreateEnv(level: Level, id: Option<&CStr>, out: New<Environment>) {
        out.give(Environment::new(level, id, None, None))
    }
    fn CreateEnvWithCustomLogger(
        function: Option<Given<LoggingFunction>>, parameter: *mut c_void, level: Level, id: Option<&CStr>,
        out: New<Environment>,
    ) {
        out.give(Environment::new(level, id, function.map(|own| sink(own, parameter)), None))
    }
    fn CreateEnvWithGlobalThreadPools(
        level: Level, id: Option<&CStr>, threading: Option<&ThreadingOptions>, out: New<Environment>,
    ) {
        out.give(Environment::new(level, id, None, threading))
    }
    fn CreateEnvWithCustomLoggerAndGlobalThreadPools(
        function: Option<Given<LoggingFunction>>, parameter: *mut c_void, level: Level, id: Option<&CStr>,
        threading: Option<&ThreadingOptions>, out: New<Environment>,
    ) {
        out.give(Environment::new(level, id, function.map(|own| sink(own, parameter)), threading))
    }
    fn CreateEnvWithOptions(options: *const OrtEnvCreationOptions, out: New<Environment>) {
        require!(!options.is_null(), "CreateEnvWithOptions: argument `options` is null");
        // SAFETY: the caller has filled in the options as the header says.
        out.give(unsafe { Environment::with_options(&*options) }?)
    }
    fn ReleaseEnv(_environment: Released<Environment>) -> Void { Void }
    fn UpdateEnvWithCustomLogLevel(environment: &Environment, level: Level) {
        environment.logger.lock().level = level
    }

    // There is no telemetry.
    fn EnableTelemetryEvents(_environment: &Environment) {}
    fn DisableTelemetryEvents(_environment: &Environment) {}
    fn SetLanguageProjection(_environment: &Environment, _language: i32) {}

    fn CreateThreadingOptions(out: New<ThreadingOptions>) { out.give(ThreadingOptions::default()) }
    fn ReleaseThreadingOptions(_options: Released<ThreadingOptions>) -> Void { Void }
    fn SetGlobalIntraOpNumThreads(options: &mut ThreadingOptions, threads: i32) {
        options.threads = threads.try_into().unwrap_or(0)
    }

    // These tune ONNX Runtime's own pools.
    fn SetGlobalInterOpNumThreads(_options: &ThreadingOptions, _threads: i32) {}
    fn SetGlobalSpinControl(_options: &ThreadingOptions, _allowed: i32) {}
    fn SetGlobalDenormalAsZero(_options: &ThreadingOptions) {}
    fn SetGlobalIntraOpThreadAffinity(_options: &ThreadingOptions, _affinity: &CStr) {}
    fn SetGlobalCustomCreateThreadFn(_options: &ThreadingOptions, _function: Unused) {}
    fn SetGlobalCustomThreadCreationOptions(_options: &ThreadingOptions, _parameter: Unused) {}
    fn SetGlobalCustomJoinThreadFn(_options: &ThreadingOptions, _function: Unused) {}
}
