//! Tokenizer, with which scikit-learn's text pipelines start.

use std::sync::Arc;

use sardonyx_tensor::Budget;

use crate::standard::text::{Pattern, Searcher, strings_shape};
use crate::support::prelude::*;

/// ASCII's "start of text" and "end of text".
const MARKS: [&str; 2] = ["\u{2}", "\u{3}"];

pub(super) fn register(dialect: &mut Dialect) {
    dialect.op(Schema::new("Tokenizer"), Tokenizer::parse);
}

/// Cuts each string into tokens, along a new last axis that is as long as the most tokens.
#[derive(Clone)]
struct Tokenizer {
    method: Arc<Method>,
    /// Tokens with fewer characters are dropped.
    shortest: usize,
    /// Whether [`MARKS`] go around each string's tokens.
    marks: bool,
    padding: String,
}

enum Method {
    /// Each character is a token.
    Characters,
    /// Each match is a token.
    Matches(Box<Pattern>),
    /// Each pattern in turn cuts the tokens that the ones before it left.
    Separators(Vec<Pattern>),
}

/// The tokens of some strings, in order, each with the index of its string.
type Tokens<'a> = Vec<(usize, &'a str)>;

impl Tokenizer {
    fn parse(attrs: &Attrs) -> Result<Self> {
        let method = match (attrs.get::<Vec<&str>>("separators")?.as_deref(), attrs.or("tokenexp", "")?) {
            (None, "") | (Some([]), _) => bail!(InvalidModel, "there must be `separators` or a `tokenexp`"),
            (None, ".") | (Some([""]), _) => Method::Characters,
            (None, pattern) => Method::Matches(Box::new(Pattern::new(pattern)?)),
            (Some(all), _) => Method::Separators(try_collect_results(
                all.iter().map(|own| sardonyx_ir::check_cancelled().and_then(|()| Pattern::new(own))),
            )?),
        };
        let (shortest, padding) =
            (attrs.require("mincharnum")?, attrs.require::<&str>("pad_value")?.to_owned());
        ensure!(shortest > 0, InvalidModel, "attribute `mincharnum` must be positive");
        Ok(Self { method: Arc::new(method), shortest, marks: attrs.require("mark")?, padding })
    }

    fn tokens<'a>(&self, texts: &'a [String]) -> Result<Tokens<'a>> {
        let whole = try_collect(texts.iter().map(String::as_str).enumerate())?;
        match &*self.method {
            Method::Characters => {
                let characters =
                    |(row, text): (usize, &'a str)| text.split_inclusive(|_| true).map(move |own| (row, own));
                Ok(try_collect(whole.into_iter().flat_map(characters).filter(|(_, own)| self.keeps(own)))?)
            }
            Method::Matches(pattern) => self.matches(&whole, &mut pattern.searcher()),
            Method::Separators(all) => {
                all.iter().try_fold(whole, |parts, own| self.split(&parts, &mut own.searcher()))
            }
        }
    }

    fn keeps(&self, token: &str) -> bool {
        token.chars().nth(self.shortest - 1).is_some()
    }

    fn matches<'a>(&self, texts: &Tokens<'a>, searcher: &mut Searcher) -> Result<Tokens<'a>> {
        let mut tokens = Vec::new();
        for &(row, text) in texts {
            let mut from = 0;
            while let Some(found) = searcher.find(text, from)? {
                // A match that is too short may overlap a longer one that starts later.
                from = found.start + 1;
                if self.keeps(&text[found.clone()]) {
                    from = found.end;
                    try_push(&mut tokens, (row, &text[found]))?;
                }
            }
        }
        Ok(tokens)
    }

    fn split<'a>(&self, texts: &Tokens<'a>, searcher: &mut Searcher) -> Result<Tokens<'a>> {
        let mut tokens = Vec::new();
        for &(row, text) in texts {
            let mut from = 0;
            while from < text.len() {
                let separator = searcher.find(text, from)?.unwrap_or(text.len()..text.len());
                if self.keeps(&text[from..separator.start]) {
                    try_push(&mut tokens, (row, &text[from..separator.start]))?;
                }
                // As in ONNX Runtime, an empty separator takes the next character with it.
                let next = text[separator.start..].chars().next().map_or(0, char::len_utf8);
                from = separator.end.max(separator.start + next);
            }
        }
        Ok(tokens)
    }

    fn run(&self, x: TensorView) -> Result<TensorBuf> {
        let tokens = self.tokens(x.as_slice()?)?;
        let by_string = || tokens.chunk_by(|a, b| a.0 == b.0);
        // With no token at all there are no marks either.
        let width = by_string().map(|own| own.len() + 2 * usize::from(self.marks)).max().unwrap_or(0);
        let mut y = TensorBuf::zeros(DType::String, &[x.shape(), &[width]].concat())?;
        let places = y.as_mut_slice::<String>()?;
        Budget::admit(places.len().saturating_mul(self.padding.len()))?;
        let ([start, end], mut groups) =
            (MARKS.map(|mark| self.marks.then_some(mark)), by_string().peekable());
        for (row, places) in places.chunks_exact_mut(width.max(1)).enumerate() {
            let own =
                groups.next_if(|own| own[0].0 == row).unwrap_or_default().iter().map(|&(_, token)| token);
            let texts =
                start.into_iter().chain(own).chain(end).chain(std::iter::repeat(self.padding.as_str()));
            places.iter_mut().zip(texts).for_each(|(place, text)| *place = copy_text(text));
        }
        Ok(y)
    }
}

impl Op for Tokenizer {
    type Geometry = ();

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        let (shape, width) = (strings_shape(cx, 0)?, cx.fresh("Tokenizer_n", None));
        cx.output(0, DType::String, shape.iter().chain([&width]));
        Ok(())
    }

    fn lower(&self, (): &(), cx: &mut Lower) -> Result<Lowered> {
        let this = self.clone();
        cx.kernel(move |io| io.set(0, this.run(io.input(0)?)?))
    }
}
