//! RotaryEmbedding, and MRotaryEmbedding for tokens that have a time, a height and a width.

use crate::microsoft::{formula, slice_last};
use crate::standard::attention::{Heads, Rotation};
use crate::support::emit::{counting, integer};
use crate::support::prelude::*;

const POSITIONS: usize = 1;
const COSINES: usize = 2;

pub(super) fn register(dialect: &mut Dialect) {
    formula(dialect, "RotaryEmbedding", 4..=4, |attrs| {
        // ONNX Runtime does not apply this operator's scale.
        let (rotation, _) = parse(attrs)?;
        Ok(move |inputs: &Operands, b: &Builder| rotate(&rotation, inputs, b))
    });
    formula(dialect, "MRotaryEmbedding", 4..=4, |attrs| {
        let (rotation, scale) = parse(attrs)?;
        let sections = <[usize; 3]>::try_from(attrs.require::<Vec<usize>>("mrope_section")?)
            .map_err(|_| error!(InvalidModel, "mrope_section must have three values"))?;
        let layout: usize = attrs.or("mrope_layout", 0)?;
        ensure!(layout < 2, InvalidModel, "mrope_layout cannot be {layout}");
        let op = Multimodal { rotation, scale, sections, alternates: layout == 1 };
        Ok(move |inputs: &Operands, b: &Builder| op.emit(inputs, b))
    });
}

/// The attributes that both have; the number is the scale.
fn parse(attrs: &Attrs) -> Result<(Rotation, f32)> {
    // A packed batch is one long item, whose tokens have their own positions like any others.
    attrs.get::<bool>("is_packed_batching")?;
    Ok((Rotation::parse(attrs)?, attrs.or("scale", 1.0)?))
}

/// Input 0. Unless the number of its heads is given, the tables are taken to turn a whole head.
fn heads(rotation: &Rotation, inputs: &Operands, b: &Builder) -> Result<Heads> {
    let (width, pairs) = (inputs.shape(0)?.last(), &inputs.shape_of_rank::<2>(COSINES)?[1]);
    Heads::of(inputs, b, 0, rotation.heads.clone().or(width.map(|width| width.floor_div((pairs * 2).max(1)))))
}

fn rotate(rotation: &Rotation, inputs: &Operands, b: &Builder) -> Result<Name> {
    let (x, mut positions) = (heads(rotation, inputs, b)?, inputs.name(POSITIONS));
    // A single position is that of the first token.
    if inputs.rank(POSITIONS)? < 2 {
        positions =
            b.apply("Add", &[&b.reshape(&positions, &[Dim::ONE, Dim::ONE]), &counting(b, &x.sizes[2])]);
    }
    Ok(rotation.apply(inputs, b, x, COSINES, &positions)?.joined(b))
}

struct Multimodal {
    rotation: Rotation,
    scale: f32,
    /// How many columns of the tables each of a token's three positions turns.
    sections: [usize; 3],
    /// Whether the positions take the columns in turn, rather than in three runs.
    alternates: bool,
}

impl Multimodal {
    /// For each of the `pairs` columns, which of the three positions turns it.
    fn streams(&self, b: &Builder, pairs: &Dim) -> Name {
        let (columns, sections) = (counting(b, pairs), self.sections.map(Dim::from));
        if !self.alternates {
            let reaches =
                |start: &Dim| b.cast(&b.apply("GreaterOrEqual", &[&columns, &integer(b, start)]), DType::I64);
            return b.apply("Add", &[&reaches(&sections[0]), &reaches(&Dim::sum(&sections[..2]))]);
        }
        // The first position also takes the turns of one that has had all its columns.
        let [round, turn] = ["Div", "Mod"].map(|name| b.apply(name, &[&columns, &integer(b, &3.into())]));
        let is_due = b.apply("Less", &[&round, &b.apply("Gather", &[&b.dims(&sections), &turn])]);
        b.apply("Where", &[&is_due, &turn, &integer(b, &Dim::ZERO)])
    }

    fn emit(&self, inputs: &Operands, b: &Builder) -> Result<Name> {
        let (x, dtype) = (heads(&self.rotation, inputs, b)?, inputs.dtype(0)?);
        let [_, batch, tokens] = inputs.shape_of_rank::<3>(POSITIONS)?;
        let shape = [Dim::ONE, batch.clone(), tokens.clone(), Dim::sum(self.sections)];
        let streams = b.apply("Expand", &[&self.streams(b, &shape[3]), &b.dims(&shape)]);
        let [cosines, sines] = [COSINES, COSINES + 1].map(|table| {
            let rows = b.apply("Gather", &[&inputs.name(table), &inputs.name(POSITIONS)]);
            let chosen = b.apply("GatherElements", &[&slice_last(b, &rows, &Dim::ZERO, &shape[3]), &streams]);
            b.apply("Mul", &[&b.reshape(&chosen, &shape[1..]), &b.scalar(self.scale.into(), dtype)])
        });
        Ok(self.rotation.turn(b, x, [&cosines, &sines, &Name::default()]).joined(b))
    }
}
