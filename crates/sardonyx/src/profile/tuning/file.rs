//! The file that keeps tuning results.

use std::collections::BTreeMap;
use std::path::Path;

use sardonyx_cpu::{Processor, Selector};
use sardonyx_ir::{Error, Result};
use serde::{Deserialize, Serialize};

use super::{SETTINGS, Tuned, Tuning};

const VERSION: u32 = 1;
const MOST_BYTES: u64 = 1 << 20;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct TuningFile {
    version: u32,
    profiles: Vec<Entry>,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    selector: Selector,
    /// The settings that differ from the defaults.
    values: BTreeMap<String, usize>,
}

/// Matches this model of processor, with just these features, on just this many threads.
fn selector_for(processor: &Processor, threads: usize) -> Selector {
    let (present, absent): (Vec<_>, Vec<_>) =
        sardonyx_cpu::Feature::ALL.iter().partition(|&&own| processor.features.has(own));
    let mut selector =
        Selector::any().require(&present).exclude(&absent).min_threads(threads).max_threads(threads);
    selector = processor.architecture.into_iter().fold(selector, Selector::architecture);
    selector = processor.vendor.into_iter().fold(selector, Selector::vendor);
    selector = processor.family.into_iter().fold(selector, Selector::family);
    selector.with_models(processor.model.into_iter().collect())
}

impl TuningFile {
    /// A file that is missing, damaged or of another version is as good as empty.
    pub fn read(path: &Path) -> Self {
        let read = || {
            std::fs::metadata(path).ok().filter(|file| file.is_file() && file.len() <= MOST_BYTES)?;
            serde_json::from_slice::<Self>(&std::fs::read(path).ok()?).ok()
        };
        read().filter(|file| file.version == VERSION).unwrap_or_default()
    }

    /// The values of the most specific entry that matches.
    pub fn find(&self, processor: &Processor, threads: usize) -> Option<Tuning> {
        let matching = self.profiles.iter().filter(|entry| entry.selector.matches(processor, Some(threads)));
        let (entry, mut tuning) =
            (matching.max_by_key(|entry| entry.selector.specificity())?, Tuning::for_processor(processor));
        for (name, field) in SETTINGS {
            entry.values.get(name).into_iter().for_each(|&value| *field(&mut tuning) = value.min(1 << 30));
        }
        Some(tuning)
    }

    pub fn update(path: &Path, processor: &Processor, tuned: &Tuned) -> Result<()> {
        let (mut profiles, selector) = (Self::read(path).profiles, selector_for(processor, tuned.threads));
        profiles.retain(|entry| entry.selector != selector);
        let changed = tuned.settings().into_iter().filter(|(_, default, best)| default != best);
        profiles.push(Entry {
            selector,
            values: changed.map(|(name, _, best)| (name.to_owned(), best)).collect(),
        });
        if let Some(folder) = path.parent() {
            std::fs::create_dir_all(folder).map_err(|cause| Error::io(folder, &cause))?;
        }
        let contents = serde_json::json!(Self { version: VERSION, profiles });
        sardonyx_onnx::write_atomically(path, |file| {
            writeln!(file, "{contents:#}").map_err(|cause| Error::io(path, &cause))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn results_are_kept_by_processor_and_thread_count() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("new/tuning.json");
        let (mut ours, mut other) = (Processor::default(), Processor::default());
        (ours.model, other.model) = (Some(1), Some(2));
        let defaults = Tuning::for_processor(&ours);
        for (threads, depth_block) in [(2, 64), (4, 128), (2, 256)] {
            let mut best = defaults;
            best.depth_block = depth_block;
            TuningFile::update(&path, &ours, &Tuned { threads, defaults, best, speedup: 1.1 }).unwrap();
        }
        let depth =
            |processor, threads| TuningFile::read(&path).find(processor, threads).map(|own| own.depth_block);
        assert_eq!([1, 2, 4].map(|threads| depth(&ours, threads)), [None, Some(256), Some(128)]);
        assert_eq!(depth(&other, 2), None);

        let text = std::fs::read_to_string(&path).unwrap();
        for spoilt in [&text[..text.len() / 2], &text.replace("\"version\": 1", "\"version\": 2"), "[]"] {
            std::fs::write(&path, spoilt).unwrap();
            assert_eq!(depth(&ours, 2), None);
        }
    }
}
