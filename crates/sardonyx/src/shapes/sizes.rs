//! Working out the input dimensions that were not given, from what the model demands.

use std::collections::{HashMap, HashSet};

use sardonyx_dim::{Cond, Dim};

use super::{InferOptions, Limit, ShapesContext};
use crate::Session;

/// The largest size that is tried, and the most sizes that are tried for all dimensions together.
const LARGEST: i64 = 1 << 14;
const MOST_TRIES: usize = 1 << 17;

pub(super) type Sizes = HashMap<String, i64>;

/// A model's limits, each with the names of its dimensions.
pub(super) struct Demands(Vec<(Limit, Vec<String>)>);

impl Demands {
    pub fn of(session: &Session) -> Self {
        let mut shapes = ShapesContext::with_operators(session.plans.scope.context());
        // Limits only help here, so those of a part of the model will do.
        let _ = shapes.infer_model(session.model(), InferOptions::new().keep_going(true));
        let named = |limit: Limit| {
            let mut names = HashSet::new();
            limit.condition.for_each_symbol(&mut |symbol| _ = names.insert(symbol.name().to_owned()));
            (limit, names.into_iter().collect())
        };
        Self(shapes.limits().into_iter().map(named).collect())
    }

    /// The first limit on `name` that `sizes` break.
    pub fn broken(&self, sizes: &Sizes, name: &str) -> Option<&Limit> {
        let about =
            self.0.iter().filter(|(_, names)| names.iter().any(|own| own == name)).map(|(limit, _)| limit);
        about
            .into_iter()
            .find(|limit| limit.condition.evaluate(&|x| sizes.get(x.name()).copied()) == Some(false))
    }

    /// Adds the sizes that follow from equalities, and gives their names. Sizes that could also broadcast are made equal.
    pub fn propagate(&self, sizes: &mut Sizes) -> Vec<String> {
        let mut added = Vec::new();
        loop {
            let count = added.len();
            for (limit, names) in &self.0 {
                let mut open = names.iter().filter(|name| !sizes.contains_key(*name));
                let (Some(name), None) = (open.next(), open.next()) else { continue };
                let alternatives = limit.condition.alternatives();
                let differences = alternatives.iter().filter_map(Cond::as_equality).map(|(a, b)| a - b);
                let relates = |difference: &Dim| {
                    alternatives.len() == 1
                        || sardonyx_ir::mentions(difference, |symbol| symbol.name() != name)
                };
                if let Some(size) =
                    differences.filter(relates).find_map(|difference| root(&difference, name, sizes))
                {
                    sizes.insert(name.clone(), size);
                    added.push(name.clone());
                }
            }
            if added.len() == count {
                return added;
            }
        }
    }

    /// Gives each of `names` the least size from 1 on that leaves the rest a legal one, or 0 if there is none.
    fn complete(&self, sizes: &mut Sizes, names: &[String], tries: &mut usize) -> bool {
        let Some(at) = names.iter().position(|name| !sizes.contains_key(name)) else { return true };
        for size in (1..=LARGEST).chain([0]) {
            let Some(left) = tries.checked_sub(1) else { break };
            *tries = left;
            sizes.insert(names[at].clone(), size);
            if self.broken(sizes, &names[at]).is_none() {
                let added = self.propagate(sizes);
                if added.iter().all(|name| self.broken(sizes, name).is_none())
                    && self.complete(sizes, &names[at..], tries)
                {
                    return true;
                }
                added.iter().for_each(|name| _ = sizes.remove(name));
            }
        }
        sizes.remove(&names[at]);
        false
    }
}

/// The size of `name` at which `difference` is zero, if it is a line in that.
fn root(difference: &Dim, name: &str, sizes: &Sizes) -> Option<i64> {
    let at = |size: i64| {
        difference.evaluate(&|x| if x.name() == name { Some(size) } else { sizes.get(x.name()).copied() })
    };
    let slope = at(1)?.checked_sub(at(0)?)?;
    let size =
        at(0)?.checked_neg()?.checked_div(slope).filter(|size| (0..=i32::MAX.into()).contains(size))?;
    // A remainder or a minimum looks like a line from nearby.
    [0, 1, 61, 1 << 20].into_iter().all(|step| at(size + step) == slope.checked_mul(step)).then_some(size)
}

/// A dimension that was not given.
#[derive(Clone, Debug, PartialEq, Eq)]
#[doc(hidden)]
pub struct AssumedSize {
    pub name: String,
    pub size: usize,
    /// Whether it follows from the others, rather than being a choice.
    pub is_implied: bool,
}

impl Session {
    /// Small, legal sizes for those of the dimensions `names` that are not `given`.
    #[doc(hidden)]
    pub fn assume_sizes(&self, names: &[String], given: &[(&str, usize)]) -> Vec<AssumedSize> {
        let mut known: Sizes = given.iter().map(|&(name, size)| (name.to_owned(), size as i64)).collect();
        let missing = Vec::from_iter(names.iter().filter(|name| !known.contains_key(*name)).cloned());
        if missing.is_empty() {
            return Vec::new();
        }
        let demands = Demands::of(self);
        demands.propagate(&mut known);
        let mut sizes = known.clone();
        demands.complete(&mut sizes, &missing, &mut { MOST_TRIES });
        let assume = |name: String| {
            let (size, is_implied) = (sizes.get(&name).copied().unwrap_or(1), known.contains_key(&name));
            known.insert(name.clone(), size);
            demands.propagate(&mut known);
            AssumedSize { name, size: size as usize, is_implied }
        };
        missing.into_iter().map(assume).collect()
    }
}
