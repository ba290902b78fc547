//! FlexAttention.

use std::sync::Arc;

use sardonyx_ir::model::Graph;

use crate::support::prelude::*;

/// Attention whose scores and probabilities pass through subgraphs.
pub struct FlexAttention {
    scale: Option<f32>,
    precision: Option<DType>,
    change_scores: Option<Arc<Graph>>,
    change_probabilities: Option<Arc<Graph>>,
}

impl FlexAttention {
    pub(super) fn parse(attrs: &Attrs) -> Result<Self> {
        Ok(Self {
            scale: attrs.get("scale")?,
            precision: attrs.get("softmax_precision")?,
            change_scores: attrs.get("score_mod")?,
            change_probabilities: attrs.get("prob_mod")?,
        })
    }
}

impl Composite for FlexAttention {
    fn expand(&self, inputs: &Operands, builder: &Builder) -> Result<()> {
        let dtype = inputs.same_dtype(0, [1, 2])?;
        let ([batch, heads, queries, depth], [_, groups, keys, _]) =
            (inputs.shape_of_rank(0)?, inputs.shape_of_rank(1)?);
        let wide = if dtype == DType::F64 { dtype } else { DType::F32 };
        let precision = self.precision.unwrap_or(wide);
        let [q, k, v] = [0, 1, 2].map(|index| builder.cast(&inputs.name(index), wide));
        // The heads that share keys and values are stacked into one matrix.
        let by_group = |value: &Name, columns: &Dim| {
            builder.reshape(
                value,
                &[batch.clone(), groups.clone(), heads.floor_div(groups) * queries, columns.clone()],
            )
        };
        let by_head = |value: &Name, columns: &Dim| {
            builder.reshape(value, &[batch, heads, queries, columns].map(Dim::clone))
        };
        let through = |graph: &Option<Arc<Graph>>, value: Name| {
            let Some(graph) = graph else { return Ok(value) };
            ensure!(
                (graph.inputs.len(), graph.outputs.len()) == (1, 1),
                InvalidModel,
                "a modifier must have one input and one output"
            );
            Ok(builder.inline(graph, &[value])?.remove(0))
        };

        let products = by_head(
            &builder.apply("MatMul", &[&by_group(&q, depth), &builder.transpose(&k, &[0, 1, 3, 2])]),
            keys,
        );
        let scores = match self.scale {
            Some(scale) => builder.apply("Mul", &[&products, &builder.scalar(scale.into(), wide)]),
            None => builder.apply(
                "Div",
                &[
                    &products,
                    &builder
                        .apply("Sqrt", &[&builder.cast(&builder.dims(std::slice::from_ref(depth)), wide)]),
                ],
            ),
        };
        let scores = through(&self.change_scores, builder.cast(&scores, precision))?;
        let probabilities =
            builder.cast(&through(&self.change_probabilities, builder.apply("Softmax", &[&scores]))?, wide);
        let y = by_head(
            &builder.apply("MatMul", &[&by_group(&probabilities, keys), &v]),
            &inputs.shape_of_rank::<4>(2)?[3],
        );
        builder.define(0, &builder.cast(&y, dtype));
        Ok(())
    }
}
