//! Compiling a plan's formulas into one tape, cut into segments where symbols are bound.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use sardonyx_dim::{Cond, Dim, Register, Symbol, TapeBuilder};
use sardonyx_ir::{Inference, Name, Origin, mentions};

use crate::plan::{Binding, Schedule, Segment, ShapeId, SlotId};

pub(crate) struct ScheduleBuilder<'g> {
    context: &'g Inference,
    tape: TapeBuilder,
    closed: Vec<Segment>,
    open: Segment,
    /// The graph's own symbols that are not bound yet, each with the requirements that wait for it.
    unbound: HashMap<Symbol, Vec<usize>>,
    /// How many symbols each requirement still waits for.
    waiting: Vec<usize>,
    /// The symbols that have a register.
    met: HashSet<Symbol>,
    outer: Vec<(Symbol, Register)>,
    shape_ids: HashMap<Vec<Dim>, ShapeId>,
    shapes: Vec<(Range<usize>, Name)>,
    axes: Vec<Register>,
    params: Vec<Register>,
}

impl<'g> ScheduleBuilder<'g> {
    pub fn new(context: &'g Inference) -> Self {
        let own = context.own_symbols();
        let mut unbound: HashMap<_, Vec<usize>> =
            own.iter().map(|symbol| (symbol.clone(), Vec::new())).collect();
        let mut waiting = vec![0; context.requirements().len()];
        for (index, requirement) in context.requirements().iter().enumerate() {
            requirement.condition.for_each_symbol(&mut |symbol| {
                if let Some(waiters) = unbound.get_mut(symbol) {
                    waiters.push(index);
                    waiting[index] += 1;
                }
            });
        }
        let (tape, closed, open, outer, shape_ids, shapes, axes, params) = Default::default();
        let mut builder = Self {
            context,
            tape,
            closed,
            open,
            unbound,
            waiting,
            met: own,
            outer,
            shape_ids,
            shapes,
            axes,
            params,
        };
        for index in 0..builder.waiting.len() {
            builder.guard_if_ready(index);
        }
        builder
    }

    /// Whether `dim` can be evaluated at this point of the plan.
    pub fn is_ready(&self, dim: &Dim) -> bool {
        dim.is_valid() && !mentions(dim, |symbol| self.unbound.contains_key(symbol))
    }

    fn meet(&mut self, symbol: &Symbol) {
        if self.met.insert(symbol.clone()) {
            self.outer.push((symbol.clone(), self.tape.symbol(symbol)));
        }
    }

    pub fn dim(&mut self, dim: &Dim) -> Register {
        dim.for_each_symbol(&mut |symbol| self.meet(symbol));
        self.tape.dim(dim)
    }

    pub fn cond(&mut self, condition: &Cond) -> Register {
        condition.for_each_symbol(&mut |symbol| self.meet(symbol));
        self.tape.cond(condition)
    }

    pub fn shape(&mut self, dims: &[Dim], value: &Name) -> ShapeId {
        if let Some(&id) = self.shape_ids.get(dims) {
            return id;
        }
        let start = self.axes.len();
        for dim in dims {
            let register = self.dim(dim);
            self.axes.push(register);
        }
        self.shapes.push((start..self.axes.len(), value.clone()));
        self.shape_ids.insert(dims.to_vec(), self.shapes.len() - 1);
        self.shapes.len() - 1
    }

    pub fn params(&mut self, dims: &[Dim]) -> Range<usize> {
        let start = self.params.len();
        for dim in dims {
            let register = self.dim(dim);
            self.params.push(register);
        }
        start..self.params.len()
    }

    /// Has `symbols` read off a value after the first `step_count` steps. `shape` is the value's own.
    pub fn bind(
        &mut self,
        symbols: &[(Symbol, Origin)],
        value: &Name,
        slot: SlotId,
        shape: Option<ShapeId>,
        step_count: usize,
    ) {
        if step_count > self.open.steps.start || shape.is_some_and(|shape| shape >= self.open.shapes.start) {
            self.close_segment(step_count);
        }
        for (symbol, origin) in symbols {
            let register = self.tape.symbol(symbol);
            self.open.bindings.push(Binding {
                symbol: symbol.clone(),
                register,
                value: value.clone(),
                slot,
                origin: *origin,
            });
            for index in self.unbound.remove(symbol).unwrap_or_default() {
                self.waiting[index] -= 1;
                self.guard_if_ready(index);
            }
        }
    }

    fn guard_if_ready(&mut self, index: usize) {
        if self.waiting[index] == 0 {
            let requirement = &self.context.requirements()[index];
            let register = self.cond(&requirement.condition);
            self.open.guards.push((register, requirement.clone()));
        }
    }

    fn close_segment(&mut self, step_count: usize) {
        let ends = [self.tape.position(), self.shapes.len(), self.params.len(), step_count];
        let [tape, shapes, params, steps] = ends.map(|end| end..end);
        let mut done =
            std::mem::replace(&mut self.open, Segment { tape, shapes, params, steps, ..Segment::default() });
        [done.tape.end, done.shapes.end, done.params.end, done.steps.end] = ends;
        self.closed.push(done);
    }

    pub fn finish(mut self, step_count: usize, assumptions: Vec<Register>) -> Schedule {
        self.close_segment(step_count);
        let Self { tape, closed: segments, outer, shapes, axes, params, .. } = self;
        Schedule { tape: tape.finish(), segments, outer, assumptions, shapes, axes, params }
    }
}
