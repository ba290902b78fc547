//! Results that need not be worked out twice.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::hash::Hash;

use foldhash::HashMap;

use crate::atom::Atom;
use crate::budget::{QUESTION_STEPS, steps_left};
use crate::interval::Span;
use crate::polynomial::Polynomial;
use crate::{Cond, Dim};

/// The results so far for one set of facts, or for one replacement of symbols, by the epoch of the question.
#[derive(Default)]
pub(crate) struct Memo(RefCell<BTreeMap<u32, Tables>>);

#[derive(Default)]
pub(crate) struct Tables {
    pub dims: HashMap<Dim, Dim>,
    pub conds: HashMap<Cond, Cond>,
    pub atoms: HashMap<Atom, Dim>,
    pub atom_spans: HashMap<Atom, Span>,
    pub spans: HashMap<Polynomial, Span>,
}

impl Memo {
    /// The entry for `key` in a table, computed if there is none.
    pub fn get_or<K: Clone + Eq + Hash, V: Clone>(
        &self,
        table: fn(&mut Tables) -> &mut HashMap<K, V>,
        (key, epoch): (&K, u32),
        compute: impl FnOnce() -> V,
    ) -> V {
        if let Some(value) = self.0.borrow_mut().get_mut(&epoch).and_then(|tables| table(tables).get(key)) {
            return value.clone();
        }
        let had_steps = steps_left() > QUESTION_STEPS / 2;
        let value = compute();
        // A result that was cut short is kept only if another try would fare little better.
        if had_steps || steps_left() > 0 {
            table(self.0.borrow_mut().entry(epoch).or_default()).insert(key.clone(), value.clone());
        }
        value
    }

    /// Forgets what a new fact of this epoch could improve on.
    pub fn forget_from(&self, epoch: u32) {
        self.0.borrow_mut().split_off(&epoch);
    }
}
