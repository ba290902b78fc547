//! RNN, GRU and LSTM: one shape rule, one driver, and a step for each kind of cell.

mod activation;
mod arithmetic;
mod cell;
mod driver;

use activation::Activation;

use crate::support::prelude::*;

pub(crate) fn register(dialect: &mut Dialect) {
    for (name, kind, inputs, outputs) in
        [("RNN", Cell::Simple, 6, 2), ("GRU", Cell::Gru, 6, 2), ("LSTM", Cell::Lstm, 8, 3)]
    {
        let schema = Schema::new(name).inputs(3..=inputs).outputs(0..=outputs).widens();
        dialect.op(schema, move |attrs| Recurrent::parse(attrs, kind));
    }
}

const X: usize = 0;
const INPUT_WEIGHTS: usize = 1;
const STATE_WEIGHTS: usize = 2;
const BIAS: usize = 3;
const LENGTHS: usize = 4;
const INITIAL_STATES: [usize; 2] = [5, 6];
const PEEPHOLES: usize = 7;

/// The kind of a recurrent layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cell {
    /// RNN.
    Simple,
    /// GRU.
    Gru,
    /// LSTM.
    Lstm,
}

impl Cell {
    fn gates(self) -> usize {
        match self {
            Self::Simple => 1,
            Self::Gru => 3,
            Self::Lstm => 4,
        }
    }
}

/// A recurrent layer.
#[derive(Clone)]
pub struct Recurrent {
    /// Its kind.
    pub cell: Cell,
    /// For each direction, whether it goes backwards in time.
    backwards: &'static [bool],
    /// Whether the batch axis comes before the time axis.
    batch_first: bool,
    hidden_size: Option<usize>,
    /// Those of one direction after the other.
    activations: Vec<Activation>,
    clip: Option<f32>,
    /// Whether an LSTM forgets exactly as much as it takes in.
    couples_gates: bool,
    /// Whether a GRU resets after multiplying the state by its weights.
    resets_late: bool,
}

impl Recurrent {
    fn parse(attrs: &Attrs, cell: Cell) -> Result<Self> {
        let directions: [(_, &[bool]); 3] =
            [("forward", &[false]), ("reverse", &[true]), ("bidirectional", &[false, true])];
        let backwards = attrs.choice("direction", &directions)?;
        let defaults: &[&str] = match cell {
            Cell::Simple => &["Tanh"],
            Cell::Gru => &["Sigmoid", "Tanh"],
            Cell::Lstm => &["Sigmoid", "Tanh", "Tanh"],
        };
        let clip: Option<f32> = attrs.get("clip")?;
        ensure!(clip.is_none_or(|clip| clip > 0.0), InvalidModel, "clip must be positive");
        Ok(Self {
            cell,
            backwards,
            batch_first: attrs.or("layout", false)?,
            hidden_size: attrs.get("hidden_size")?,
            activations: Activation::parse_all(attrs, defaults.repeat(backwards.len()))?,
            clip,
            couples_gates: attrs.or("input_forget", false)?,
            resets_late: attrs.or("linear_before_reset", false)?,
        })
    }

    /// Two things of which the second belongs to the batch axis, in the order of the layout.
    fn ordered<T>(&self, other: T, batch: T) -> [T; 2] {
        if self.batch_first { [batch, other] } else { [other, batch] }
    }
}

impl Op for Recurrent {
    type Geometry = ();

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        cx.dtype_in(X, DType::is_float)?;
        let dtype = cx.same_dtype(X, (INPUT_WEIGHTS..=PEEPHOLES).filter(|&index| index != LENGTHS))?;
        let hidden = self.hidden_size.map_or_else(
            || cx.shape_of_rank::<3>(STATE_WEIGHTS).map(|shape| shape[2].clone()),
            |size| Ok(size.into()),
        )?;
        let [first, second, features] = match cx.shape_of_rank(X) {
            Ok(shape) => shape.clone(),
            Err(_) => std::array::from_fn(|_| cx.fresh("recurrent_n", None)),
        };
        let ([steps, batch], directions) = (self.ordered(first, second), Dim::from(self.backwards.len()));
        let state =
            [&self.ordered(directions.clone(), batch.clone())[..], std::slice::from_ref(&hidden)].concat();
        let all = if self.batch_first {
            [&batch, &steps, &directions, &hidden]
        } else {
            [&steps, &directions, &batch, &hidden]
        };
        cx.output(0, dtype, all);
        (1..3).for_each(|index| cx.output(index, dtype, &state));
        cx.shape_of_rank::<3>(X)?;

        let width = &hidden * self.cell.gates() as i64;
        let per_direction =
            |sizes: &[&Dim]| [&directions].iter().chain(sizes).map(|&size| size.clone()).collect::<Vec<_>>();
        for (index, wanted) in [
            (INPUT_WEIGHTS, per_direction(&[&width, &features])),
            (STATE_WEIGHTS, per_direction(&[&width, &hidden])),
            (BIAS, per_direction(&[&(&width * 2)])),
            (LENGTHS, vec![batch.clone()]),
            (INITIAL_STATES[0], state.clone()),
            (INITIAL_STATES[1], state),
            (PEEPHOLES, per_direction(&[&(&hidden * 3)])),
        ] {
            if index > STATE_WEIGHTS && !cx.has(index) {
                continue;
            }
            let (name, shape) = (cx.name(index), cx.shape(index)?);
            ensure!(
                shape.len() == wanted.len(),
                InvalidModel,
                "input `{name}` must have rank {}",
                wanted.len()
            );
            for (axis, (size, wanted)) in shape.iter().zip(wanted).enumerate() {
                cx.require_equal(size, wanted, format_args!("axis {axis} of `{name}` must fit the layer"))?;
            }
        }
        if cx.has(LENGTHS) {
            cx.dtype_in(LENGTHS, |dtype| dtype == DType::I32)?;
        }
        cx.work(steps * batch * directions * width * (features + hidden) * 2);
        Ok(())
    }

    fn lower(&self, _: &(), cx: &mut Lower) -> Result<Lowered> {
        by_real!(cx.dtype(X)?, T => driver::lower::<T>(self.clone(), cx))
    }
}
