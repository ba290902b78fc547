//! QEmbedLayerNormalization: EmbedLayerNormalization on tables of bytes.

use crate::support::emit::counting;
use crate::support::prelude::*;

const WORDS: usize = 2;
const MASK: usize = 7;

pub(super) fn register(dialect: &mut Dialect) {
    dialect.composite(Schema::new("QEmbedLayerNormalization").inputs(18..=18).outputs(1..=2), |attrs| {
        Ok(QuantizedEmbed { epsilon: attrs.or("epsilon", 1e-12)? })
    });
}

struct QuantizedEmbed {
    epsilon: f32,
}

impl Composite for QuantizedEmbed {
    fn expand(&self, inputs: &Operands, b: &Builder) -> Result<()> {
        let values = |index: usize, codes: &Name| {
            b.apply("DequantizeLinear", &[codes, &inputs.name(index + 6), &inputs.name(index + 11)])
        };
        let mut operands: Vec<Name> = (0..=MASK).map(|index| inputs.name(index)).collect();
        for index in (WORDS + 1..MASK).filter(|&index| inputs.has(index)) {
            operands[index] = values(index, &operands[index]);
        }
        // The table of words is large, so only the rows in use are dequantised, as a table of their own.
        let shape = inputs.shape_of_rank::<2>(0)?;
        let count = Dim::product(shape);
        let rows = b.apply(
            "Gather",
            &[&inputs.name(WORDS), &b.reshape(&inputs.name(0), std::slice::from_ref(&count))],
        );
        (operands[0], operands[WORDS]) = (b.reshape(&counting(b, &count), shape), values(WORDS, &rows));
        let node = b.op("com.microsoft.EmbedLayerNormalization", &Vec::from_iter(&operands));
        b.define_all(&node.attr("epsilon", self.epsilon).outs(2));
        Ok(())
    }
}
