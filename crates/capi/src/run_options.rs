//! `OrtRunOptions`, and the LoRA adapters that they activate.

use std::ffi::{CStr, CString, c_char};
use std::path::PathBuf;

use sardonyx::Cancel;
use sardonyx::ort::{self, Adapter};
use sardonyx_cpu::Lock;

use crate::allocator::Allocator;
use crate::boundary::{New, Out, Released, Unused, Void};
use crate::options::copy;
use crate::pairs::{Pairs, c_string};

/// A request to stop, which any thread can make and withdraw. Work that it has ended stays ended.
#[derive(Default)]
pub struct Flag(Lock<Cancel>);

impl Flag {
    pub fn set(&self, is_set: bool) {
        let mut token = self.0.lock();
        if is_set {
            token.cancel();
        } else if token.is_cancelled() {
            *token = Cancel::new();
        }
    }

    pub fn token(&self) -> Cancel {
        self.0.lock().clone()
    }
}

#[derive(Default)]
pub struct RunOptions {
    pub shared: ort::RunOptions,
    pub terminate: Flag,
    /// The rest is only kept to be read back.
    entries: Pairs,
    tag: CString,
    log_level: Option<i32>,
    log_verbosity: i32,
}

objects!(RunOptions = "OrtRunOptions", Adapter = "OrtLoraAdapter");

entries! { OrtApi;
    fn CreateRunOptions(out: New<RunOptions>) { out.give(RunOptions::default()) }
    fn ReleaseRunOptions(_options: Released<RunOptions>) -> Void { Void }
    fn RunOptionsSetTerminate(options: &RunOptions) { options.terminate.set(true) }
    fn RunOptionsUnsetTerminate(options: &RunOptions) { options.terminate.set(false) }
    fn AddRunConfigEntry(options: &mut RunOptions, key: &str, value: &str) {
        require!(!key.is_empty(), "the key of a configuration entry cannot be empty");
        options.shared.entries.insert(key.into(), value.into());
        options.entries.set(&c_string(key), Some(&c_string(value)))
    }
    fn GetRunConfigEntry(options: &RunOptions, key: &CStr) -> *const c_char {
        options.entries.get(key).map(CStr::as_ptr).unwrap_or_default()
    }
    fn RunOptionsEnableProfiling(options: &mut RunOptions, prefix: PathBuf) {
        options.shared.profile_prefix = Some(prefix)
    }
    fn RunOptionsDisableProfiling(options: &mut RunOptions) { options.shared.profile_prefix = None }

    fn RunOptionsSetRunTag(options: &mut RunOptions, tag: Option<&CStr>) {
        options.tag = tag.unwrap_or_default().into()
    }
    fn RunOptionsGetRunTag(options: &RunOptions, out: Out<*const c_char>) { out.set(options.tag.as_ptr()) }
    fn RunOptionsSetRunLogSeverityLevel(options: &mut RunOptions, level: i32) {
        options.log_level = Some(level)
    }
    fn RunOptionsGetRunLogSeverityLevel(options: &RunOptions, out: Out<i32>) {
        out.set(options.log_level.unwrap_or(-1))
    }
    fn RunOptionsSetRunLogVerbosityLevel(options: &mut RunOptions, level: i32) {
        options.log_verbosity = level
    }
    fn RunOptionsGetRunLogVerbosityLevel(options: &RunOptions, out: Out<i32>) {
        out.set(options.log_verbosity)
    }
    fn RunOptionsSetSyncStream(_options: &RunOptions, _stream: Unused) -> Void { Void }

    fn CreateLoraAdapter(path: PathBuf, _allocator: Option<Allocator>, out: New<Adapter>) {
        out.give(Adapter::load(&path)?)
    }
    fn CreateLoraAdapterFromArray(
        bytes: &[u8] = len, len: usize, _allocator: Option<Allocator>, out: New<Adapter>,
    ) {
        out.give(Adapter::from_bytes(&copy(bytes)?)?)
    }
    fn ReleaseLoraAdapter(_adapter: Released<Adapter>) -> Void { Void }
    fn RunOptionsAddActiveLoraAdapter(options: &mut RunOptions, adapter: &Adapter) {
        options.shared.adapters.push(adapter.clone())
    }
}
