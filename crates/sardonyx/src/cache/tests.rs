//! Whatever happens to the cache or to the model, a session gives the model's answer.

use std::fs::{self, File};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use sardonyx_target::Tuning;
use tempfile::TempDir;

use super::*;
use crate::model::Initializer;
use crate::tools::{ExternalData, SaveOptions, from_text, save};
use crate::{Cancel, ErrorKind, Session, Tensor};

const SIDE: usize = 64;

struct Bench {
    folder: TempDir,
    cache: WeightCache,
}

fn run(session: &Session) -> f32 {
    let outputs = session.run([("x", &Tensor::new(&[1, SIDE], vec![1f32; SIDE]).unwrap())]).unwrap();
    let values: &[f32] = outputs.tensor("y").unwrap().as_slice().unwrap();
    assert!(values.iter().all(|&value| value == values[0]));
    values[0] / (SIDE * SIDE) as f32
}

impl Bench {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { cache: WeightCache::new(folder.path().join("cache")), folder }
    }

    /// Saves a model of two products, for which `run` gives `answer`.
    fn save(&self, name: &str, answer: f32, options: &SaveOptions) -> PathBuf {
        let text =
            r#"<opset_import: ["": 21]> pair (float[n, 64] x) => (y) { p = MatMul(x, v)  y = MatMul(p, w) }"#;
        let (mut model, path) = (from_text(text, None).unwrap(), self.folder.path().join(name));
        for (name, value) in [("v", 1.0), ("w", answer)] {
            let weights = Tensor::new(&[SIDE, SIDE], vec![value; SIDE * SIDE]).unwrap();
            model.graph.initializers.push(Initializer::new(name, weights));
        }
        save(&model, &path, options).unwrap();
        path
    }

    fn model(&self, name: &str, answer: f32) -> PathBuf {
        self.save(name, answer, &SaveOptions::default())
    }

    fn options(&self) -> SessionOptions {
        SessionOptions::new().threads(2).cache(self.cache.folder())
    }

    fn answer(&self, model: &Path) -> f32 {
        run(&self.options().load(model).unwrap())
    }

    /// The files of packed weights, sorted.
    fn entries(&self) -> Vec<PathBuf> {
        let list =
            |folder: &Path| fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
        let mut all = Vec::from_iter(list(self.cache.folder()).flat_map(|folder| list(&folder)));
        all.retain(|path| path.extension().is_some_and(|kind| kind == folder::PACKED));
        all.sort();
        all
    }

    fn names(&self) -> Vec<String> {
        let name = |model: CachedModel| model.name.rsplit(std::path::is_separator).next().unwrap().to_owned();
        self.cache.list().unwrap().into_iter().map(name).collect()
    }

    /// The answer and the warnings of a load.
    fn warned(&self, options: SessionOptions, model: &Path) -> (f32, Vec<String>) {
        let (context, warnings) = (crate::context().build(), Arc::new(Mutex::new(Vec::new())));
        let seen = warnings.clone();
        let _guard = context.diagnostics().add_handler(move |warning| {
            seen.lock().unwrap().push(warning.to_string());
            true
        });
        let answer = run(&options.context(&context).load(model).unwrap());
        (answer, std::mem::take(&mut warnings.lock().unwrap()))
    }
}

fn set_modified(path: &Path, time: SystemTime) {
    File::open(path).unwrap().set_modified(time).unwrap();
}

#[test]
fn a_copy_of_the_model_and_its_bytes_find_the_same_entries() {
    let bench = Bench::new();
    let (model, copy) = (bench.model("model", 3.0), bench.folder.path().join("copy"));
    assert_eq!(bench.cache.fill(&model, &SessionOptions::new()).unwrap().unwrap().entries, 2);
    let entries = bench.entries();
    entries.iter().for_each(|entry| set_modified(entry, SystemTime::UNIX_EPOCH));
    fs::copy(&model, &copy).unwrap();
    assert_eq!(
        [bench.answer(&copy), run(&bench.options().load_bytes(fs::read(&copy).unwrap()).unwrap())],
        [3.0; 2]
    );
    assert_eq!(bench.entries(), entries);
    assert!(
        entries.iter().all(|entry| entry.metadata().unwrap().modified().unwrap() == SystemTime::UNIX_EPOCH)
    );
}

#[test]
fn a_model_that_is_changed_in_place_with_its_size_and_time_kept_is_packed_again() {
    let bench = Bench::new();
    for (name, place) in
        [("inline", ExternalData::Inline), ("apart", ExternalData::OneFile("weights".into()))]
    {
        let model = bench.save(name, 3.0, &SaveOptions::default().external_data(place));
        let weights = sardonyx_onnx::external_files(&crate::tools::load(&model).unwrap())
            .pop()
            .unwrap_or(model.clone());
        assert_eq!(weights == model, name == "inline");
        let rewrite = |old: f32, new: f32| {
            let [old, new] = [old, new].map(|value| value.to_le_bytes().repeat(SIDE * SIDE));
            let mut bytes = fs::read(&weights).unwrap();
            let at = bytes.windows(old.len()).position(|window| window == old).unwrap();
            bytes[at..][..new.len()].copy_from_slice(&new);
            fs::write(&weights, bytes).unwrap();
            set_modified(&weights, SystemTime::UNIX_EPOCH);
        };
        rewrite(3.0, 3.0);
        // Only a file that has been left alone for a moment has its hash noted.
        std::thread::sleep(Duration::from_millis(150));
        assert_eq!([bench.answer(&model), bench.answer(&model)], [3.0; 2]);
        rewrite(3.0, 5.0);
        assert_eq!(bench.answer(&model), 5.0);
        std::thread::sleep(Duration::from_millis(150));
        assert_eq!(bench.answer(&model), 5.0);
    }
}

#[test]
fn a_cut_damaged_or_foreign_entry_is_replaced() {
    let bench = Bench::new();
    let model = bench.model("model", 3.0);
    bench.answer(&model);
    let entries = bench.entries();
    let [sound, other] = [0, 1].map(|index| fs::read(&entries[index]).unwrap());
    let flipped = (0..128).chain([sound.len() / 2, sound.len() - 1]).map(|at| {
        let mut bytes = sound.clone();
        bytes[at] ^= 1 << (at % 8);
        bytes
    });
    let cut = [0, 1, 16, 47, 48, 100, sound.len() - 1].map(|len| sound[..len].to_vec());
    let whole = [other, [&sound[..], &[0]].concat(), vec![0; sound.len()], fs::read(&model).unwrap()];
    for (case, bytes) in flipped.chain(cut).chain(whole).enumerate() {
        fs::write(&entries[0], bytes).unwrap();
        assert_eq!(bench.answer(&model), 3.0, "case {case}");
        assert!(fs::read(&entries[0]).unwrap() == sound, "case {case}");
    }
    fs::remove_file(&entries[0]).unwrap();
    fs::create_dir(&entries[0]).unwrap();
    assert_eq!(bench.answer(&model), 3.0);
}

#[test]
fn a_folder_that_cannot_be_written_gives_one_warning_and_fails_only_a_fill() {
    let bench = Bench::new();
    let model = bench.model("model", 3.0);
    fs::write(bench.cache.folder(), "a file").unwrap();
    let (answer, warnings) = bench.warned(bench.options(), &model);
    assert!(matches!(&warnings[..], [only] if only.contains("cannot write to the cache")) && answer == 3.0);
    assert_eq!(bench.cache.fill(&model, &SessionOptions::new()).unwrap_err().kind(), ErrorKind::Io);
}

#[test]
fn the_least_recently_used_model_makes_room() {
    let bench = Bench::new();
    let [a, b, c] = [("a", 2.0), ("b", 3.0), ("c", 4.0)]
        .map(|(name, answer)| fs::read(bench.model(name, answer)).unwrap());
    let load = |bytes: &[u8], limit| {
        // Moving all that is there into the past orders the uses, however coarse the clock.
        for folder in bench.entries().iter().step_by(2).filter_map(|entry| entry.parent()) {
            for file in fs::read_dir(folder).unwrap().map(|file| file.unwrap().path()) {
                set_modified(&file, file.metadata().unwrap().modified().unwrap() - Duration::from_secs(60));
            }
        }
        bench.options().cache_limit(limit).load_bytes(bytes.to_vec()).unwrap()
    };
    load(&a, u64::MAX);
    let (of_a, size) = (bench.entries(), bench.cache.list().unwrap()[0].bytes);
    let evicted = load(&b, 2 * size);
    let of_b = Vec::from_iter(bench.entries().into_iter().filter(|entry| !of_a.contains(entry)));
    load(&a, 2 * size);
    assert_eq!([run(&load(&c, 2 * size)), run(&evicted)], [4.0, 3.0]);
    // Windows keeps the name of a file until it is unmapped.
    drop(evicted);
    assert_eq!(bench.names(), ["pair"; 2]);
    assert!(
        of_a.iter().all(|entry| entry.exists())
            && of_b.len() == 2
            && !of_b.iter().any(|entry| entry.exists())
    );
}

#[test]
fn a_model_larger_than_the_limit_is_kept_in_part() {
    let bench = Bench::new();
    let (answer, warnings) = bench.warned(bench.options().cache_limit(20 << 10), &bench.model("model", 3.0));
    assert!(matches!(&warnings[..], [only] if only.contains("does not fit")) && answer == 3.0);
    assert_eq!(bench.entries().len(), 1);
}

#[test]
fn what_a_killed_writer_left_is_removed_and_other_files_never_are() {
    let bench = Bench::new();
    let session = bench.options().load(bench.model("first", 3.0)).unwrap();
    let entry = &bench.entries()[0];
    let [old, fresh, notes] =
        [".unfinished-a", ".unfinished-b", "notes"].map(|name| entry.with_file_name(name));
    let stranger = bench.cache.folder().join("my.model");
    [&old, &fresh, &notes, &stranger].iter().for_each(|path| fs::write(path, "half").unwrap());
    set_modified(&old, SystemTime::UNIX_EPOCH);
    bench.answer(&bench.model("second", 4.0));
    assert_eq!([&old, &fresh].map(|path| path.exists()), [false, true]);
    assert!(bench.cache.clear().unwrap() > 0);
    assert_eq!([&fresh, &notes, &stranger].map(|path| path.exists()), [false, true, true]);
    assert_eq!(run(&session), 3.0);
    drop(session);
    assert!(bench.names().is_empty());
}

#[test]
fn another_tuning_has_entries_of_its_own() {
    let bench = Bench::new();
    let session = bench.options().load(bench.model("model", 3.0)).unwrap();
    let mut other: Tuning = session.plans.scope.target().tuning();
    other.depth_block /= 2;
    let scope = session.plans.scope.clone().with_tuning(other);
    let opening = Opening::new(&bench.cache, scope.executor()).unwrap();
    let model = opening.watching(Default::default()).load(bench.folder.path().join("model")).unwrap();
    assert_ne!(Some(opening.finish(&model, None, &scope).folder()), bench.entries()[0].parent());
}

#[test]
fn a_cancelled_load_neither_adds_nor_removes_anything() {
    let (bench, cancel) = (Bench::new(), Cancel::new());
    let [known, new] = [("known", 3.0), ("new", 4.0)].map(|(name, answer)| bench.model(name, answer));
    bench.answer(&known);
    let entries = bench.entries();
    cancel.cancel();
    for model in [known, new] {
        assert_eq!(
            bench.options().cancel_loading(&cancel).load(model).unwrap_err().kind(),
            ErrorKind::Cancelled
        );
    }
    assert_eq!(bench.entries(), entries);
}

#[test]
fn sizes_have_binary_units() {
    let sizes = ["4096", "500M", " 1.5 GiB", "2gb", "10Gi", "0"].map(parse_size);
    assert_eq!(sizes, [4096, 500 << 20, 3 << 29, 2 << 30, 10 << 30, 0].map(Some));
    assert_eq!(["", "G", "-1", "ten", "5 X", "1,5G", "inf"].map(parse_size), [None; 7]);
}
