//! Finding the block sizes and parallel thresholds that suit this machine.

mod file;
mod search;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use file::TuningFile;
use sardonyx_cpu::{Executor, Processor};
use sardonyx_ir::Result;
use sardonyx_kernels::{Elementwise, Epilogue, Gemm, Matrix, RowsMut, Unary};
use sardonyx_target::Target;
pub use sardonyx_target::Tuning;
use sardonyx_tensor::{Value, ValueRef};
use search::{Trial, search};

use crate::Session;

/// What the tuning file holds for this processor and thread count, if anything.
pub(crate) fn stored(threads: usize) -> Option<Tuning> {
    static STORED: LazyLock<TuningFile> =
        LazyLock::new(|| Tuned::default_path().map(|path| TuningFile::read(&path)).unwrap_or_default());
    STORED.find(Processor::usable(), threads)
}

/// Tries values around the defaults, and keeps those that win repeatedly with the very same outputs.
///
/// The trials change no session's tuning, but other work on the machine disturbs them.
#[derive(Default)]
pub struct Tuner<'a> {
    progress: Option<&'a dyn Fn(usize, usize)>,
}

/// What a [`Tuner`] found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Tuned {
    /// The thread count that it holds for.
    pub threads: usize,
    /// The defaults for this processor.
    pub defaults: Tuning,
    /// The best values, which are the defaults unless others won.
    pub best: Tuning,
    /// How many times faster they are than the defaults.
    pub speedup: f64,
}

impl<'a> Tuner<'a> {
    /// A tuner that reports no progress.
    pub fn new() -> Self {
        Self::default()
    }

    /// Calls `progress` with the number of candidates tried and their total.
    pub fn progress(self, progress: &'a dyn Fn(usize, usize)) -> Self {
        Self { progress: Some(progress) }
    }

    /// Tunes for a model on these inputs.
    pub fn tune_model<'v>(
        &self,
        session: &Session,
        inputs: impl IntoIterator<Item = (&'v str, impl Into<ValueRef<'v>>)>,
    ) -> Result<Tuned> {
        let inputs: Vec<(_, ValueRef<'_>)> =
            inputs.into_iter().map(|(name, value)| (name, value.into())).collect();
        // Each tuning has a session of its own, which shares the weights. A contest needs the latest two.
        let mut sessions: Vec<(Tuning, Session)> = Vec::new();
        self.tune(session.threads(), &mut |tuning, hasher| {
            let kept =
                sessions.iter().position(|(own, _)| *own == tuning).map(|index| sessions.remove(index).1);
            let session = match kept {
                Some(session) => session,
                None => {
                    session.retuned(tuning).and_then(|new| new.run(inputs.iter().copied()).map(|_| new))?
                }
            };
            let start = Instant::now();
            let outputs = session.run(inputs.iter().copied())?;
            let elapsed = start.elapsed();
            outputs.iter().for_each(|(_, value)| digest(value, hasher));
            sessions.insert(0, (tuning, session));
            sessions.truncate(2);
            Ok(elapsed)
        })
    }

    /// Tunes for a mix of matrix products and element-wise work, large and small.
    pub fn tune_kernels(&self, executor: &Executor) -> Result<Tuned> {
        const PRODUCTS: [[usize; 3]; 5] =
            [[512, 384, 1536], [197, 3072, 768], [3136, 64, 256], [16, 384, 384], [1, 576, 576]];
        let values: Vec<f32> = (0..3072 * 768).map(|index| (index % 1009) as f32 / 1009.0 - 0.5).collect();
        let (host, mut output) = (Target::host(executor.threads()), vec![0.0; 1 << 20]);
        let gemm = Gemm::select(&host);
        let pack =
            |&[_, depth, columns]: &[usize; 3]| gemm.pack(executor, Matrix::new(&values, depth, columns));
        let packed = PRODUCTS.iter().map(pack).collect::<Result<Vec<_>, _>>()?;
        self.tune(executor.threads(), &mut |tuning, hasher| {
            let (target, mut total) = (&host.with_tuning(tuning), Duration::ZERO);
            let (gemm, elementwise) = (Gemm::select(target), Elementwise::select(target));
            for (&[rows, depth, columns], right) in PRODUCTS.iter().zip(&packed) {
                let (start, output) = (Instant::now(), &mut output[..rows * columns]);
                for _ in 0..64usize.div_ceil(rows) {
                    let (left, place) = (Matrix::new(&values, rows, depth), RowsMut::new(output, columns));
                    gemm.multiply_packed(executor, left, right, place, &Epilogue::default());
                    elementwise.unary(executor, Unary::Relu, None, output);
                }
                total += start.elapsed();
                output.iter().for_each(|value| hasher.write_u32(value.to_bits()));
            }
            Ok(total)
        })
    }

    fn tune(
        &self,
        threads: usize,
        work: &mut dyn FnMut(Tuning, &mut DefaultHasher) -> Result<Duration>,
    ) -> Result<Tuned> {
        // Quick work is repeated, so that a trial is long enough to time.
        const LEAST: Duration = Duration::from_millis(10);
        let mut trial = |tuning: Tuning| {
            let (start, mut hasher) = (Instant::now(), DefaultHasher::new());
            let mut time = work(tuning, &mut hasher)?;
            while start.elapsed() < LEAST {
                time = time.min(work(tuning, &mut DefaultHasher::new())?);
            }
            Ok(Trial { time, digest: hasher.finish() })
        };
        let defaults = Tuning::for_processor(Processor::current());
        let found = search(defaults, &mut trial, self.progress.unwrap_or(&|_, _| ()));
        found.map(|(best, speedup)| Tuned { threads, defaults, best, speedup })
    }
}

fn digest(value: &Value, hasher: &mut DefaultHasher) {
    match value {
        Value::Tensor(tensor) => (tensor.as_bytes(), tensor.as_slice::<String>().ok()).hash(hasher),
        Value::Sequence(items) => items.iter().for_each(|item| digest(item, hasher)),
        Value::Map(map) => {
            [map.keys(), map.values()].into_iter().for_each(|side| digest(&side.clone().into(), hasher))
        }
        _ => {}
    }
}

impl Tuned {
    /// The file that sessions read: `SARDONYX_TUNING`, or else `sardonyx/tuning.json` in the user's cache
    /// folder. Setting the variable to nothing turns the file off.
    pub fn default_path() -> Option<PathBuf> {
        let folder = |variable| std::env::var_os(variable).filter(|own| !own.is_empty()).map(PathBuf::from);
        if std::env::var_os("SARDONYX_TUNING").is_some() {
            return folder("SARDONYX_TUNING");
        }
        let cache = folder("XDG_CACHE_HOME").or_else(|| folder("LOCALAPPDATA"));
        Some(cache.or_else(|| Some(folder("HOME")?.join(".cache")))?.join("sardonyx/tuning.json"))
    }

    /// The name, the default and the best value of each setting.
    pub fn settings(&self) -> Vec<(&'static str, usize, usize)> {
        let (mut defaults, mut best) = (self.defaults, self.best);
        SETTINGS.iter().map(|(name, field)| (*name, *field(&mut defaults), *field(&mut best))).collect()
    }

    /// Stores the result in a tuning file, beside those for other processors and thread counts. The file is
    /// replaced atomically, and takes effect in processes that start afterwards.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        TuningFile::update(path.as_ref(), Processor::usable(), self)
    }
}

type Field = fn(&mut Tuning) -> &mut usize;

const SETTINGS: [(&str, Field); 4] = [
    ("depth_block", |tuning| &mut tuning.depth_block),
    ("row_block_bytes", |tuning| &mut tuning.row_block_bytes),
    ("parallel_products", |tuning| &mut tuning.parallel_products),
    ("parallel_elements", |tuning| &mut tuning.parallel_elements),
];
