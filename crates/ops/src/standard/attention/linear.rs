//! LinearAttention: a recurrence on a matrix of state for each head.

use sardonyx_kernels::{Recurrence, Token};

use crate::support::prelude::*;

const PAST: usize = 3;
const DECAY: usize = 4;
const BETA: usize = 5;

/// Its geometry is the sizes of a key and of a value.
#[derive(Clone, Copy)]
pub(crate) struct LinearAttention {
    query_heads: usize,
    /// Without a number, the keys have as many heads as their width holds.
    key_heads: Option<usize>,
    state_heads: usize,
    gated: bool,
    delta: bool,
    scale: f32,
}

impl LinearAttention {
    pub fn parse(attrs: &Attrs) -> Result<Self> {
        let (query_heads, key_heads, value_heads): (usize, usize, usize) =
            (attrs.require("q_num_heads")?, attrs.require("kv_num_heads")?, attrs.or("v_num_heads", 0)?);
        let divide = match value_heads {
            0 => query_heads.is_multiple_of(key_heads),
            _ => query_heads == key_heads && value_heads.is_multiple_of(key_heads),
        };
        ensure!(divide, InvalidModel, "the numbers of heads do not fit each other");
        Self::with_heads(attrs, query_heads, Some(key_heads), value_heads.max(key_heads))
    }

    /// Microsoft's form, in which `kv_num_heads` counts the heads of the values, and the keys may have fewer.
    pub fn parse_microsoft(attrs: &Attrs) -> Result<Self> {
        Self::with_heads(attrs, attrs.require("q_num_heads")?, None, attrs.require("kv_num_heads")?)
    }

    fn with_heads(
        attrs: &Attrs,
        query_heads: usize,
        key_heads: Option<usize>,
        state_heads: usize,
    ) -> Result<Self> {
        let (fewer, more) = (query_heads.min(state_heads), query_heads.max(state_heads));
        ensure!(
            fewer > 0 && more.is_multiple_of(fewer),
            InvalidModel,
            "the numbers of heads do not fit each other"
        );
        // It only tunes an algorithm for GPUs.
        attrs.get::<i64>("chunk_size")?;
        let rules = [
            ("gated_delta", (true, true)),
            ("linear", (false, false)),
            ("gated", (true, false)),
            ("delta", (false, true)),
        ];
        let (gated, delta) = attrs.choice("update_rule", &rules)?;
        Ok(Self { query_heads, key_heads, state_heads, gated, delta, scale: attrs.or("scale", 0.0)? })
    }

    fn output_heads(&self) -> usize {
        self.query_heads.max(self.state_heads)
    }
}

impl Op for LinearAttention {
    type Geometry = [Dim; 2];

    fn infer(&self, cx: &mut Infer) -> Result<[Dim; 2]> {
        let is_valid = |dtype: DType| dtype == DType::F32 || dtype.is_half();
        cx.dtype_in(0, is_valid)?;
        let (dtype, [batch, tokens, width]) =
            (cx.same_dtype(0, [1, 2, DECAY, BETA])?, cx.shape_of_rank::<3>(0)?);
        let (heads, key_size) = (Dim::from(self.state_heads), width.floor_div(self.query_heads));
        let value_size = cx.shape_of_rank::<3>(2)?[2].floor_div(&heads);
        cx.require(key_size.ge(1).and(value_size.ge(1)), "a head cannot be empty")?;
        let only = |count: usize, size: &Dim| [size * Dim::from(count), size * Dim::from(count)];
        let key_heads = match self.key_heads {
            Some(count) => Dim::from(count),
            None => cx.shape_of_rank::<3>(1)?[2].floor_div(key_size.max(1)).max(1),
        };
        cx.require(heads.modulo(&key_heads).equals(0), "the key heads must divide the value heads")?;
        for (index, is_used, [one, other]) in [
            (0, true, only(self.query_heads, &key_size)),
            (1, true, [&key_heads * &key_size, &key_heads * &key_size]),
            (2, true, only(self.state_heads, &value_size)),
            (DECAY, self.gated, [heads.clone(), &heads * &key_size]),
            (BETA, self.delta, [heads.clone(), Dim::ONE]),
        ] {
            if is_used {
                let (shape, reason) =
                    (cx.shape_of_rank::<3>(index)?, format!("`{}` must match the heads", cx.name(index)));
                cx.require_equal(&shape[0], batch, "the inputs must have one batch")?;
                cx.require_equal(&shape[1], tokens, "the inputs must have one length")?;
                cx.require(shape[2].equals(one).or(shape[2].equals(other)), reason)?;
            }
        }
        let (state, mut state_type) = ([batch, &heads, &key_size, &value_size], dtype);
        if cx.has(PAST) {
            state_type = cx.dtype_in(PAST, is_valid)?;
            for (own, wanted) in cx.shape_of_rank::<4>(PAST)?.iter().zip(state) {
                cx.require_equal(own, wanted, "the state must match the heads")?;
            }
        }
        cx.output(0, dtype, [batch, tokens, &(&value_size * Dim::from(self.output_heads()))]);
        cx.output(1, state_type, state);
        cx.output(2, state_type, [batch, tokens, &heads, &key_size, &value_size]);
        cx.work(Dim::product(state) * tokens * 7);
        Ok([key_size, value_size])
    }

    fn lower(&self, [key_size, value_size]: &[Dim; 2], cx: &mut Lower) -> Result<Lowered> {
        let (op, [batch, tokens, _], keeps_states) = (*self, cx.shape_of_rank::<3>(0)?, cx.wants(2));
        let (heads, group) = (op.state_heads, op.output_heads() / op.state_heads);
        // Each head has its state, what its rows fade by, and a record of outputs and perhaps the state for each token.
        let record =
            value_size * Dim::from(group) + if keeps_states { key_size * value_size } else { Dim::ZERO };
        let room = key_size * (value_size + 1) + tokens * &record;
        let scratch = cx.scratch(DType::F32, batch * Dim::from(heads) * &room);
        let kernel = Recurrence::select(cx.target());
        cx.uses(kernel.id());
        let sizes = cx.params([tokens, key_size, value_size, &record, &room]);
        cx.kernel(move |io| {
            let [tokens, key_size, value_size, record, room] =
                std::array::from_fn(|i| io.params(sizes)[i] as usize);
            let (rooms, state_len) = (io.scratch::<f32>(scratch)?, key_size * value_size);
            let (query, key, value) = (io.read::<f32>(0)?, io.read::<f32>(1)?, io.read::<f32>(2)?);
            let (past, rows) = (io.read_optional::<f32>(PAST)?, query.len() / (op.query_heads * key_size));
            let (decay, beta) = (
                io.read_optional::<f32>(DECAY)?.filter(|_| op.gated),
                io.read_optional::<f32>(BETA)?.filter(|_| op.delta),
            );
            let scale = if op.scale == 0.0 { (key_size as f32).sqrt().recip() } else { op.scale };
            io.executor().parallel_chunks(
                "linear attention",
                rooms,
                room,
                32_768 / (state_len * (tokens + 1)),
                |first, rooms| {
                    for (index, room) in (first..).zip(rooms.chunks_exact_mut(room)) {
                        let (state, rest) = room.split_at_mut(state_len);
                        let (fading, records) = rest.split_at_mut(key_size);
                        fading.fill(1.0);
                        match past {
                            Some(past) => state.copy_from_slice(&past[index * state_len..][..state_len]),
                            None => state.fill(0.0),
                        }
                        for (row, record) in (index / heads * tokens..).zip(records.chunks_exact_mut(record))
                        {
                            let at = row * heads + index % heads;
                            // An input's part for this token and head, when it has `count` heads.
                            let part =
                                |data, count: usize| part_of(data, rows, row, count, index % heads, heads);
                            match decay.map(|decay| part(decay, heads)) {
                                Some([logarithm]) => fading.fill(logarithm.exp()),
                                Some(each) => fading.iter_mut().zip(each).for_each(|(own, x)| *own = x.exp()),
                                None => {}
                            }
                            let token = Token {
                                key: part(key, key.len() / rows / key_size),
                                value: &value[at * value_size..][..value_size],
                                fading,
                                beta: beta.map(|beta| part(beta, beta.len() / rows)[0]),
                                queries: part(query, op.query_heads.min(heads)),
                                scale,
                            };
                            let (outputs, kept) = record.split_at_mut(group * value_size);
                            kernel.step(&token, state, outputs);
                            kept.copy_from_slice(&state[..kept.len()]);
                        }
                    }
                },
            );
            for (output, start, len) in [(0, 0, group * value_size), (2, group * value_size, state_len)] {
                for (at, to) in
                    io.write_optional::<f32>(output)?.unwrap_or_default().chunks_exact_mut(len).enumerate()
                {
                    let (index, token) = (at / heads / tokens * heads + at % heads, at / heads % tokens);
                    to.copy_from_slice(
                        &rooms[index * room + state_len + key_size + token * record + start..][..len],
                    );
                }
            }
            let present = io.write_optional::<f32>(1)?.unwrap_or_default();
            present
                .chunks_exact_mut(state_len)
                .zip(rooms.chunks(room))
                .for_each(|(to, room)| to.copy_from_slice(&room[..state_len]));
            Ok(())
        })
    }
}

/// Of `rows` rows with `count` equal parts each, the part of `row` that serves `head` of `heads`.
fn part_of(data: &[f32], rows: usize, row: usize, count: usize, head: usize, heads: usize) -> &[f32] {
    let len = data.len() / rows / count;
    &data[(row * count + head / (heads / count)) * len..][..len]
}
