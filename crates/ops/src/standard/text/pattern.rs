//! RegexFullMatch.

use regex::Regex;

use super::strings_shape;
use crate::support::prelude::*;

/// Whether each string as a whole matches a pattern in RE2's syntax.
pub struct RegexFullMatch(Regex);

impl RegexFullMatch {
    pub(super) fn parse(attrs: &Attrs) -> Result<Self> {
        let given: &str = attrs.require("pattern")?;
        let (pattern, invalid) =
            (from_re2(given), |cause| error!(InvalidModel, "`{given}` is not a valid pattern: {cause}"));
        // On its own first, since the group around it could balance a stray parenthesis.
        Regex::new(&pattern)
            .and_then(|_| Regex::new(&format!(r"\A(?:{pattern})\z")))
            .map(Self)
            .map_err(invalid)
    }
}

/// Rewrites the escapes that mean something else to the `regex` crate. RE2's classes are ASCII.
pub(super) fn from_re2(pattern: &str) -> String {
    let (mut result, mut rest) = (String::new(), pattern);
    while let Some((plain, escape)) = rest.split_once('\\') {
        let mut characters = escape.chars();
        let first = characters.next();
        result.push_str(plain);
        rest = characters.as_str();
        match first {
            Some('d') => result.push_str("[0-9]"),
            Some('D') => result.push_str("[^0-9]"),
            Some('w') => result.push_str("[[:word:]]"),
            Some('W') => result.push_str("[[:^word:]]"),
            Some('s') => result.push_str(r"[\t\n\f\r ]"),
            Some('S') => result.push_str(r"[^\t\n\f\r ]"),
            Some('b') => result.push_str(r"(?-u:\b)"),
            Some('B') => result.push_str(r"(?-u:\B)"),
            Some(literal @ ('<' | '>')) => result.push(literal),
            Some('Q') => {
                let quoted;
                (quoted, rest) = rest.split_once(r"\E").unwrap_or((rest, ""));
                result.push_str(&regex::escape(quoted));
            }
            other => result.extend(['\\'].into_iter().chain(other)),
        }
    }
    result + rest
}

impl Op for RegexFullMatch {
    type Geometry = ();

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        cx.output(0, DType::Bool, strings_shape(cx, 0)?);
        Ok(())
    }

    fn lower(&self, _: &(), cx: &mut Lower) -> Result<Lowered> {
        let pattern = self.0.clone();
        cx.kernel(move |io| {
            io.write::<bool>(0)?
                .iter_mut()
                .zip(io.read::<String>(0)?)
                .for_each(|(y, text)| *y = pattern.is_match(text));
            Ok(())
        })
    }
}
