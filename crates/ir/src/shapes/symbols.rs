//! Making symbols, and recording where a run finds their values.

use std::collections::{HashMap, HashSet};

use sardonyx_dim::{Dim, Symbol};
use sardonyx_tensor::ValueRef;

use super::{Analysis, Inference};
use crate::limits::is_unwieldy;
use crate::{Content, Descriptor, Error, Name, Operands, mentions};

/// The part of a value that gives a symbol its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// The size of this axis.
    Axis(usize),
    /// The element at this flat position.
    Element(usize),
}

/// Keeps the symbols of one model distinct, and numbers them in the order in which they are made.
#[derive(Default)]
pub(super) struct SymbolNames {
    /// Each name in use, with the last suffix that was tried for it.
    taken: HashMap<String, usize>,
    epoch: u32,
}

impl SymbolNames {
    /// Takes `name` as it is; false if it was taken already.
    pub fn reserve(&mut self, name: &str) -> bool {
        !self.taken.contains_key(name) && self.taken.insert(name.to_owned(), 1).is_none()
    }

    /// An unused identifier like `hint`: `n`, `n_2`, `n_3`.
    pub fn unique(&mut self, hint: &str) -> String {
        let words =
            hint.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|word| !word.is_empty());
        let mut stem = words.collect::<Vec<_>>().join("_");
        if !stem.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_') {
            stem.insert(0, 'n');
        }
        let mut name = stem.clone();
        while !self.reserve(&name) {
            let suffix = self.taken.entry(stem.clone()).or_default();
            *suffix += 1;
            name = format!("{stem}_{suffix}");
        }
        name
    }

    fn make(&mut self, kind: fn(&str) -> Symbol, hint: &str) -> Symbol {
        self.epoch += 1;
        kind(&self.unique(hint)).at_epoch(self.epoch)
    }
}

impl Inference {
    /// The symbols that a run reads off a value.
    pub fn origins(&self, name: &Name) -> &[(Symbol, Origin)] {
        self.origins.get(name).map_or(&[], Vec::as_slice)
    }

    /// Whether a run needs no node for this value, because every element is a constant or a formula of
    /// other values.
    pub fn is_known(&self, name: &Name) -> bool {
        self.describe(name).is_known() && self.origins(name).is_empty()
    }

    /// The symbols that are read off this graph's values, rather than those of an enclosing graph.
    pub fn own_symbols(&self) -> HashSet<Symbol> {
        self.origins.values().flatten().map(|(symbol, _)| symbol.clone()).collect()
    }

    /// The sizes that real values give the symbols of their axes.
    pub fn sample<'a>(&self, values: impl Iterator<Item = (&'a Name, ValueRef<'a>)>) -> HashMap<Symbol, i64> {
        let mut sizes = HashMap::new();
        for (name, value) in values {
            sizes.extend(self.origins(name).iter().filter_map(|(symbol, origin)| match origin {
                Origin::Axis(axis) => {
                    Some((symbol.clone(), *value.tensor().ok()?.shape().get(*axis)? as i64))
                }
                Origin::Element(_) => None,
            }));
        }
        sizes
    }

    pub(super) fn add_origin(&mut self, name: &Name, symbol: Symbol, origin: Origin) {
        self.origins.entry(name.clone()).or_default().push((symbol, origin));
    }

    /// Keeps new symbols from being called `name`; false if one already is.
    pub fn reserve_symbol(&mut self, name: &str) -> bool {
        self.shared().symbol_names.reserve(name)
    }

    /// A new symbol, named after `hint`, for a size that is not known when the inputs arrive.
    pub fn fresh_size(&mut self, hint: &str) -> Symbol {
        self.shared().symbol_names.make(Symbol::size, hint)
    }

    /// The symbol, named after `hint`, that the first element of a value will get when a node needs it.
    pub fn symbol_for(&mut self, name: &Name, hint: &str) -> Dim {
        let promised = self.inspection_mut().promised.remove(name);
        let symbol = promised.unwrap_or_else(|| self.shared().symbol_names.make(Symbol::integer, hint));
        self.inspection_mut().promised.insert(name.clone(), symbol.clone());
        symbol.into()
    }

    /// The elements of a small integer tensor, as new symbols if they are not known otherwise.
    pub(crate) fn read_at_run_time(&mut self, name: &Name, hint: &str) -> Option<Vec<Dim>> {
        let mut tensor = self.get(name)?.as_tensor()?.clone();
        if let Some(values) = tensor.values() {
            return Some(values);
        }
        let len = tensor.trackable_len().filter(|_| !self.on_trial)?;
        let mut values = Vec::new();
        for position in 0..len {
            let promised = self.inspection.as_mut().and_then(|own| own.promised.remove(name));
            let symbol = promised.unwrap_or_else(|| self.shared().symbol_names.make(Symbol::integer, hint));
            values.push(Dim::from(&symbol));
            self.add_origin(name, symbol, Origin::Element(position));
        }
        tensor.content = Content::Dims(values.as_slice().into());
        self.set(name.clone(), tensor.into());
        Some(values)
    }

    /// Gives a symbol to each [unwieldy](is_unwieldy) size that a node brings in, so that formulas start afresh after
    /// it. The node takes the late path, and a run reads the size off its output.
    pub(super) fn measure_unwieldy_sizes(&mut self, operands: Operands<'_>, analysis: &mut Analysis) {
        // The late path would take the node's subgraphs with it.
        if analysis.direct.as_ref().is_some_and(|direct| !direct.bodies.is_empty()) {
            return;
        }
        let is_given =
            |size: &Dim| operands.descriptors.iter().any(|x| x.shape().is_some_and(|x| x.contains(size)));
        let is_measured = |size: &Dim| is_unwieldy(size) && !is_given(size);
        for output in &mut analysis.outputs {
            let Descriptor::Tensor(tensor) = output else { continue };
            let Some(shape) = tensor.shape.as_mut().filter(|shape| shape.iter().any(is_measured)) else {
                continue;
            };
            let mut measured = |size: &Dim| {
                let symbol = self.fresh_size(&format!("{}_n", operands.node.op_type));
                analysis.fresh.push((symbol.clone(), Some(size.clone())));
                Dim::from(symbol)
            };
            *shape = shape
                .iter()
                .map(|size| if is_measured(size) { measured(size) } else { size.clone() })
                .collect();
            analysis.direct = None;
            analysis
                .deferral
                .get_or_insert_with(|| Error::deferred("a size too large or intricate to follow"));
        }
    }

    /// Sets the descriptors of `values`, and has each of the `fresh` symbols read off the first axis that
    /// it is. One that is no axis cannot be read, so whatever mentions it becomes unknown.
    pub(super) fn set_with_origins(
        &mut self,
        values: Vec<(Name, Descriptor)>,
        fresh: &[(Symbol, Option<Dim>)],
    ) {
        if fresh.is_empty() {
            return values
                .into_iter()
                .for_each(|(name, descriptor)| self.set(name, self.simplified(&descriptor)));
        }
        let mut unread: HashMap<_, _> = fresh.iter().map(|(symbol, bound)| (symbol, bound)).collect();
        for (name, descriptor) in values.into_iter().filter(|(name, _)| !name.is_empty()) {
            for (axis, dim) in descriptor.shape().unwrap_or_default().iter().enumerate() {
                let Some((symbol, bound)) = dim.as_symbol().and_then(|symbol| unread.remove_entry(symbol))
                else {
                    continue;
                };
                self.add_origin(&name, symbol.clone(), Origin::Axis(axis));
                if let Some(bound) = bound {
                    self.add_upper_bound(dim, bound);
                }
            }
            let is_unread = |symbol: &Symbol| unread.contains_key(symbol);
            let readable = descriptor.map_dims(&mut |dim| (!mentions(dim, is_unread)).then(|| dim.clone()));
            self.set(name, self.simplified(&readable));
        }
    }
}
