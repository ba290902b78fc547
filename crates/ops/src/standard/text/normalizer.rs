//! StringNormalizer.

use std::collections::HashSet;
use std::sync::Arc;

use super::strings_shape;
use crate::support::prelude::*;

type ChangeCase = fn(&str) -> String;

/// Removes stop words and changes case, by Unicode's rules for any locale.
#[derive(Clone)]
pub struct StringNormalizer {
    /// The stop words, each as `comparable` gives it.
    stop_words: Arc<HashSet<String>>,
    comparable: ChangeCase,
    change_case: ChangeCase,
}

impl StringNormalizer {
    pub(super) fn parse(attrs: &Attrs) -> Result<Self> {
        let actions: [(_, ChangeCase); 3] =
            [("NONE", str::to_owned), ("LOWER", str::to_lowercase), ("UPPER", str::to_uppercase)];
        let comparable =
            if attrs.or("is_case_sensitive", false)? { str::to_owned } else { str::to_lowercase };
        let stop_words =
            attrs.or::<Vec<&str>>("stopwords", Vec::new())?.into_iter().map(comparable).collect();
        Ok(Self {
            stop_words: Arc::new(stop_words),
            comparable,
            change_case: attrs.choice("case_change_action", &actions)?,
        })
    }
}

impl Op for StringNormalizer {
    type Geometry = ();

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        let mut shape = strings_shape(cx, 0)?.to_vec();
        let ([words] | [_, words]) = &mut shape[..] else {
            bail!(InvalidModel, "the input must be a list or one row")
        };
        *words = if self.stop_words.is_empty() {
            Dim::max(words, 1)
        } else {
            cx.fresh("StringNormalizer_n", Some(Dim::max(words, 1)))
        };
        if let [rows, _] = &mut shape[..] {
            *rows = cx.require_equal(&*rows, 1, "the input must be one row")?;
        }
        cx.output(0, DType::String, shape);
        Ok(())
    }

    fn lower(&self, _: &(), cx: &mut Lower) -> Result<Lowered> {
        let Self { stop_words, comparable, change_case } = self.clone();
        cx.kernel(move |io| {
            let kept = io
                .read::<String>(0)?
                .iter()
                // Changing its case can make a word three times as long, in a string that doubles.
                .inspect(|word| claim(4 * word.len()))
                .filter(|word| stop_words.is_empty() || !stop_words.contains(&comparable(word)));
            let mut words = try_collect(kept.map(|word| change_case(word)))?;
            words.resize(words.len().max(1), String::new());
            io.set(0, Tensor::new(&[1, words.len()][2 - io.input(0)?.rank()..], words)?)
        })
    }
}
