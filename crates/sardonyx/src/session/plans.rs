//! Making the plans of a model, and finding the one that fits a run.

use std::collections::HashMap;
use std::sync::Arc;

use sardonyx_cpu::Lock;
use sardonyx_dim::Symbol;
use sardonyx_exec::Plan;
use sardonyx_ir::model::{DeclaredDim, Model, Type, ValueInfo};
use sardonyx_ir::{
    Assume, ErrorKind, Inference, Result, Scope, ShapedGraph, check_cancelled, declared_shape,
};
use sardonyx_passes::Padding;
use sardonyx_tensor::{Budget, DType, ValueRef};

use super::inputs::Inputs;
use super::{Optimization, SessionOptions, contained};
use crate::profile::remarks::Remarks;

/// After this many plans, a new one assumes nothing, so that it is the last that its signature needs.
const MAX_TYPICAL_PLANS: usize = 8;
/// After this many, the oldest makes room.
const MAX_PLANS: usize = 32;

type Sampler<'a> = dyn Fn(&Inference, &[ValueInfo]) -> HashMap<Symbol, i64> + 'a;

/// What a run must have in common with another for them to share a plan, whatever their sizes.
#[derive(Clone, Default)]
pub(crate) struct Signature {
    /// The inputs whose defaults are replaced.
    overrides: Vec<usize>,
    /// The type and rank of each tensor for which the model does not declare both.
    undeclared: Vec<Option<(DType, usize)>>,
    /// The position and rank of each tensor that is declared a scalar but is none.
    not_scalars: Vec<(usize, usize)>,
    /// The outputs that are computed, if not all.
    pub outputs: Option<Arc<[usize]>>,
}

/// Not derived, since glibc's AVX-512 `memcmp` takes 100 ns over the dangling pointer of an empty list.
impl PartialEq for Signature {
    fn eq(&self, other: &Self) -> bool {
        self.overrides.iter().eq(&other.overrides)
            && self.undeclared.iter().eq(&other.undeclared)
            && self.not_scalars.iter().eq(&other.not_scalars)
            && self.outputs == other.outputs
    }
}

fn is_undeclared(input: &ValueInfo) -> bool {
    match &input.r#type {
        Some(Type::Tensor(tensor)) => tensor.dtype.is_none() || tensor.shape.is_none(),
        other => other.is_none(),
    }
}

impl Signature {
    pub fn of(inputs: &Inputs, overrides: Vec<usize>, values: &[ValueRef<'_>]) -> Self {
        let mut signature = Self { overrides, ..Self::default() };
        let undeclared = signature.given(inputs).zip(values).filter(|(input, _)| is_undeclared(input));
        signature.undeclared =
            undeclared.map(|(_, value)| value.tensor().ok().map(|x| (x.dtype(), x.rank()))).collect();
        let not_scalar = |(position, (input, value)): (usize, (&ValueInfo, &ValueRef<'_>))| {
            let rank = declared_shape(input)?.is_empty().then(|| value.tensor())?.ok()?.rank();
            (rank > 0).then_some((position, rank))
        };
        signature.not_scalars =
            signature.given(inputs).zip(values).enumerate().filter_map(not_scalar).collect();
        signature
    }

    fn given<'a>(&'a self, inputs: &'a Inputs) -> impl Iterator<Item = &'a ValueInfo> {
        inputs.declared[..inputs.required]
            .iter()
            .chain(self.overrides.iter().map(|&index| &inputs.declared[index]))
    }

    /// `graph` with only the outputs of this signature.
    fn restrict(&self, mut graph: ShapedGraph) -> ShapedGraph {
        if let Some(subset) = &self.outputs {
            graph.outputs = subset.iter().map(|&index| graph.outputs[index].clone()).collect();
        }
        graph
    }

    /// The inputs of a plan for this signature.
    fn declarations(&self, inputs: &Inputs) -> Vec<ValueInfo> {
        let mut declarations: Vec<ValueInfo> = self.given(inputs).cloned().collect();
        for (input, found) in
            declarations.iter_mut().filter(|input| is_undeclared(input)).zip(&self.undeclared)
        {
            input.r#type = found.map(|(dtype, rank)| Type::tensor(dtype, vec![DeclaredDim::Unknown; rank]));
        }
        for &(position, rank) in &self.not_scalars {
            if let Some(Type::Tensor(tensor) | Type::SparseTensor(tensor)) =
                &mut declarations[position].r#type
            {
                tensor.shape = Some(vec![DeclaredDim::Unknown; rank]);
            }
        }
        declarations
    }
}

/// A model and the plans made from it, which share their weights.
pub(crate) struct Plans {
    pub model: Model,
    pub scope: Scope,
    pub remarks: Remarks,
    pub optimization: Optimization,
    pub skips_padding: bool,
    made: Lock<Vec<(Signature, Arc<Plan>)>>,
    planning: Lock<()>,
}

impl Plans {
    /// Makes the plan for typical inputs, or only checks the model if their ranks are not declared.
    pub fn new(model: Model, scope: Scope, options: &SessionOptions, inputs: &Inputs) -> Result<Self> {
        let mut plans = Self {
            model,
            scope,
            optimization: options.optimization,
            skips_padding: options.skips_padding(),
            made: Lock::default(),
            planning: Lock::default(),
            remarks: Remarks::default(),
        };
        let declared = &inputs.declared[..inputs.required];
        let graph = plans.infer(declared, Assume::Typical(Default::default()))?;
        if !declared.iter().any(is_undeclared) {
            plans.made = Lock::new(vec![(Signature::default(), Arc::new(plans.plan(graph)?))]);
        }
        Ok(plans)
    }

    /// The first plan for `signature` that is not among `tried`.
    pub fn find(&self, signature: &Signature, tried: &dyn Fn(&Arc<Plan>) -> bool) -> Option<Arc<Plan>> {
        let made = self.made.lock();
        made.iter().find(|(own, plan)| own == signature && !tried(plan)).map(|(_, plan)| plan.clone())
    }

    /// Plans again from the original graph, assuming only what `values` satisfy.
    pub fn make(
        &self,
        inputs: &Inputs,
        signature: &Signature,
        values: &[ValueRef<'_>],
        tried: &dyn Fn(&Arc<Plan>) -> bool,
    ) -> Result<Arc<Plan>> {
        self.make_for(inputs, signature, tried, &|context, declared| {
            context.sample(declared.iter().map(|input| &input.name).zip(values.iter().copied()))
        })
    }

    /// Plans again, assuming only what holds for the sizes that `sample` gives the declared inputs' symbols.
    pub fn make_for(
        &self,
        inputs: &Inputs,
        signature: &Signature,
        tried: &dyn Fn(&Arc<Plan>) -> bool,
        sample: &Sampler<'_>,
    ) -> Result<Arc<Plan>> {
        let _one_at_a_time = self.planning.lock_until_cancelled();
        check_cancelled()?;
        if let Some(made_meanwhile) = self.find(signature, tried) {
            return Ok(made_meanwhile);
        }
        // What planning makes belongs to the session, not to the run that happens to need it first.
        let _unlimited = Budget::install(None);
        let declared = signature.declarations(inputs);
        let mut policy = Assume::Nothing;
        if self.made.lock().len() < MAX_TYPICAL_PLANS {
            let mut context = Inference::new(&self.scope, Assume::Nothing);
            context.declare_inputs(&declared)?;
            policy = Assume::Typical(sample(&context, &declared));
        }
        let plan =
            contained(|| self.plan(signature.restrict(self.infer(&declared, policy)?))).map_err(|error| {
                match error.kind() {
                    // The model loaded, so the fault lies in the types or ranks given.
                    ErrorKind::InvalidModel => error.with_kind(ErrorKind::InvalidInput),
                    _ => error,
                }
            })?;
        let (plan, mut made) = (Arc::new(plan), self.made.lock());
        if made.len() == MAX_PLANS {
            made.remove(0);
        }
        made.push((signature.clone(), plan.clone()));
        Ok(plan)
    }

    pub fn infer(&self, inputs: &[ValueInfo], policy: Assume) -> Result<ShapedGraph> {
        let assumes = !matches!(policy, Assume::Nothing);
        let mut context = Inference::new(&self.scope, policy);
        context.declare_inputs(inputs)?;
        match context.infer_graph(
            &self.model.graph,
            inputs.iter().map(|input| input.name.clone()).collect(),
            true,
        ) {
            // The contradiction may be with an assumption rather than within the model.
            Err(error) if assumes && error.kind() == ErrorKind::InvalidModel => {
                self.infer(inputs, Assume::Nothing)
            }
            result => result,
        }
    }

    fn plan(&self, graph: ShapedGraph) -> Result<Plan> {
        let padding = if self.skips_padding { Padding::Skip } else { Padding::SkipIfUnseen };
        let plan = Plan::new(&match self.optimization {
            Optimization::None => sardonyx_passes::prune(graph),
            Optimization::All => {
                self.remarks.during(self.scope.context(), || sardonyx_passes::fuse(graph, padding))
            }
        });
        // Planning carries on past a fold or a subgraph that fails, so a cancelled plan must not be kept.
        check_cancelled().and(plan)
    }
}
