//! Equalities and upper bounds between sizes, as lists to read and edit.

use std::collections::{HashMap, HashSet};

use sardonyx_dim::{Cond, Dim, Facts, Symbol};

use super::{EventKind, Inference};

/// Distinct pairs, in the order in which they were added.
#[derive(Clone, Default)]
pub(super) struct Pairs {
    list: Vec<(Dim, Dim)>,
    set: HashSet<(Dim, Dim)>,
}

impl Pairs {
    fn contains(&self, a: &Dim, b: &Dim) -> bool {
        self.set.contains(&(a.clone(), b.clone()))
    }

    fn insert(&mut self, a: &Dim, b: &Dim) -> bool {
        let is_new = a != b && a.is_valid() && b.is_valid() && self.set.insert((a.clone(), b.clone()));
        self.list.extend(is_new.then(|| (a.clone(), b.clone())));
        is_new
    }
}

impl Inference {
    /// The pairs of sizes that are equal. Only a context that inspects lists those that nodes require.
    pub fn equalities(&self) -> &[(Dim, Dim)] {
        &self.equalities.list
    }

    /// Each size that has a known bound, with that bound.
    pub fn upper_bounds(&self) -> &[(Dim, Dim)] {
        &self.upper_bounds.list
    }

    /// Whether `a == b` is listed, either way round.
    pub fn has_equality(&self, a: &Dim, b: &Dim) -> bool {
        self.equalities.contains(a, b) || self.equalities.contains(b, a)
    }

    /// Whether `small <= large` is listed, or the two are the same.
    pub fn has_upper_bound(&self, small: &Dim, large: &Dim) -> bool {
        (small == large && small.is_valid()) || self.upper_bounds.contains(small, large)
    }

    /// Lists and learns `a == b`, and says whether that is new.
    pub fn add_equality(&mut self, a: &Dim, b: &Dim) -> bool {
        let is_new = !self.equalities.contains(b, a) && self.equalities.insert(a, b);
        if is_new {
            self.facts.learn(&a.equals(b));
            self.log(EventKind::Constraint, |event| event.operands = Some((a.clone(), b.clone())));
        }
        is_new
    }

    /// Lists and learns `small <= large`, and says whether that is new.
    pub fn add_upper_bound(&mut self, small: &Dim, large: &Dim) -> bool {
        let is_new = self.upper_bounds.insert(small, large);
        if is_new {
            self.facts.learn(&small.le(large));
            self.log(EventKind::ConstraintMax, |event| event.operands = Some((small.clone(), large.clone())));
        }
        is_new
    }

    /// Lists a requirement that is an equality or a bound.
    pub(super) fn list_requirement(&mut self, condition: &Cond) {
        if let Some((a, b)) = condition.as_equality() {
            self.add_equality(&a, &b);
        } else if let Some((small, large)) = condition.as_upper_bound() {
            self.add_upper_bound(&small, &large);
        }
    }

    /// Forgets the equalities. What nodes have required still holds.
    pub fn clear_equalities(&mut self) {
        self.equalities = Pairs::default();
        self.relearn();
    }

    /// Forgets the upper bounds. What nodes have required still holds.
    pub fn clear_upper_bounds(&mut self) {
        self.upper_bounds = Pairs::default();
        self.relearn();
    }

    fn relearn(&mut self) {
        let mut facts = Facts::default();
        self.requirements.iter().for_each(|requirement| facts.learn(&requirement.condition));
        self.equalities().iter().for_each(|(a, b)| facts.learn(&a.equals(b)));
        self.upper_bounds().iter().for_each(|(small, large)| facts.learn(&small.le(large)));
        self.facts = facts;
    }

    /// Runs `work`, and keeps the values that it describes but none of the conditions that it adds.
    pub fn without_learning<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let conditions = (self.facts.clone(), self.requirements.clone(), self.required.clone());
        let equalities = self.equalities.clone();
        let (bounds, own) = (self.upper_bounds.clone(), self.own_symbols());
        let result = work(self);
        (self.facts, self.requirements, self.required) = conditions;
        self.equalities = equalities;
        // Bounds on sizes that `work` brought in say nothing about the rest.
        for (small, large) in std::mem::replace(&mut self.upper_bounds, bounds).list {
            if small.as_symbol().is_some_and(|symbol| symbol.epoch() > 0 && !own.contains(symbol)) {
                self.upper_bounds.insert(&small, &large);
            }
        }
        result
    }

    /// Replaces symbols everywhere, subgraphs included.
    pub fn rename_symbols(&mut self, names: &HashMap<Symbol, Symbol>) {
        let replacement = |symbol: &Symbol| names.get(symbol).map(Dim::from);
        let rename = |dim: &Dim| dim.substitute(&replacement);
        self.restate(&|_, descriptor| descriptor.map_dims(&mut |dim| Some(rename(dim))));
        for requirement in &mut self.requirements {
            requirement.condition = requirement.condition.substitute(&replacement);
        }
        for pairs in [&mut self.equalities, &mut self.upper_bounds] {
            for (a, b) in std::mem::take(pairs).list {
                pairs.insert(&rename(&a), &rename(&b));
            }
        }
        for (symbol, _) in self.origins.values_mut().flatten() {
            *symbol = names.get(symbol).unwrap_or(symbol).clone();
        }
        self.relearn();
        let children = self.inspection.iter_mut().flat_map(|inspection| inspection.children.values_mut());
        children.for_each(|child| child.rename_symbols(names));
    }
}
