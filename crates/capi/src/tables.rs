//! The tables of functions that clients are given.

use std::ffi::{CString, c_char};
use std::sync::{LazyLock, OnceLock};
use std::thread::{self, Thread};

use ort_sys::{OrtApi, OrtApiBase, OrtStatusPtr};
use sardonyx::ort::{self, Logger};

use crate::boundary::{Entry, Named, Signature, status};
use crate::pairs::c_string;
use crate::*;

/// The newest version of the API that is served. Each version only adds slots, so one table serves all.
pub const VERSION: u32 = 32;

/// Some bindings copy as many slots as their own header has, whichever version they asked for. So a table goes on, with
/// refusals, well beyond the slots that are known.
const ROOM: usize = 512;

/// The addresses of functions.
#[repr(transparent)]
struct Table([usize; ROOM]);

impl Table {
    fn of(entries: Vec<Entry>) -> Self {
        struct Newer;
        impl Named for Newer {
            const NAME: &str = "this function of ONNX Runtime's API";
        }
        let refusal = <unsafe extern "system" fn() -> OrtStatusPtr>::refusal::<Newer>();
        let mut slots = [refusal.address().expose_provenance(); ROOM];
        entries.iter().for_each(|entry| slots[entry.slot] = entry.address.expose_provenance());
        Self(slots)
    }
}

fn api_entries() -> Vec<Entry> {
    let families = [
        allocator::entries,
        attributes::entries,
        binding::entries,
        custom::entries,
        devices::entries,
        editor::parts::entries,
        entries,
        environment::entries,
        memory_info::entries,
        metadata::entries,
        options::entries,
        pairs::entries,
        refused::api,
        run::entries,
        run_options::entries,
        session::entries,
        status::entries,
        types::entries,
        value::entries,
    ];
    families.into_iter().flat_map(|family| family()).collect()
}

fn editor_entries() -> Vec<Entry> {
    editor::entries().into_iter().chain(refused::editor()).collect()
}

static API: LazyLock<Table> = LazyLock::new(|| Table::of(api_entries()));
static EDITOR: LazyLock<Table> = LazyLock::new(|| Table::of(editor_entries()));
static COMPILER: LazyLock<Table> = LazyLock::new(|| Table::of(refused::compiler()));
static PACKAGES: LazyLock<Table> = LazyLock::new(|| Table::of(refused::packages()));
static UNKNOWN: LazyLock<Table> = LazyLock::new(|| Table::of(Vec::new()));

pub static BASE: OrtApiBase = OrtApiBase { GetApi: get_api, GetVersionString: version_string };

pub fn api() -> *const OrtApi {
    std::ptr::from_ref(&*API).cast()
}

extern "system" fn get_api(version: u32) -> *const OrtApi {
    // Rust keeps its record of the main thread to the end, behind a pointer that leak checkers do not follow.
    static FIRST_CALLER: OnceLock<Thread> = OnceLock::new();
    FIRST_CALLER.get_or_init(thread::current);
    if (1..=VERSION).contains(&version) {
        return api();
    }
    let message = format!(
        "error: the program asks for version {version} of ONNX Runtime's API, but Sardonyx has 1 to {VERSION}"
    );
    Logger::default().log(Logger::WARNING, "", &message);
    std::ptr::null()
}

extern "system" fn version_string() -> *const c_char {
    static TEXT: LazyLock<CString> = LazyLock::new(|| c_string(ort::VERSION));
    TEXT.as_ptr()
}

entries! { OrtApi;
    fn GetBuildInfoString() -> *const c_char {
        static TEXT: LazyLock<CString> = LazyLock::new(|| c_string(ort::build_info()));
        TEXT.as_ptr()
    }
    fn GetModelEditorApi() -> *const Table { &raw const *EDITOR }
    // Bindings read these tables when they start, so they cannot be null.
    fn GetCompileApi() -> *const Table { &raw const *COMPILER }
    fn GetModelPackageApi() -> *const Table { &raw const *PACKAGES }
    fn GetEpApi() -> *const Table { &raw const *UNKNOWN }
    fn GetInteropApi() -> *const Table { &raw const *UNKNOWN }
}

fn names(mut entries: Vec<Entry>) -> Vec<&'static str> {
    entries.sort_by_key(|entry| entry.slot);
    entries.iter().map(|entry| entry.name).collect()
}

/// The names of the slots of `OrtApi` and of `OrtModelEditorApi`, in order, to compare with a header's.
#[doc(hidden)]
pub fn slot_names() -> [Vec<&'static str>; 2] {
    [api_entries(), editor_entries()].map(names)
}

#[cfg(test)]
mod tests {
    use ort_sys::{OrtCompileApi, OrtModelEditorApi, OrtModelPackageApi};

    use super::*;

    #[test]
    fn every_slot_is_filled_exactly_once() {
        for (entries, size) in [
            (api_entries(), size_of::<OrtApi>()),
            (editor_entries(), size_of::<OrtModelEditorApi>()),
            (refused::compiler(), size_of::<OrtCompileApi>()),
            (refused::packages(), size_of::<OrtModelPackageApi>()),
        ] {
            let count = |slot| entries.iter().filter(|entry| entry.slot == slot).count();
            assert_eq!(
                Vec::from_iter((0..size / size_of::<usize>()).filter(|&slot| count(slot) != 1)),
                [0; 0]
            );
        }
    }
}
