//! GroupQueryAttention's cache, which may be quantised, and may hold only the latest tokens.

use crate::fused::{Append, AppendInputs};
use crate::standard::attention::Heads;
use crate::support::emit::{input_as, integer};
use crate::support::number::convert;
use crate::support::prelude::*;
use crate::support::quantized::unpack;

pub(super) const PAST_KEY: usize = 3;
pub(super) const TOTAL_LENGTH: usize = 6;
const SCALES: usize = 12;

/// How many tokens each item has, as `int64` tensors of `[batch, 1]`.
pub(super) struct Lengths {
    /// Before this run.
    pub earlier: Name,
    /// Among the new ones. If this is empty, all are added, padding included.
    pub new: Name,
    /// After this run.
    pub total: Name,
}

pub(super) struct Cache {
    /// For the keys and the values, whether they are stored as codes.
    quantized: [bool; 2],
    bits: Option<usize>,
    /// The tokens that must stay, if older ones are evicted.
    window: Option<usize>,
}

impl Cache {
    pub fn parse(attrs: &Attrs, window: Option<usize>) -> Result<Self> {
        let kinds = [("NONE", false), ("PER_TENSOR", true), ("PER_CHANNEL", true)];
        let quantized = [attrs.choice("k_quant_type", &kinds)?, attrs.choice("v_quant_type", &kinds)?];
        let bits = attrs.get::<usize>("kv_cache_bit_width")?.filter(|&bits| bits != 0);
        ensure!(matches!(bits, None | Some(4 | 8)), Unsupported, "kv_cache_bit_width must be 4 or 8");
        let evicts = attrs.or("sliding_window_cache", false)?;
        ensure!(!evicts || window > Some(0), InvalidModel, "sliding_window_cache needs a local_window_size");
        Ok(Self { quantized, bits, window: window.filter(|_| evicts) })
    }

    /// The rows of a cache that evicts.
    fn capacity(inputs: &Operands, window: usize) -> Result<Dim> {
        Ok(inputs.shape_of_rank::<4>(PAST_KEY)?[2].max(window))
    }

    /// How many of an item's first `count` tokens have left the cache; `None` if none ever do. A full cache
    /// drops all that the window can spare at once.
    pub fn evicted(&self, inputs: &Operands, b: &Builder, count: &Name) -> Result<Option<Name>> {
        let Some(window) = self.window else { return Ok(None) };
        let at_once = integer(b, &(Self::capacity(inputs, window)? - Dim::from(window) + 1));
        let spare = b.apply("Sub", &[count, &integer(b, &window.into())]);
        let times = b.apply("Div", &[&b.apply("Max", &[&spare, &integer(b, &Dim::ZERO)]), &at_once]);
        Ok(Some(b.apply("Mul", &[&times, &at_once])))
    }

    /// Defines the output for the keys (side 0) or the values (side 1), and gives the rows to attend to: those
    /// that the cache held, and then `new`.
    pub fn extend(
        &self,
        inputs: &Operands,
        b: &Builder,
        side: usize,
        new: &Heads,
        lengths: &Lengths,
    ) -> Result<Heads> {
        let codes = self.quantized[side].then(|| Codes::of(inputs, b, side, self.bits, new)).transpose()?;
        let (past, tokens) = (inputs.name(PAST_KEY + side), &new.sizes[2]);
        let stored = codes.as_ref().map_or_else(|| new.name.clone(), |codes| codes.encode(b, &new.name));
        let append = |kept: &Name, rows: Name, counts: &Name, dropped: Name| {
            let [new, past, kept, counts] = [&stored, &past, kept, counts].map(Name::clone);
            b.emit(Append { rows_first: false }, AppendInputs { new, past, kept, rows, counts, dropped })
                .out()
        };
        let evicted = [self.evicted(inputs, b, &lengths.earlier)?, self.evicted(inputs, b, &lengths.total)?];
        let (attended, present) = match (self.window, evicted) {
            (Some(window), [Some(before), Some(after)]) => {
                let (capacity, kept) =
                    (Self::capacity(inputs, window)?, b.apply("Sub", &[&lengths.earlier, &before]));
                let (counts, dropped) =
                    (b.apply("Sub", &[&lengths.total, &lengths.earlier]), b.apply("Sub", &[&after, &before]));
                // The first new tokens may need rows that the last ones evict.
                let all = append(&kept, integer(b, &(&capacity + tokens)), &counts, Name::default());
                (all, append(&kept, integer(b, &capacity), &counts, dropped))
            }
            _ => {
                let present =
                    append(&lengths.earlier, inputs.name(TOTAL_LENGTH), &lengths.new, Name::default());
                // A layer that shares another's cache reads it in place.
                (if *tokens == 0 && !past.is_empty() { past.clone() } else { present.clone() }, present)
            }
        };
        b.define(1 + side, &present);
        let name = codes.map_or_else(|| attended.clone(), |codes| codes.decode(b, &attended));
        Ok(Heads { name, sizes: new.sizes.clone(), tokens_first: false })
    }
}

/// Symmetric codes: `int8`, or two of 4 bits in a `uint8`, each 8 more than its value.
struct Codes {
    is_packed: bool,
    /// One scale, or one for each element of each head, as `[heads, size]`.
    scales: Name,
    size: Dim,
    dtype: DType,
}

impl Codes {
    fn of(inputs: &Operands, b: &Builder, side: usize, bits: Option<usize>, new: &Heads) -> Result<Self> {
        let past = PAST_KEY + side;
        let stored = inputs.has(past).then(|| inputs.dtype(past)).transpose()?;
        let is_packed = bits.map_or(stored == Some(DType::U8), |bits| bits == 4);
        let wanted = if is_packed { DType::U8 } else { DType::I8 };
        if let Some(other) = stored.filter(|&stored| stored != wanted) {
            bail!(Unsupported, "a quantised cache of {other} is not supported; this one must be {wanted}");
        }
        let ([_, heads, _, size], count) = (&new.sizes, Dim::product(inputs.shape(SCALES + side)?));
        let scales = b.reshape(&input_as(inputs, b, SCALES + side, DType::F32)?, &[count]);
        let scales = b.apply("Expand", &[&scales, &b.dims(&[heads * size])]);
        let scales = b.reshape(&scales, &[heads.clone(), size.clone()]);
        Ok(Self { is_packed, scales, size: size.clone(), dtype: inputs.dtype(0)? })
    }

    /// The codes of `[batch, tokens, heads, size]`.
    fn encode(&self, b: &Builder, values: &Name) -> Name {
        let number = |x: f64| b.scalar(x, DType::F32);
        let steps = b.apply("Div", &[&convert(b, values, self.dtype, DType::F32), &self.scales]);
        let half = if self.is_packed { 8.0 } else { 128.0 };
        let codes = b.apply("Clip", &[&b.apply("Round", &[&steps]), &number(-half), &number(half - 1.0)]);
        if !self.is_packed {
            return b.cast(&codes, DType::I8);
        }
        b.op("Pack", &[&b.cast(&b.apply("Add", &[&codes, &number(half)]), DType::U8)]).attr("bits", 4).out()
    }

    /// The values of `[batch, heads, rows, size]`.
    fn decode(&self, b: &Builder, codes: &Name) -> Name {
        let steps = match self.is_packed {
            true => {
                let codes = b.cast(&unpack(b, codes, 4, &self.size), DType::F32);
                b.apply("Sub", &[&codes, &b.scalar(8.0, DType::F32)])
            }
            false => b.cast(codes, DType::F32),
        };
        let scales = b.apply("Unsqueeze", &[&self.scales, &b.ints(&[1])]);
        convert(b, &b.apply("Mul", &[&steps, &scales]), DType::F32, self.dtype)
    }
}
