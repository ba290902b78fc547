//! Scaled dot-product attention, without the matrix of scores.
//!
//! The query heads that share a key head form one matrix, so each key and value is read once for the
//! group. Scores are made for a band of its rows and a block of keys at a time, and the softmax is
//! carried from block to block. Bands and blocks depend on the shapes alone.

mod call;
mod decode;
mod growing;
mod masked;
mod packed;
mod sides;
mod spans;
mod weights;

use std::ops::Range;

use sardonyx_cpu::Executor;
use sardonyx_tensor::f16;

use self::call::Call;
pub use self::growing::GrowingCache;
pub use self::packed::TokenSpan;
use crate::family::{Members, kernel, probe_values};
use crate::gemm::microkernel::Sums;
use crate::view::{Grid, Matrix, check_disjoint, check_extent, volume};

kernel! {
    /// Fused attention in `f32`.
    Attention: "f32_attention", ["f32"], Members::Microkernels(Sums::F32), scratch: true
}

/// An array indexed by batch, head, row and column. A stride of zero broadcasts.
#[derive(Clone, Copy, Debug)]
pub struct Heads<'a, T = f32> {
    /// The elements, from the first.
    pub data: &'a [T],
    /// The strides of the four axes.
    pub strides: [usize; 4],
}

impl<T> Heads<'_, T> {
    #[track_caller]
    fn check(&self, shape: [usize; 4]) {
        check_extent(self.data.len(), shape.into_iter().zip(self.strides));
    }

    fn offset(&self, index: [usize; 4]) -> usize {
        (0..4).fold(0, |sum, axis| sum.wrapping_add(index[axis].wrapping_mul(self.strides[axis])))
    }

    fn at(&self, index: [usize; 4]) -> *const T {
        self.data.as_ptr().wrapping_add(self.offset(index))
    }

    fn matrix(&self, [batch, head]: [usize; 2], rows: Range<usize>, columns: usize) -> Matrix<'_, T> {
        let [.., row_stride, column_stride] = self.strides;
        let matrix = Matrix { data: self.data, rows: rows.len(), columns, row_stride, column_stride };
        matrix.skip(self.offset([batch, head, rows.start, 0]))
    }
}

/// A mask indexed by batch, query head, query and key.
#[derive(Clone, Copy, Debug, Default)]
pub enum Mask<'a> {
    /// Every key is visible.
    #[default]
    None,
    /// Added to the scores, after the soft cap.
    Additive(Heads<'a>),
    /// Zero hides a key.
    Boolean(Heads<'a, u8>),
}

/// The sizes and options of `softmax(cap(scale·Q·Kᵀ) + mask)·V`.
#[derive(Clone, Copy, Debug, Default)]
pub struct AttentionSpec<'a> {
    /// The size of the batch.
    pub batch: usize,
    /// The heads of Q and of the output.
    pub query_heads: usize,
    /// The heads of K and V. Each serves an equal run of consecutive query heads.
    pub key_heads: usize,
    /// The rows of Q and of the output.
    pub queries: usize,
    /// The rows of K and V.
    pub keys: usize,
    /// The columns of Q and K.
    pub head_size: usize,
    /// The columns of V and of the output.
    pub value_size: usize,
    /// The factor of the scores.
    pub scale: f32,
    /// Replaces each score `s` by `cap·tanh(s/cap)`.
    pub softcap: Option<f32>,
    /// What else hides keys or shifts their scores.
    pub mask: Mask<'a>,
    /// Where this is zero, the score counts as zero before the mask is added, whatever the product was. So the
    /// mask's value replaces it. It is indexed like the mask.
    pub kept: Option<Heads<'a, u8>>,
    /// The number of keys that each item of the batch has. The others are never read.
    pub key_lengths: Option<&'a [usize]>,
    /// The position of the first query among the keys. Without it, the last query is at the last key
    /// of its item.
    pub first_position: Option<isize>,
    /// Whether, without a first position, an item with fewer keys than queries has its first query at its
    /// first key. Its last queries are then padding.
    pub right_padded: bool,
    /// How many keys before its own position a query sees, if not all: a sliding window.
    pub look_back: Option<usize>,
    /// How many keys after its own position a query sees, if not all. Zero makes attention causal.
    pub look_ahead: Option<usize>,
    /// For each query head, a score that joins the denominator of the softmax but has no value.
    pub sinks: Option<&'a [f32]>,
    /// Whether a query that sees no key gives zeros, rather than NaN.
    pub zero_if_masked: bool,
    /// Whether a query gives zeros whenever its weights would be NaN, whatever the cause.
    pub zero_if_nan: bool,
}

impl AttentionSpec<'_> {
    /// About how many multiply-adds one key costs so many rows.
    fn key_cost(&self, rows: usize) -> usize {
        rows * (self.head_size + self.value_size + 16)
    }

    /// The position of the first query of an item that has `length` keys.
    fn first_position_among(&self, length: usize) -> isize {
        let earlier = length as isize - self.queries as isize;
        self.first_position.unwrap_or(if self.right_padded { earlier.max(0) } else { earlier })
    }
}

/// The keys and the values.
#[derive(Clone, Copy, Debug)]
pub enum KeysAndValues<'a> {
    /// With any strides.
    Floats([Heads<'a>; 2]),
    /// With contiguous columns. They are widened as they are read.
    Halves([Heads<'a, f16>; 2]),
}

/// Panics unless the masks, the lengths and the sinks fit the sizes.
#[track_caller]
fn check_masks(spec: &AttentionSpec) {
    let AttentionSpec { batch, query_heads, queries, keys, .. } = *spec;
    let lengths_fit =
        |lengths: &[usize]| lengths.len() == batch && lengths.iter().all(|&length| length <= keys);
    assert!(spec.key_lengths.is_none_or(lengths_fit), "the key lengths do not fit the keys");
    assert!(spec.sinks.is_none_or(|sinks| sinks.len() == query_heads), "each head needs a sink");
    match spec.mask {
        Mask::None => {}
        Mask::Additive(mask) => mask.check([batch, query_heads, queries, keys]),
        Mask::Boolean(mask) => mask.check([batch, query_heads, queries, keys]),
    }
    spec.kept.inspect(|kept| kept.check([batch, query_heads, queries, keys]));
}

/// Panics unless the operands, and an output of `output_len` elements, fit the sizes.
#[track_caller]
fn check_operands(
    spec: &AttentionSpec,
    query: Heads,
    cache: KeysAndValues,
    output_len: usize,
    output_strides: [usize; 3],
) {
    let AttentionSpec { batch, query_heads, key_heads, queries, keys, head_size, value_size, .. } = *spec;
    assert!(query_heads.is_multiple_of(key_heads), "the key heads do not divide the query heads");
    assert!(query.strides[3] == 1 || head_size <= 1, "the columns of the queries are not contiguous");
    query.check([batch, query_heads, queries, head_size]);
    for (side, columns) in [head_size, value_size].into_iter().enumerate() {
        match cache {
            KeysAndValues::Floats(sides) => sides[side].check([batch, key_heads, keys, columns]),
            KeysAndValues::Halves(sides) => {
                assert!(
                    sides[side].strides[3] == 1 || columns <= 1,
                    "the columns of a cache are not contiguous"
                );
                sides[side].check([batch, key_heads, keys, columns])
            }
        }
    }
    let [per_item, per_head, per_row] = output_strides;
    let mut axes = [(batch, per_item), (query_heads, per_head), (queries, per_row), (value_size, 1)];
    check_extent(output_len, axes);
    // Three axes are in order after three comparisons. The columns are next to each other, so they come first.
    axes.rotate_right(1);
    for at in [1, 2, 1] {
        if axes[at].1 > axes[at + 1].1 {
            axes.swap(at, at + 1);
        }
    }
    check_disjoint(axes);
}

impl Attention {
    /// Computes attention. The columns of Q are contiguous, and so are those of the output, whose other
    /// strides are `output_strides`.
    pub fn attend(
        self,
        executor: &Executor,
        spec: &AttentionSpec,
        (query, cache): (Heads, KeysAndValues),
        output: &mut [f32],
        output_strides: [usize; 3],
    ) {
        if volume([spec.batch, spec.query_heads, spec.queries, spec.value_size]) == 0 {
            return;
        }
        check_masks(spec);
        check_operands(spec, query, cache, output.len(), output_strides);
        let output = Grid::new(output.as_mut_ptr(), 0);
        // SAFETY: the operands were just checked.
        unsafe {
            Call { cpu: self.cpu, spec, query, cache, first_key: 0, output, output_strides }.run(executor)
        };
    }

    fn probe(self) -> Vec<f32> {
        let (data, mut output) = (probe_values(37 * 19), vec![0.0; 37 * 19 + 4 * 16]);
        let spec = AttentionSpec {
            batch: 1,
            query_heads: 1,
            key_heads: 1,
            queries: 37,
            keys: 37,
            head_size: 19,
            value_size: 19,
            scale: 0.2,
            look_ahead: Some(0),
            ..AttentionSpec::default()
        };
        let heads = Heads { data: &data, strides: [0, 0, 19, 1] };
        let (operands, (many, few)) =
            ((heads, KeysAndValues::Floats([heads; 2])), output.split_at_mut(37 * 19));
        self.attend(Executor::serial(), &spec, operands, many, [0, 0, 19]);
        let step = AttentionSpec { queries: 4, head_size: 16, value_size: 16, ..spec };
        self.attend(Executor::serial(), &step, operands, few, [0, 0, 16]);
        output
    }
}
