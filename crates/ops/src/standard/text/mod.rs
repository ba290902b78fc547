//! Operators on strings.

mod longest;
mod normalizer;
mod pattern;
mod strings;
mod tf_idf;

pub(crate) use longest::{Pattern, Searcher};
pub use normalizer::StringNormalizer;
pub use pattern::RegexFullMatch;
pub use strings::{StringConcat, StringSplit};
pub use tf_idf::TfIdfVectorizer;

use crate::support::prelude::*;

pub(crate) fn register(dialect: &mut Dialect) {
    dialect.op(Schema::new("StringConcat").since(20).inputs(2..=2), |_| Ok(StringConcat));
    dialect.op(Schema::new("StringSplit").since(20).outputs(1..=2), StringSplit::parse);
    dialect.op(Schema::new("StringNormalizer").since(10), StringNormalizer::parse);
    dialect.op(Schema::new("RegexFullMatch").since(20), RegexFullMatch::parse);
    dialect.op(Schema::new("TfIdfVectorizer").since(9), TfIdfVectorizer::parse);
}

/// The shape of an input that must hold strings.
pub(crate) fn strings_shape<'a>(inputs: &Operands<'a>, index: usize) -> Result<&'a [Dim]> {
    inputs.dtype_in(index, |dtype| dtype == DType::String)?;
    inputs.shape(index)
}
