//! The processor, the kernels that are chosen for it, and a record of parallel regions.
//!
//! ```
//! use sardonyx::cpu::{Feature, KernelId, Processor, Selector};
//!
//! let has_avx2 = Selector::any().require(&[Feature::Avx2]).matches(Processor::current(), None);
//! assert_eq!(has_avx2, Processor::current().features.has(Feature::Avx2));
//! assert!(KernelId::all().any(|kernel| kernel.is_chosen() && kernel.name().starts_with("f32_gemm")));
//! ```

pub use sardonyx_cpu::{
    Architecture, Collector, CollectorScope, Feature, FeatureSet, Microarchitecture, Processor, RegionEvent,
    Selector, ThreadSpan, UnknownName, Vendor,
};
pub use sardonyx_target::{Attributes, Counters, InstructionSet, KernelId, counting, set_counting};
use serde_json::json;

/// The kernel registry as the JSON list that `sardonyx kernels --json` prints.
pub fn kernels_json() -> String {
    let describe = |kernel: KernelId| {
        let (attributes, counters) = (kernel.attributes(), kernel.counters());
        json!({
            "id": kernel.index(),
            "name": kernel.name(),
            "chosen": kernel.is_chosen(),
            "instruction_set": attributes.instruction_set.name(),
            "types": attributes.types,
            "tile": attributes.tile,
            "scratch": attributes.scratch,
            "selector": attributes.selector,
            "launches": counters.launches,
            "work_items": counters.work_items,
            "time_ns": counters.time.as_nanos() as u64,
        })
    };
    KernelId::all().map(describe).collect::<serde_json::Value>().to_string()
}
