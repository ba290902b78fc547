//! RegexFullMatch.

use std::sync::Arc;

use super::longest::Pattern;
use super::strings_shape;
use crate::support::prelude::*;

/// Whether each string as a whole matches a pattern in RE2's syntax.
pub struct RegexFullMatch(Arc<Pattern>);

impl RegexFullMatch {
    pub(super) fn parse(attrs: &Attrs) -> Result<Self> {
        Ok(Self(Arc::new(Pattern::new(attrs.require("pattern")?)?)))
    }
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
            let mut searcher = pattern.searcher();
            for (y, text) in io.write::<bool>(0)?.iter_mut().zip(io.read::<String>(0)?) {
                *y = searcher.matches_whole(text)?;
            }
            Ok(())
        })
    }
}
