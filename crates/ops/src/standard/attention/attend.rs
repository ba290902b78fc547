//! What every attention operator expands to: `sardonyx.Attention`, or its steps where they are asked for.

use crate::fused::{Attention, AttentionInputs};
use crate::support::emit::{counting, integer, repeat_blocks};
use crate::support::number::{convert, working_type};
use crate::support::prelude::*;

/// A tensor of queries, keys or values.
#[derive(Clone)]
pub(crate) struct Heads {
    pub name: Name,
    /// The batch, the heads, the tokens and the size of a head.
    pub sizes: [Dim; 4],
    /// Whether the tokens come before the heads in the tensor.
    pub tokens_first: bool,
}

impl Heads {
    /// Splits the last axis of `[batch, tokens, width]` into `heads`.
    pub fn split(b: &Builder, name: &Name, [batch, tokens, width]: &[Dim; 3], heads: &Dim) -> Self {
        let size = width.floor_div(heads.max(1));
        let name = b.reshape(name, &[batch.clone(), tokens.clone(), heads.clone(), size.clone()]);
        Self { name, sizes: [batch.clone(), heads.clone(), tokens.clone(), size], tokens_first: true }
    }

    /// An input that is `[batch, heads, tokens, size]`, or else has `heads` side by side on its third axis.
    pub fn of(inputs: &Operands, b: &Builder, index: usize, heads: Option<Dim>) -> Result<Self> {
        if let Ok(sizes) = inputs.shape(index)?.try_into() {
            return Ok(Self {
                name: inputs.name(index),
                sizes: <[Dim; 4]>::clone(sizes),
                tokens_first: false,
            });
        }
        let (shape, heads) = (inputs.shape_of_rank(index)?, heads.filter(|heads| *heads != 0));
        let heads = heads.ok_or_else(|| {
            error!(InvalidModel, "the number of heads in `{}` is not given", inputs.name(index))
        })?;
        Ok(Self::split(b, &inputs.name(index), shape, &heads))
    }

    /// The same, as `[batch, heads, tokens, size]`.
    pub fn heads_first(&self, b: &Builder) -> Self {
        let name = if self.tokens_first { b.transpose(&self.name, &[0, 2, 1, 3]) } else { self.name.clone() };
        Self { name, sizes: self.sizes.clone(), tokens_first: false }
    }

    /// These tokens after `count` earlier ones in `past`, which has its heads first.
    pub fn after(&self, b: &Builder, past: &Name, count: &Dim) -> Self {
        let mut all = self.heads_first(b);
        all.name = b.op("Concat", &[past, &all.name]).attr("axis", 2).out();
        all.sizes[2] = count + &self.sizes[2];
        all
    }

    /// The same after input `past`, if that is given.
    pub fn after_input(self, inputs: &Operands, b: &Builder, past: usize) -> Result<Self> {
        Ok(if inputs.has(past) {
            self.after(b, &inputs.name(past), &inputs.shape_of_rank::<4>(past)?[2])
        } else {
            self
        })
    }

    /// Undoes [`split`](Self::split), if the tokens come first.
    pub fn joined(self, b: &Builder) -> Name {
        let [batch, heads, tokens, size] = self.sizes;
        if self.tokens_first { b.reshape(&self.name, &[batch, tokens, heads * size]) } else { self.name }
    }

    /// The number of tokens as an `int64` vector, which is right even where it depends on the data.
    pub fn length(&self, b: &Builder) -> Name {
        let axis = self.axes()[2];
        b.op("Shape", &[&self.name]).attr("start", axis).attr("end", axis + 1).out()
    }

    /// `0, 1, …` for each token.
    pub fn places(&self, b: &Builder) -> Name {
        let [start, step] = [Dim::ZERO, Dim::ONE].map(|number| integer(b, &number));
        b.apply("Range", &[&start, &b.reshape(&self.length(b), &[]), &step])
    }

    fn axes(&self) -> [usize; 4] {
        if self.tokens_first { [0, 2, 1, 3] } else { [0, 1, 2, 3] }
    }
}

/// A point on the way from scores to weights.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum Stage {
    Scaled,
    Capped,
    Masked,
    Weights,
}

/// What is done to the products of queries and keys before any mask.
#[derive(Clone, Copy)]
pub(crate) struct Scaling {
    scale: Option<f32>,
    softcap: Option<f32>,
}

impl Scaling {
    /// Reads `scale` and `softcap`, where zero asks for the default.
    pub fn parse(attrs: &Attrs) -> Result<Self> {
        Ok(Self {
            scale: attrs.get::<f32>("scale")?.filter(|&scale| scale != 0.0),
            softcap: attrs.get::<f32>("softcap")?.filter(|&cap| cap > 0.0),
        })
    }
}

/// The operands of `sardonyx.Attention`, all of one type. An empty name is an absent one.
pub(crate) struct Attend {
    pub dtype: DType,
    pub query: Heads,
    pub key: Heads,
    pub value: Heads,
    pub mask: Name,
    pub mask_is_boolean: bool,
    pub key_lengths: Name,
    /// Needed unless there are key lengths.
    pub first_position: Option<Dim>,
    /// Whether an item with fewer keys than queries has its first query at its first key.
    pub right_padded: bool,
    pub sinks: Name,
    pub scaling: Scaling,
    pub look_back: Option<usize>,
    pub look_ahead: Option<usize>,
}

impl Attend {
    /// Attention in which every query sees every key.
    pub fn new(dtype: DType, scaling: Scaling, [query, key, value]: [Heads; 3]) -> Self {
        let [mask, key_lengths, sinks] = Default::default();
        Self {
            dtype,
            query,
            key,
            value,
            mask,
            key_lengths,
            sinks,
            mask_is_boolean: false,
            first_position: None,
            right_padded: false,
            scaling,
            look_back: None,
            look_ahead: None,
        }
    }

    /// Sets the mask, whose keys may be fewer than all: the others are then hidden.
    pub fn set_short_mask(&mut self, b: &Builder, mask: Name, keys: Option<&Dim>) {
        self.mask = match keys.filter(|keys| **keys != self.key.sizes[2]) {
            None => mask,
            Some(keys) => {
                let hidden = if self.mask_is_boolean {
                    Name::default()
                } else {
                    b.scalar(f64::NEG_INFINITY, self.dtype)
                };
                b.apply(
                    "Pad",
                    &[&mask, &b.dims(&[Dim::ZERO, &self.key.sizes[2] - keys]), &hidden, &b.ints(&[-1])],
                )
            }
        };
    }

    /// The result, with the queries' rank and order of axes.
    pub fn output(&self, b: &Builder) -> Name {
        let name = if self.dtype == DType::F64 {
            let y =
                b.apply("MatMul", &[&self.scores(b, Stage::Weights), &self.for_each_head(b, &self.value)]);
            b.transpose(&y, &self.query.axes())
        } else {
            let first_position = self.first_position.as_ref().map(|position| integer(b, position));
            let inputs = AttentionInputs {
                operands: [&self.query, &self.key, &self.value].map(|heads| heads.name.clone()),
                mask: self.mask.clone(),
                key_lengths: self.key_lengths.clone(),
                first_position: first_position.unwrap_or_default(),
                sinks: self.sinks.clone(),
                ..Default::default()
            };
            let attention = Attention {
                axes: [&self.query, &self.key, &self.value, &self.query].map(Heads::axes),
                scale: self.scaling.scale,
                softcap: self.scaling.softcap,
                right_padded: self.right_padded,
                look_back: self.look_back,
                look_ahead: self.look_ahead,
                zero_if_masked: true,
                zero_if_nan: false,
                reads_halves: false,
            };
            b.emit(attention, inputs).out()
        };
        let mut output = Heads { name, ..self.query.clone() };
        output.sizes[3] = self.value.sizes[3].clone();
        output.joined(b)
    }

    /// Keys or values in the working type, repeated for each query head.
    fn for_each_head(&self, b: &Builder, heads: &Heads) -> Name {
        let (wanted, own) = (&self.query.sizes[1], &heads.sizes[1]);
        let name = convert(b, &heads.heads_first(b).name, self.dtype, working_type(self.dtype));
        if wanted == own {
            name
        } else {
            repeat_blocks(b, &name, 1, &wanted.floor_div(own.max(1)).max(1), wanted)
        }
    }

    /// Whether each key is within each query's reach; `None` if all are.
    pub fn visible(&self, b: &Builder) -> Option<Name> {
        let ([batch, _, queries, _], keys) = (&self.query.sizes, self.key.places(b));
        let lengths = (!self.key_lengths.is_empty())
            .then(|| b.reshape(&self.key_lengths, &[batch.clone(), 1.into(), 1.into(), 1.into()]));
        let first = match (&self.first_position, &lengths) {
            (None, Some(lengths)) => {
                let earlier = b.apply("Sub", &[lengths, &integer(b, queries)]);
                if self.right_padded { b.apply("Max", &[&earlier, &integer(b, &Dim::ZERO)]) } else { earlier }
            }
            (first, _) => integer(b, &first.clone().unwrap_or_else(|| &self.key.sizes[2] - queries)),
        };
        let positions =
            b.apply("Add", &[&b.reshape(&counting(b, queries), &[queries.clone(), 1.into()]), &first]);
        let within = |reach: Option<usize>, from, to| {
            Some(b.apply("LessOrEqual", &[&b.apply("Sub", &[to, from]), &integer(b, &reach?.into())]))
        };
        let before = self.look_back.and_then(|_| within(self.look_back, &keys, &positions));
        let after = self.look_ahead.and_then(|_| within(self.look_ahead, &positions, &keys));
        let mask = self.mask_is_boolean.then(|| self.mask.clone());
        [before, after, lengths.map(|lengths| b.apply("Less", &[&keys, &lengths])), mask]
            .into_iter()
            .flatten()
            .reduce(|x, y| b.apply("And", &[&x, &y]))
    }

    /// The matrix `[batch, heads, queries, keys]` at some stage.
    pub fn scores(&self, b: &Builder, stage: Stage) -> Name {
        let working = working_type(self.dtype);
        let number = |x: f64| b.scalar(x, working);
        let keys = b.transpose(&self.for_each_head(b, &self.key), &[0, 1, 3, 2]);
        let product = b.apply("MatMul", &[&self.for_each_head(b, &self.query), &keys]);
        let mut x = match self.scaling.scale {
            Some(scale) => b.apply("Mul", &[&product, &number(scale.into())]),
            None => b.apply(
                "Div",
                &[&product, &b.apply("Sqrt", &[&b.cast(&integer(b, &self.query.sizes[3]), working)])],
            ),
        };
        if let Some(cap) =
            self.scaling.softcap.filter(|_| stage >= Stage::Capped).map(|cap| number(cap.into()))
        {
            x = b.apply("Mul", &[&b.apply("Tanh", &[&b.apply("Div", &[&x, &cap])]), &cap]);
        }
        if stage >= Stage::Masked {
            if !self.mask.is_empty() && !self.mask_is_boolean {
                x = b.apply("Add", &[&x, &convert(b, &self.mask, self.dtype, working)]);
            }
            if let Some(visible) = self.visible(b) {
                x = b.apply("Where", &[&visible, &x, &number(f64::NEG_INFINITY)]);
            }
        }
        if stage == Stage::Weights {
            let hidden = b.apply("Equal", &[&x, &number(f64::NEG_INFINITY)]);
            x = b.apply("Where", &[&hidden, &number(0.0), &self.softmax(b, &x)]);
        }
        convert(b, &x, working, self.dtype)
    }

    /// The softmax of scores in the working type. A sink takes part as one more column.
    fn softmax(&self, b: &Builder, scores: &Name) -> Name {
        if self.sinks.is_empty() {
            return b.apply("Softmax", &[scores]);
        }
        let [batch, heads, queries, _] = self.query.sizes.clone();
        let sinks = convert(b, &self.sinks, self.dtype, working_type(self.dtype));
        let sinks = b.reshape(&sinks, &[heads.clone(), Dim::ONE, Dim::ONE]);
        let column = b.apply("Expand", &[&sinks, &b.dims(&[batch, heads, queries, Dim::ONE])]);
        let weights = b.apply("Softmax", &[&b.op("Concat", &[scores, &column]).attr("axis", 3).out()]);
        b.apply("Slice", &[&weights, &b.ints(&[0]), &b.ints(&[-1]), &b.ints(&[3])])
    }
}
