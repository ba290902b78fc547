//! TfIdfVectorizer.

use std::sync::Arc;

use foldhash::HashMap;
use sardonyx_ir::elements::to_ints;

use crate::support::indexed::copy_grain;
use crate::support::prelude::*;

/// Counts the known n-grams in each row of tokens.
pub struct TfIdfVectorizer(Arc<Vocabulary>);

/// The n-grams as a trie over tokens. Strings are numbered to become tokens.
struct Vocabulary {
    strings: Option<HashMap<String, i64>>,
    /// The node that follows a node by a token. The root is 0.
    edges: HashMap<(usize, i64), usize>,
    /// For each node, the output column and the weight of the n-gram that ends there, if it is counted.
    columns: Vec<Option<(usize, f32)>>,
    width: usize,
    longest: usize,
    most_skipped: usize,
    /// Whether a count is cut off at 1.
    is_binary: bool,
}

impl TfIdfVectorizer {
    pub(super) fn parse(attrs: &Attrs) -> Result<Self> {
        let (is_binary, is_weighted) = attrs
            .choice("mode", &[("TF", (false, false)), ("IDF", (true, true)), ("TFIDF", (false, true))])?;
        let (shortest, longest): (usize, usize) =
            (attrs.require("min_gram_length")?, attrs.require("max_gram_length")?);
        ensure!(
            (1..=longest).contains(&shortest),
            InvalidModel,
            "n-grams cannot be from {shortest} to {longest} long"
        );
        let (starts, outputs): (Vec<usize>, Vec<usize>) =
            (attrs.require("ngram_counts")?, attrs.require("ngram_indexes")?);
        let words: Vec<String> = attrs.or("pool_strings", Vec::new())?;
        let strings = (!words.is_empty()).then(|| words.iter().cloned().zip(0..).collect::<HashMap<_, _>>());
        let pool: Vec<i64> = match &strings {
            Some(numbers) => words.iter().map(|word| numbers[word]).collect(),
            None => attrs.require("pool_int64s")?,
        };

        let mut weights: Vec<f32> = if is_weighted { attrs.or("weights", Vec::new())? } else { Vec::new() };
        ensure!(
            weights.is_empty() || weights.len() == outputs.len(),
            InvalidModel,
            "each n-gram must have a weight"
        );
        weights.resize(outputs.len(), 1.0);

        let (mut edges, mut columns) = (HashMap::default(), vec![None]);
        let mut next_output = outputs.iter().copied().zip(weights);
        for (length, &start) in (1..).zip(&starts) {
            let grams = pool
                .get(start..starts.get(length).map_or(pool.len(), |&end| end))
                .filter(|grams| grams.len() % length == 0);
            for gram in grams
                .ok_or_else(|| error!(InvalidModel, "ngram_counts does not fit the pool"))?
                .chunks(length)
            {
                let column = next_output
                    .next()
                    .ok_or_else(|| error!(InvalidModel, "an n-gram has no entry in ngram_indexes"))?;
                let end = gram.iter().fold(0, |node, &token| {
                    *edges.entry((node, token)).or_insert_with(|| {
                        columns.push(None);
                        columns.len() - 1
                    })
                });
                columns[end] = Some(column).filter(|_| length >= shortest);
            }
        }
        let width = outputs.iter().max().map_or(0, |last| last + 1);
        let most_skipped = attrs.require("max_skip_count")?;
        Ok(Self(Arc::new(Vocabulary { strings, edges, columns, width, longest, most_skipped, is_binary })))
    }
}

impl Vocabulary {
    fn count(&self, tokens: &[i64], counts: &mut [f32], cancel_check: &mut CancelCheck) {
        let cost = (self.most_skipped.min(tokens.len()) + 1).saturating_mul(self.longest);
        for start in cancel_check.during(cost, 0..tokens.len()) {
            for step in 1..=self.most_skipped.min(tokens.len() - start - 1) + 1 {
                let mut node = 0;
                for (index, &token) in tokens[start..].iter().step_by(step).take(self.longest).enumerate() {
                    let Some(&next) = self.edges.get(&(node, token)) else { break };
                    node = next;
                    // A single token is the same n-gram for every step.
                    if let Some((column, weight)) = self.columns[node].filter(|_| index > 0 || step == 1) {
                        counts[column] = if self.is_binary { weight } else { counts[column] + weight };
                    }
                }
            }
        }
    }
}

impl Op for TfIdfVectorizer {
    type Geometry = ();

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        cx.dtype_in(
            0,
            |dtype| if self.0.strings.is_some() { dtype == DType::String } else { dtype.is_integer() },
        )?;
        let shape = cx.shape(0)?;
        ensure!(shape.len() <= 2, InvalidModel, "the tokens must be a list or a matrix");
        cx.output(0, DType::F32, shape[..shape.len().saturating_sub(1)].iter().chain([&self.0.width.into()]));
        Ok(())
    }

    fn lower(&self, _: &(), cx: &mut Lower) -> Result<Lowered> {
        let vocabulary = self.0.clone();
        cx.kernel(move |io| {
            let (x, y) = (io.input(0)?, io.write::<f32>(0)?);
            let tokens = match &vocabulary.strings {
                Some(numbers) => try_collect(
                    x.as_slice::<String>()?.iter().map(|word| numbers.get(word).map_or(-1, |&number| number)),
                )?,
                None => to_ints(x)?,
            };
            let (length, width) = (x.shape().last().copied().unwrap_or(1), vocabulary.width);
            io.executor().parallel_chunks(
                "n-grams",
                y,
                width,
                copy_grain(16 * length + width / 4),
                |first, rows| {
                    rows.fill(0.0);
                    let mut cancel_check = CancelCheck::default();
                    for (row, counts) in (first..).zip(rows.chunks_exact_mut(width)) {
                        vocabulary.count(&tokens[row * length..][..length], counts, &mut cancel_check);
                    }
                },
            );
            Ok(())
        })
    }
}
