//! What a context holds, and reading and editing that.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use sardonyx_dim::Dim;
use sardonyx_ir::model::{Function, Node, canonical_domain, domain_name};
use sardonyx_ir::{Context, Descriptor, Error, Event, Inspection, Name, Result, Scope, SequenceDescriptor};
use sardonyx_ir::{Inference, ShapeFunction, is_internal};

/// What is known about the values of a graph: their types and symbolic shapes, and how sizes are related.
///
/// Its rules are those that a [`Session`](crate::Session) plans with. It takes input axes of one name to have
/// one size, and assumes nothing else. The empty domain and `ai.onnx` are the same throughout.
#[derive(Clone)]
pub struct ShapesContext {
    pub(super) engine: Inference,
    pub(super) children: BTreeMap<(usize, Name), ShapesContext>,
    /// The index of the next node that is inferred on its own.
    pub(super) next_index: usize,
    /// The inputs of the graph that was inferred.
    pub(super) inputs: Vec<Name>,
    /// Made when it is asked for, and taken away by whatever may change the equalities.
    pub(super) sorted_constraints: OnceLock<Vec<(Dim, Dim)>>,
}

fn key(domain: &str, name: &str) -> (Name, Name) {
    (canonical_domain(domain).into(), name.into())
}

impl Default for ShapesContext {
    fn default() -> Self {
        Self::new()
    }
}

impl ShapesContext {
    /// An empty context with the built-in operators.
    pub fn new() -> Self {
        Self::with_operators(crate::built_in())
    }

    /// An empty context with the operators of `context`.
    pub fn with_operators(context: &Context) -> Self {
        Self::around(Inference::inspecting(&Scope::new(context, context.executor_or_serial())))
    }

    fn around(engine: Inference) -> Self {
        let mut context = Self {
            engine,
            children: BTreeMap::new(),
            next_index: 0,
            inputs: Vec::new(),
            sorted_constraints: OnceLock::new(),
        };
        context.adopt_children();
        context
    }

    pub(super) fn adopt_children(&mut self) {
        let children = std::mem::take(&mut self.engine.inspection_mut().children);
        self.children.extend(children.into_iter().map(|(place, child)| (place, Self::around(child))));
    }

    fn inspection(&self) -> &Inspection {
        self.engine.inspection().expect("the engine was made to inspect")
    }

    /// Forgets the values, constraints, limits and children. Opsets, functions and events stay.
    pub fn clear(&mut self) {
        self.engine.reset();
        (self.children, self.next_index, self.inputs, self.sorted_constraints) = Default::default();
    }

    /// Describes a value.
    pub fn set(&mut self, name: impl Into<Name>, descriptor: impl Into<Descriptor>) {
        let descriptor = descriptor.into();
        descriptor.map_dims(&mut |dim| {
            dim.for_each_symbol(&mut |symbol| _ = self.engine.reserve_symbol(symbol.name()));
            Some(dim.clone())
        });
        // The log shows each time that a caller sets a name, even to what it was.
        self.engine.set_and_log(name.into(), descriptor);
    }

    /// Whether a value is described, if only as unknown.
    pub fn has(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    /// The descriptor of a value.
    pub fn get(&self, name: &str) -> Option<&Descriptor> {
        self.engine.get(&name.into())
    }

    /// Forgets a value, and gives its descriptor.
    pub fn remove(&mut self, name: &str) -> Option<Descriptor> {
        self.engine.remove(&name.into())
    }

    /// The number of values.
    pub fn len(&self) -> usize {
        self.engine.values().keys().filter(|name| !is_internal(name)).count()
    }

    /// Whether no value is described.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The values, sorted by name.
    pub fn iter(&self) -> impl Iterator<Item = (&Name, &Descriptor)> {
        let mut all: Vec<_> = self.engine.values().iter().filter(|(name, _)| !is_internal(name)).collect();
        all.sort_by_key(|&(name, _)| name);
        all.into_iter()
    }

    /// Describes a sequence.
    pub fn set_sequence(&mut self, name: impl Into<Name>, sequence: SequenceDescriptor) {
        self.set(name, sequence);
    }

    /// Whether a value is described as a sequence.
    pub fn has_sequence(&self, name: &str) -> bool {
        self.sequence(name).is_some()
    }

    /// The descriptor of a value, if it is a sequence.
    pub fn sequence(&self, name: &str) -> Option<&SequenceDescriptor> {
        self.get(name)?.as_sequence()
    }

    /// The values that are sequences, sorted by name.
    pub fn sequences(&self) -> impl Iterator<Item = (&Name, &SequenceDescriptor)> {
        self.iter().filter_map(|(name, descriptor)| Some((name, descriptor.as_sequence()?)))
    }

    /// Forgets the values that are sequences.
    pub fn clear_sequences(&mut self) {
        let names = Vec::from_iter(self.sequences().map(|(name, _)| name.clone()));
        names.iter().for_each(|name| drop(self.engine.remove(name)));
    }

    /// The size that TopK gives its outputs when the value `k` is its second input. That is a number or a formula if the
    /// value is known, and otherwise a symbol that stays the same for that name: `TopK_k`, `TopK_k_2` and so on.
    pub fn topk_dim(&mut self, k: &str) -> Dim {
        if let Some([known]) = self.get(k).and_then(|own| own.as_tensor()?.values()).as_deref() {
            return known.clone();
        }
        self.engine.symbol_for(&k.into(), "TopK_k")
    }

    /// Why nodes were left without shapes, such as an unknown operator.
    pub fn skipped(&self) -> &[Error] {
        &self.inspection().skipped
    }

    /// Records the version of a domain. Nodes of a domain without one are read in the latest.
    pub fn set_opset(&mut self, domain: &str, version: u32) {
        self.engine.opsets_mut().insert(canonical_domain(domain).to_owned(), version);
    }

    /// The version of a domain; `None` if it is unknown.
    pub fn opset(&self, domain: &str) -> Option<u32> {
        self.engine.scope().opset(domain)
    }

    /// The recorded domains and their versions.
    pub fn opsets(&self) -> impl ExactSizeIterator<Item = (&str, u32)> {
        self.engine.opsets().iter().map(|(domain, &version)| (domain_name(domain), version))
    }

    /// Forgets the opsets.
    pub fn clear_opsets(&mut self) {
        self.engine.opsets_mut().clear();
    }

    /// Adds a model-local function, in place of any of the same domain, name and overload.
    pub fn set_function(&mut self, function: Function) {
        let (domain, name) = key(&function.domain, &function.name);
        self.engine.functions_mut().insert((domain, name, function.overload.clone()), Arc::new(function));
    }

    /// A model-local function; the first overload, if it has several.
    pub fn function(&self, domain: &str, name: &str) -> Option<&Function> {
        self.functions().find(|own| key(&own.domain, &own.name) == key(domain, name))
    }

    /// The model-local functions.
    pub fn functions(&self) -> impl ExactSizeIterator<Item = &Function> {
        self.engine.functions().values().map(|function| &**function)
    }

    /// Forgets the model-local functions.
    pub fn clear_functions(&mut self) {
        self.engine.functions_mut().clear();
    }

    /// Has `function` describe the outputs of an operator from its inputs, in place of any built-in rule.
    pub fn set_shape_function(
        &mut self,
        domain: &str,
        op_type: &str,
        function: impl Fn(&Node, &[Descriptor]) -> Result<Vec<Descriptor>> + Send + Sync + 'static,
    ) {
        self.engine.inspection_mut().shape_functions.insert(key(domain, op_type), Arc::new(function));
    }

    /// The custom shape function of an operator.
    pub fn shape_function(&self, domain: &str, op_type: &str) -> Option<&ShapeFunction> {
        self.inspection().shape_functions.get(&key(domain, op_type))
    }

    /// The domain and operator of each custom shape function.
    pub fn shape_functions(&self) -> impl ExactSizeIterator<Item = (&str, &str)> {
        self.inspection().shape_functions.keys().map(|(domain, name)| (domain_name(domain), name.as_str()))
    }

    /// Removes a custom shape function, and says whether there was one.
    pub fn remove_shape_function(&mut self, domain: &str, op_type: &str) -> bool {
        self.engine.inspection_mut().shape_functions.remove(&key(domain, op_type)).is_some()
    }

    /// Removes every custom shape function.
    pub fn clear_shape_functions(&mut self) {
        self.engine.inspection_mut().shape_functions.clear();
    }

    /// Takes `a == b` to hold in what is inferred next, and says whether it is new. `a == a` is dropped.
    pub fn add_constraint(&mut self, a: &Dim, b: &Dim) -> bool {
        self.sorted_constraints.take();
        self.engine.add_equality(a, b)
    }

    /// Whether `a == b` is recorded, either way round.
    pub fn has_constraint(&self, a: &Dim, b: &Dim) -> bool {
        self.engine.has_equality(a, b)
    }

    /// The pairs of equal sizes. Each pair, and the list, is sorted by text.
    pub fn constraints(&self) -> &[(Dim, Dim)] {
        self.sorted_constraints.get_or_init(|| {
            let in_order = |(a, b): (Dim, Dim)| if a.to_string() <= b.to_string() { (a, b) } else { (b, a) };
            let mut pairs = Vec::from_iter(self.engine.equalities().iter().cloned().map(in_order));
            pairs.sort_by_cached_key(|(a, b)| (a.to_string(), b.to_string()));
            pairs
        })
    }

    /// Forgets the equality constraints. Those that are also [limits](Self::limits) still hold.
    pub fn clear_constraints(&mut self) {
        self.sorted_constraints.take();
        self.engine.clear_equalities();
    }

    /// Takes `lhs <= rhs` to hold in what is inferred next, and says whether it is new. It is dropped if the
    /// two are the same, or if either is not [valid](Dim::is_valid).
    pub fn add_upper_bound(&mut self, lhs: &Dim, rhs: &Dim) -> bool {
        self.engine.add_upper_bound(lhs, rhs)
    }

    /// Whether `lhs <= rhs` is recorded. `x <= x` always holds.
    pub fn has_upper_bound(&self, lhs: &Dim, rhs: &Dim) -> bool {
        self.engine.has_upper_bound(lhs, rhs)
    }

    /// Each `(lhs, rhs)` with `lhs <= rhs`, in the order in which they were recorded.
    pub fn upper_bounds(&self) -> &[(Dim, Dim)] {
        self.engine.upper_bounds()
    }

    /// Forgets the upper bounds. Those that are also [limits](Self::limits) still hold.
    pub fn clear_upper_bounds(&mut self) {
        self.engine.clear_upper_bounds();
    }

    /// The context of the subgraph in an attribute of the node at `node_index`. A subgraph that fails
    /// whenever it runs has none.
    pub fn child(&self, node_index: usize, attribute: &str) -> Option<&Self> {
        self.children.get(&(node_index, attribute.into()))
    }

    /// The context of each subgraph, with its node index and attribute.
    pub fn children(&self) -> impl ExactSizeIterator<Item = (usize, &str, &Self)> {
        self.children.iter().map(|((index, attribute), child)| (*index, attribute.as_str(), child))
    }

    /// Keeps `child` as the context of the subgraph in an attribute of the node at `node_index`, in place of any other.
    pub fn set_child(&mut self, node_index: usize, attribute: &str, child: Self) {
        self.children.insert((node_index, attribute.into()), child);
    }

    /// Forgets the contexts of subgraphs.
    pub fn clear_children(&mut self) {
        self.children.clear();
    }

    /// Turns the event log on or off. It starts off.
    pub fn record_events(&mut self, enabled: bool) {
        self.engine.inspection_mut().log.enabled = enabled;
    }

    /// Whether the event log is on.
    pub fn is_recording_events(&self) -> bool {
        self.inspection().log.enabled
    }

    /// Whether there is a callback for events.
    pub fn is_streaming_events(&self) -> bool {
        self.inspection().log.callback.is_some()
    }

    /// The node index that events carry now. It is `None` between calls that infer, unless it has been set.
    pub fn current_node(&self) -> Option<i64> {
        self.inspection().node_index
    }

    /// Sets the node index of the events that follow, until a node is inferred.
    pub fn set_current_node(&mut self, node_index: Option<i64>) {
        self.engine.locate(node_index);
    }

    /// For the context of a subgraph, the index of the node that holds it and the name of the attribute.
    pub fn current_subgraph(&self) -> Option<(i64, &str)> {
        self.inspection().enclosing.as_ref().map(|(index, attribute)| (*index, attribute.as_str()))
    }

    /// Sets the enclosing node and attribute of the events that follow.
    pub fn set_current_subgraph(&mut self, enclosing: Option<(i64, &str)>) {
        self.engine.inspection_mut().enclosing =
            enclosing.map(|(index, attribute)| (index, attribute.into()));
    }

    /// The events logged so far, those of subgraphs included.
    pub fn events(&self) -> Vec<Event> {
        self.inspection().log.kept().clone()
    }

    /// Empties the event log.
    pub fn clear_events(&mut self) {
        self.inspection().log.kept().clear();
    }

    /// Calls `callback` with each event as it happens, whether or not the log is on.
    pub fn stream_events(&mut self, callback: impl Fn(&Event) + Send + Sync + 'static) {
        self.engine.inspection_mut().log.callback = Some(Arc::new(callback));
    }

    /// Removes the callback.
    pub fn stop_streaming_events(&mut self) {
        self.engine.inspection_mut().log.callback = None;
    }
}

impl std::fmt::Debug for ShapesContext {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_map().entries(self.iter().map(|(name, descriptor)| (name, descriptor.to_string()))).finish()
    }
}
