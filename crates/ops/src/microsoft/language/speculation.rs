//! BifurcationDetector, for decoding that guesses its next tokens by copying them from the source text.

use crate::support::number::scalar_input;
use crate::support::prelude::*;

const PREVIOUS_MATCH: usize = 2;
const PREDICTED: usize = 3;

pub(super) fn register(dialect: &mut Dialect) {
    dialect.op(Schema::new("BifurcationDetector").inputs(3..=4).outputs(2..=2), |attrs| {
        let (shortest, longest) = (attrs.or("min_ngram_size", 1)?, attrs.or("max_ngram_size", 3)?);
        ensure!(
            (1..=longest).contains(&shortest),
            InvalidModel,
            "min_ngram_size must be from 1 to max_ngram_size"
        );
        Ok(Bifurcation { shortest, longest })
    });
}

/// Accepts predicted tokens up to the first that differs from the source, and finds where to copy from next.
#[derive(Clone, Copy)]
struct Bifurcation {
    shortest: usize,
    longest: usize,
}

impl Bifurcation {
    /// The place in `source` after the last few `tokens`, or -1 if they are not there exactly once.
    fn next_match(self, source: &[i64], tokens: &[i64]) -> i64 {
        let (mut cancel_check, mut found) = (CancelCheck::default(), -1);
        for len in self.shortest..=self.longest.min(tokens.len()) {
            let suffix = &tokens[tokens.len() - len..];
            let windows = cancel_check.during(len, source.windows(len).zip(len..));
            let mut ends = windows.filter(|(window, _)| *window == suffix).map(|(_, end)| end);
            let Some(end) = ends.next() else { break };
            found = if ends.next().is_some() { -1 } else { end as i64 };
            if end == source.len() {
                break;
            }
        }
        found
    }
}

impl Op for Bifurcation {
    type Geometry = ();

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        cx.dtype_in(0, |dtype| dtype == DType::I64)?;
        cx.same_dtype(0, 1..=PREDICTED)?;
        let [mut len] = cx.shape_of_rank::<1>(0).and(cx.shape_of_rank(1))?.clone();
        if cx.has(PREDICTED) {
            let most = len + &cx.shape_of_rank::<1>(PREDICTED)?[0];
            len = cx.fresh("accepted", Some(most));
        }
        let shape = cx.shape(PREVIOUS_MATCH)?;
        cx.require_equal(Dim::product(shape), 1, "the previous match must be one index")?;
        cx.output(0, DType::I64, [len]);
        cx.output(1, DType::I64, shape);
        Ok(())
    }

    fn lower(&self, (): &(), cx: &mut Lower) -> Result<Lowered> {
        let op = *self;
        cx.kernel(move |io| {
            let (source, mut accepted) = (io.read::<i64>(0)?, &[][..]);
            if let Some(predicted) = io.read_optional::<i64>(PREDICTED)? {
                let start = scalar_input::<i64>(io, PREVIOUS_MATCH)?.unwrap_or_default();
                let guessed = source.get(start as usize..).filter(|rest| rest.len() + 1 == predicted.len());
                let Some(guessed) = guessed else {
                    bail!(
                        InvalidInput,
                        "there must be one more predicted token than the source has from index {start} on"
                    )
                };
                accepted = &predicted[..=guessed.iter().zip(predicted).take_while(|(a, b)| a == b).count()];
            }
            let tokens = try_collect(io.read::<i64>(1)?.iter().chain(accepted).copied())?;
            if let Some(next) = io.write_optional::<i64>(1)? {
                next.fill(op.next_match(source, &tokens));
            }
            io.set(0, Tensor::vector(tokens))
        })
    }
}
