//! TreeEnsemble, TreeEnsembleClassifier and TreeEnsembleRegressor.
//!
//! Either form of attributes is [read](read) into one plain [`Ensemble`](ensemble::Ensemble), which is then
//! [compiled](compile) for [walking](walk).

mod compile;
mod ensemble;
mod read;
mod walk;

use sardonyx_ir::elements::to_floats;

use self::walk::{Aggregate, Forest};
use super::scoring::{LABELS, Scoring, Transform};
use super::{list, required_list, samples};
use crate::support::number::{by_type, is_real};
use crate::support::prelude::*;

pub(super) fn register(dialect: &mut Dialect) {
    dialect.op(Schema::new("TreeEnsemble").since(5).widens(), Trees::parse_indexed);
    dialect.op(Schema::new("TreeEnsembleRegressor").widens(), Trees::parse_regressor);
    dialect.op(Schema::new("TreeEnsembleClassifier").outputs(2..=2).widens(), Trees::parse_classifier);
}

/// How the attributes describe the trees.
#[derive(Clone, Copy)]
enum Form {
    /// Branches and leaves are in separate lists, and named by position.
    Indexed,
    /// Nodes are named by tree and id, and so are the votes, in the attributes with this prefix.
    Named(&'static str),
}

/// Its geometry is the number of samples and of features.
struct Trees {
    form: Form,
    aggregate: Aggregate,
    /// What is added to the first scores.
    base: Vec<f64>,
    /// The number of features that the branches look at.
    features: usize,
    scoring: Scoring,
}

fn by_code<T: Copy>(attrs: &Attrs, name: &str, default: usize, choices: &[(&str, T)]) -> Result<T> {
    let code = attrs.or(name, default)?;
    choices
        .get(code)
        .map(|choice| choice.1)
        .ok_or_else(|| error!(InvalidModel, "attribute `{name}` cannot be {code}"))
}

fn base_values(attrs: &Attrs) -> Result<Vec<f64>> {
    list(attrs, &["base_values_as_tensor", "base_values"])?
        .map_or(Ok(Vec::new()), |base| to_floats(base.view()))
}

impl Trees {
    fn new(
        attrs: &Attrs,
        form: Form,
        aggregate: Aggregate,
        base: Vec<f64>,
        scoring: Scoring,
    ) -> Result<Self> {
        ensure!(
            base.len() <= scoring.width,
            InvalidModel,
            "there are {} base values for {} scores",
            base.len(),
            scoring.width
        );
        Ok(Self { form, aggregate, base, features: read::feature_count(attrs.node())?, scoring })
    }

    fn parse_indexed(attrs: &Attrs) -> Result<Self> {
        let (transform, width) =
            (by_code(attrs, "post_transform", 0, &Transform::ALL)?, attrs.require("n_targets")?);
        ensure!(width > 0, InvalidModel, "there must be at least one target");
        let aggregate = by_code(attrs, "aggregate_function", 1, &Aggregate::ALL)?;
        Self::new(
            attrs,
            Form::Indexed,
            aggregate,
            Vec::new(),
            Scoring { transform, labels: None, width, tie: None },
        )
    }

    fn parse_regressor(attrs: &Attrs) -> Result<Self> {
        let [average, sum, min, max] = Aggregate::ALL;
        let aggregate = attrs.choice("aggregate_function", &[sum, average, min, max])?;
        let scoring = Scoring::regressor(attrs, attrs.or("n_targets", 1)?)?;
        Self::new(attrs, Form::Named("target"), aggregate, base_values(attrs)?, scoring)
    }

    /// With two classes and votes for only one of them, whichever it is, the votes are for the second.
    fn parse_classifier(attrs: &Attrs) -> Result<Self> {
        let (classes, mut base) = (required_list(attrs, &LABELS)?.len(), base_values(attrs)?);
        let is_binary =
            classes == 2 && read::ints(attrs.node(), "class_ids")?.windows(2).all(|pair| pair[0] == pair[1]);
        let is_chance =
            is_binary && read::numbers(attrs.node(), "class_weights")?.iter().all(|&weight| weight >= 0.0);
        if is_binary {
            base.truncate(1);
        }
        let scoring = Scoring::classifier(attrs, if is_binary { 1 } else { classes }, is_chance)?;
        Self::new(attrs, Form::Named("class"), Aggregate::Sum, base, scoring)
    }

    fn compile(&self, node: &sardonyx_ir::model::Node) -> Result<Forest> {
        let mut ensemble = match self.form {
            Form::Indexed => read::indexed(node)?,
            Form::Named(prefix) => read::named(node, prefix)?,
        };
        if self.scoring.tie.is_some() {
            ensemble.votes.iter_mut().for_each(|vote| vote.target = 0);
        }
        compile::compile(ensemble, self.aggregate, self.scoring.width, self.base.clone())
    }
}

impl Op for Trees {
    type Geometry = [Dim; 2];

    fn infer(&self, cx: &mut Infer) -> Result<[Dim; 2]> {
        let [samples, features] = samples(cx)?;
        cx.require(
            features.ge(self.features),
            format_args!("the trees read {} features, but a sample has {features}", self.features),
        )?;
        let dtype = if let Form::Indexed = self.form { cx.dtype_in(0, is_real)? } else { DType::F32 };
        self.scoring.describe(cx, &samples, dtype);
        Ok([samples, features])
    }

    fn lower(&self, [samples, features]: &[Dim; 2], cx: &mut Lower) -> Result<Lowered> {
        let node = cx.node();
        let Some(forest) = cx.pack(&[], (), |_| self.compile(node))? else {
            bail!(Internal, "the trees were not compiled")
        };
        let (scoring, features, dtype) = (self.scoring.clone(), cx.param(features), cx.dtype(0)?);
        let result_type = if let Form::Indexed = self.form { dtype } else { DType::F32 };
        let raw = cx.scratch(result_type, samples * Dim::from(scoring.width));
        let load: walk::Load =
            by_type!(dtype, T in [F32: f32, F64: f64, I32: i32, I64: i64] => walk::load::<T>);
        by_real!(result_type, T => cx.kernel(move |io| {
            let samples = walk::Samples { bytes: io.input(0)?.as_bytes(), features: io.param(features) as usize, load };
            let raw = io.scratch::<T>(raw)?;
            forest.score(io.executor(), samples, raw);
            scoring.write_labels(io, raw)?;
            scoring.write_scores(io, raw)
        }))
    }
}
