//! What the processor is and what it can do.
//!
//! `host` and `crate::system` read raw facts from the machine. `x86`, `arm`, `sysfs`, `sysctl` and `relations` turn such
//! facts into a descriptor. They are pure and built everywhere, so that they are tested for machines that are not at hand.

#[allow(dead_code)]
mod arm;
mod features;
mod host;
mod names;
#[cfg(any(test, windows))]
mod relations;
mod selector;
#[cfg(any(test, target_os = "macos"))]
mod sysctl;
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
mod sysfs;
#[cfg(test)]
mod tests;
mod topology;
#[cfg(any(test, target_arch = "x86_64"))]
mod x86;

use std::sync::OnceLock;

pub(crate) use arm::ArmIdentity;
pub use features::FeatureSet;
pub use names::{Architecture, Feature, Microarchitecture, UnknownName, Vendor};
#[cfg(windows)]
pub(crate) use relations::threads_in_group;
pub use selector::Selector;
use serde::{Deserialize, Serialize};
pub(crate) use topology::{Allowance, Topology};

/// A description of a processor. What cannot be known is `None`, never guessed.
///
/// On a machine with several kinds of core, it describes the first on Linux, and the fastest elsewhere.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Processor {
    /// The base instruction set.
    pub architecture: Option<Architecture>,
    /// Who designed the core.
    pub vendor: Option<Vendor>,
    /// The x86 family, with its extension added. Arm has none.
    pub family: Option<u32>,
    /// The x86 model, with its extension, or the Arm part number.
    pub model: Option<u32>,
    /// The x86 stepping, or the Arm variant times 16 plus the revision.
    pub stepping: Option<u32>,
    /// The design of the core.
    pub microarchitecture: Option<Microarchitecture>,
    /// The extensions that both the processor and the operating system support.
    pub features: FeatureSet,
    /// The length of a line of the first-level data cache.
    pub cache_line_bytes: Option<usize>,
    /// The size of one first-level data cache.
    pub l1_data_bytes: Option<usize>,
    /// The size of one second-level cache.
    pub l2_bytes: Option<usize>,
    /// The size of one third-level cache.
    pub l3_bytes: Option<usize>,
    /// The machine's online cores, whether or not this process may use them.
    pub physical_cores: Option<usize>,
    /// The machine's online hardware threads, whether or not this process may use them.
    pub logical_cores: Option<usize>,
}

impl Processor {
    /// This machine's processor, detected once per process.
    pub fn current() -> &'static Self {
        static CURRENT: OnceLock<Processor> = OnceLock::new();
        CURRENT.get_or_init(|| host::detect(Topology::current()))
    }

    /// Detects this machine's processor afresh.
    pub fn detect() -> Self {
        host::detect(&crate::system::topology())
    }

    /// [`Self::current`] with its features capped by `SARDONYX_MAX_ISA`, which is read once.
    ///
    /// The variable may be `scalar`, `avx2`, `avx512` or `neon`; any other value is ignored.
    pub fn usable() -> &'static Self {
        static USABLE: OnceLock<Processor> = OnceLock::new();
        USABLE.get_or_init(|| Self::current().capped(&std::env::var("SARDONYX_MAX_ISA").unwrap_or_default()))
    }

    fn capped(&self, max_isa: &str) -> Self {
        let allowed = FeatureSet::allowed_by(max_isa).unwrap_or(self.features);
        Self { features: self.features.intersection(allowed), ..self.clone() }
    }

    /// Notes a data or unified cache. A size of zero means that it is not known.
    fn set_cache(&mut self, level: usize, bytes: usize, line_bytes: usize) {
        let size = match level {
            1 => &mut self.l1_data_bytes,
            2 => &mut self.l2_bytes,
            3 => &mut self.l3_bytes,
            _ => return,
        };
        if bytes > 0 {
            *size = Some(bytes);
        }
        if level == 1 && line_bytes > 0 {
            self.cache_line_bytes = Some(line_bytes);
        }
    }
}
