//! MoE and QMoE: each token passes through the few experts that its router chooses.

use sardonyx_ir::Error;

use super::require_defaults;
use crate::fused::grouped_matmul::{GroupedInputs, GroupedMatMul};
use crate::fused::{BlockFormat, BlockMatMul};
use crate::microsoft::{formula, refuse_inputs};
use crate::support::emit::input_as;
use crate::support::number::convert;
use crate::support::prelude::*;
use crate::support::quantized::unpack;

const ROUTER: usize = 1;
const ROUTER_WEIGHTS: usize = 14;

pub(super) fn register(dialect: &mut Dialect) {
    for (name, inputs, is_quantized) in [("MoE", 5..=8, false), ("QMoE", 7..=21, true)] {
        formula(dialect, name, inputs, move |attrs| {
            let mixture = Mixture::parse(attrs, is_quantized)?;
            Ok(move |inputs: &Operands, b: &Builder| mixture.emit(inputs, b))
        });
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Activation {
    Identity,
    Relu,
    Gelu,
    Silu,
    /// The first product alternates between a gate and the value that it multiplies.
    SwiGlu,
}

struct Mixture {
    /// The experts for each token.
    chosen: usize,
    /// Whether the weights of a token's experts are made to add up to one.
    normalizes: bool,
    activation: Activation,
    /// SwiGLU is `gate·sigmoid(alpha·gate)·(value + beta)`, after both are clipped to `limit`.
    alpha: f32,
    beta: f32,
    limit: f32,
    codes: Option<Codes>,
}

/// How QMoE stores its weights.
struct Codes {
    /// For the first product and the second.
    bits: [usize; 2],
    /// Without a block, each row of weights has one scale.
    block: Option<usize>,
}

impl Mixture {
    fn parse(attrs: &Attrs, is_quantized: bool) -> Result<Self> {
        use Activation::*;
        let known =
            [("relu", Relu), ("gelu", Gelu), ("silu", Silu), ("identity", Identity), ("swiglu", SwiGlu)];
        let (activation, fusion) =
            (attrs.choice("activation_type", &known)?, attrs.or("swiglu_fusion", 0i64)?);
        ensure!(
            activation != SwiGlu || fusion == 1,
            Unsupported,
            "SwiGLU is supported only with swiglu_fusion=1"
        );
        require_defaults(attrs, &[("swiglu_limit_after_activation", 0)])?;
        // On a CPU, ONNX Runtime routes in the same way with it and without.
        attrs.get::<bool>("use_sparse_mixer")?;
        Ok(Self {
            chosen: attrs.or("k", 1)?,
            normalizes: attrs.or("normalize_routing_weights", false)?,
            activation,
            alpha: attrs.or("activation_alpha", 1.0)?,
            beta: attrs.or("activation_beta", 0.0)?,
            limit: attrs.or("swiglu_limit", f32::INFINITY)?,
            codes: is_quantized.then(|| Codes::parse(attrs)).transpose()?,
        })
    }

    /// The experts of each token, and the weight of each.
    fn route(&self, inputs: &Operands, b: &Builder) -> Result<[Name; 2]> {
        let logits = input_as(inputs, b, ROUTER, DType::F32)?;
        let top = b.op("TopK", &[&logits, &b.dims(&[self.chosen.into()])]).outs(2);
        let of_chosen = |all: &Name| b.op("GatherElements", &[all, &top[1]]).attr("axis", 1).out();
        let weights = if inputs.has(ROUTER_WEIGHTS) {
            let given = of_chosen(&input_as(inputs, b, ROUTER_WEIGHTS, DType::F32)?);
            match self.normalizes {
                true => {
                    let (sum, zero) =
                        (b.apply("ReduceSum", &[&given, &b.ints(&[1])]), b.scalar(0.0, DType::F32));
                    b.apply(
                        "Where",
                        &[&b.apply("Equal", &[&sum, &zero]), &zero, &b.apply("Div", &[&given, &sum])],
                    )
                }
                false => given,
            }
        } else if self.normalizes || self.codes.is_some() {
            // ONNX Runtime's QMoE normalises whatever the attribute says.
            b.apply("Softmax", &[&top[0]])
        } else {
            of_chosen(&b.apply("Softmax", &[&logits]))
        };
        Ok([top[1].clone(), weights])
    }

    /// Multiplies rows of `depth` elements by the weights of their `experts`, in the first or the second layer.
    fn multiply(
        &self,
        inputs: &Operands,
        b: &Builder,
        layer: usize,
        (x, depth): (&Name, &Dim),
        experts: &Name,
    ) -> Result<Name> {
        let weights = self.weights(layer);
        let bias = input_as(inputs, b, weights + 1 + usize::from(self.codes.is_some()), DType::F32)?;
        let Some(codes) = &self.codes else {
            let operands = [x, &input_as(inputs, b, weights, DType::F32)?, experts, &bias];
            return Ok(b.op("GroupedMatMul", &operands).attr("transB", true).out());
        };
        let columns = &inputs.shape_of_rank::<3>(weights)?[1];
        let fixed = |size: &Dim| size.as_const().ok_or_else(|| Error::deferred("the size of an expert"));
        let (bits, block) = (codes.bits[layer].max(4), codes.kernel_block(fixed(depth)?));
        let [codes, scales, zero_points] = codes.in_blocks(inputs, b, layer, weights, depth, block)?;
        let format =
            BlockFormat { depth: fixed(depth)? as usize, columns: fixed(columns)? as usize, bits, block };
        let product = GroupedMatMul::Blocks(BlockMatMul::for_node(inputs.node(), format.validated()?)?);
        let (rows, groups) = (x.clone(), experts.clone());
        Ok(b.emit(product, GroupedInputs { rows, codes, groups, bias, scales, zero_points }).out())
    }

    /// The input that holds a layer's weights. Their scales, if any, and their bias follow.
    fn weights(&self, layer: usize) -> usize {
        2 + layer * (2 + usize::from(self.codes.is_some()))
    }

    fn activate(&self, b: &Builder, x: Name, [rows, width]: &[Dim; 2]) -> Name {
        let number = |x: f32| b.scalar(x.into(), DType::F32);
        let y = match self.activation {
            Activation::Identity => x,
            Activation::Relu => b.apply("Relu", &[&x]),
            Activation::Gelu => b.op("Gelu", &[&x]).attr("approximate", "tanh").out(),
            Activation::Silu => b.apply("Swish", &[&x]),
            Activation::SwiGlu => {
                let pairs = b.reshape(&x, &[rows * width, 2.into()]);
                let halves = b.op("Split", &[&pairs, &b.ints(&[1, 1])]).attr("axis", 1).outs(2);
                let clip =
                    |half: &Name, low: f32| b.apply("Clip", &[half, &number(low), &number(self.limit)]);
                let gate =
                    b.op("Swish", &[&clip(&halves[0], f32::NEG_INFINITY)]).attr("alpha", self.alpha).out();
                b.apply(
                    "Mul",
                    &[&gate, &b.apply("Add", &[&clip(&halves[1], -self.limit), &number(self.beta)])],
                )
            }
        };
        b.reshape(&y, &[rows.clone(), width.clone()])
    }

    fn emit(&self, inputs: &Operands, b: &Builder) -> Result<Name> {
        refuse_inputs(inputs, &[(self.weights(2), "fc3_experts_weights")])?;
        let (shape, [tokens, _]) = (inputs.shape(0)?, inputs.shape_of_rank(ROUTER)?);
        let Some(hidden) = shape.last() else { bail!(InvalidModel, "the input cannot be a scalar") };
        let x = b.reshape(&input_as(inputs, b, 0, DType::F32)?, &[tokens.clone(), hidden.clone()]);
        let [experts, weights] = self.route(inputs, b)?;

        let columns = &inputs.shape_of_rank::<3>(self.weights(0))?[1];
        let inner = [
            tokens * Dim::from(self.chosen),
            columns.floor_div(1 + i64::from(self.activation == Activation::SwiGlu)),
        ];
        let activated = self.activate(b, self.multiply(inputs, b, 0, (&x, hidden), &experts)?, &inner);
        let one_each = b.reshape(&experts, &[inner[0].clone(), Dim::ONE]);
        let results = self.multiply(inputs, b, 1, (&activated, &inner[1]), &one_each)?;

        let results = b.reshape(&results, &[tokens.clone(), self.chosen.into(), hidden.clone()]);
        let mixed = b.apply("MatMul", &[&b.apply("Unsqueeze", &[&weights, &b.ints(&[1])]), &results]);
        Ok(convert(b, &b.reshape(&mixed, shape), DType::F32, inputs.dtype(0)?))
    }
}

impl Codes {
    fn parse(attrs: &Attrs) -> Result<Self> {
        let kind = attrs.or("quant_type", "int")?;
        ensure!(kind == "int", Unsupported, "experts of quant_type `{kind}` are not supported");
        ensure!(
            attrs.or("weights_prepacked", -1i64)? < 1,
            Unsupported,
            "the weights are packed for another device"
        );
        attrs.get::<i64>("accuracy_level").and(attrs.get::<i64>("fc3_expert_weight_bits"))?;
        let common: usize = attrs.or("expert_weight_bits", 4)?;
        let bits = [attrs.or("fc1_expert_weight_bits", common)?, attrs.or("fc2_expert_weight_bits", common)?];
        if let Some(odd) = bits.iter().find(|bits| !matches!(bits, 2..=4 | 8)) {
            bail!(Unsupported, "codes of {odd} bits are not supported");
        }
        Ok(Self { bits, block: attrs.get("block_size")?.filter(|&block| block > 0) })
    }

    /// The block that the kernel is given. A row with one scale is cut into blocks that repeat it.
    fn kernel_block(&self, depth: i64) -> usize {
        self.block.unwrap_or(1 << depth.trailing_zeros().clamp(4, 7))
    }

    /// A layer's codes, scales and zero points, in the form that the block kernel takes. Constants are only
    /// converted while they are packed.
    fn in_blocks(
        &self,
        inputs: &Operands,
        b: &Builder,
        layer: usize,
        weights: usize,
        depth: &Dim,
        block: usize,
    ) -> Result<[Name; 3]> {
        let (bits, zero_points, blocks) = (self.bits[layer], 11 + layer, depth.ceil_div(block));
        let [experts, columns, _] = inputs.shape_of_rank::<3>(weights)?;
        let mut codes = inputs.name(weights);
        if bits < 4 {
            codes = b.op("Pack", &[&unpack(b, &codes, bits, depth)]).attr("bits", 4).out();
        }
        let bytes = |codes: &Dim| codes.ceil_div(8 / bits.max(4));
        let missing = bytes(&(&blocks * Dim::from(block))) - bytes(depth);
        if missing != 0 {
            codes =
                b.apply("Pad", &[&codes, &b.dims(&[Dim::ZERO, missing]), &Name::default(), &b.ints(&[2])]);
        }
        let shape = [experts.clone(), columns.clone(), blocks.clone()];
        let by_block = |values: Name| match self.block {
            Some(_) => values,
            None => {
                let column = b.reshape(&values, &[experts.clone(), columns.clone(), Dim::ONE]);
                b.apply("Expand", &[&column, &b.dims(&shape)])
            }
        };
        let zeros = if inputs.has(zero_points) {
            let count = if self.block.is_some() { &blocks } else { columns };
            by_block(b.cast(&unpack(b, &inputs.name(zero_points), bits, count), DType::F32))
        } else if bits < 4 {
            b.apply("Expand", &[&b.scalar(f64::from(1 << (bits - 1)), DType::F32), &b.dims(&shape)])
        } else {
            Name::default()
        };
        Ok([codes, by_block(input_as(inputs, b, weights + 1, DType::F32)?), zeros])
    }
}
