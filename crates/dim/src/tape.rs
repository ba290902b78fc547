//! Many expressions compiled into one list of steps, evaluated in a single pass.

use std::collections::HashMap;
use std::ops::Range;

use crate::evaluate::{Machine, Operation, Wide};
use crate::{Cond, Dim, Symbol};

/// The place of a value in [`Registers`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Register(u32);

/// The values of one evaluation of a [`Tape`].
#[derive(Clone, Debug, Default)]
pub struct Registers(Vec<Wide>);

impl Registers {
    /// Gives a symbol's register its value.
    #[inline]
    pub fn set(&mut self, register: Register, value: i64) {
        self.0[register.0 as usize] = Wide(value.into());
    }

    /// The value in a register. `None` if it overflowed or has not been set or computed.
    #[inline]
    pub fn get(&self, register: Register) -> Option<i64> {
        self.wide(register).narrow()
    }

    #[inline]
    fn wide(&self, register: Register) -> Wide {
        self.0[register.0 as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Step {
    Apply(Operation, Register, Register),
    Select(Register, Register, Register),
}

/// Steps that compute registers from the registers of symbols.
#[derive(Clone, Debug, Default)]
pub struct Tape {
    steps: Vec<(Register, Step)>,
    initial: Registers,
}

impl Tape {
    /// Fresh registers, with the constants in place.
    pub fn registers(&self) -> Registers {
        self.initial.clone()
    }

    /// The number of steps, which is the position of the end.
    pub fn len(&self) -> usize {
        self.steps.len()
    }

    /// Whether there are no steps.
    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    /// Runs the steps at `positions`. Steps share results, so all earlier ones must have run.
    ///
    /// # Panics
    ///
    /// If the positions are out of range, or the registers are those of a smaller tape.
    pub fn evaluate(&self, positions: Range<usize>, registers: &mut Registers) {
        for &(target, step) in &self.steps[positions] {
            registers.0[target.0 as usize] = match step {
                Step::Apply(operation, a, b) => operation.apply(registers.wide(a), registers.wide(b)),
                Step::Select(cond, a, b) => registers.wide(cond).select(registers.wide(a), registers.wide(b)),
            };
        }
    }
}

/// Compiles expressions into a [`Tape`], each common part once.
#[derive(Debug, Default)]
pub struct TapeBuilder {
    tape: Tape,
    contents: HashMap<Content, Register>,
    dims: HashMap<Dim, Register>,
}

#[derive(Debug, PartialEq, Eq, Hash)]
enum Content {
    Number(Wide),
    Symbol(Symbol),
    Step(Step),
}

impl TapeBuilder {
    /// The register of a symbol, which the caller sets before running the steps that use it.
    pub fn symbol(&mut self, symbol: &Symbol) -> Register {
        self.register(Content::Symbol(symbol.clone()))
    }

    /// The register that holds `dim` once the steps up to the new [`position`](Self::position) have run.
    pub fn dim(&mut self, dim: &Dim) -> Register {
        if let Some(&register) = self.dims.get(dim) {
            return register;
        }
        let register = self.emit_dim(dim);
        self.dims.insert(dim.clone(), register);
        register
    }

    /// As [`dim`](Self::dim), for a register that holds 1 if `cond` is true and 0 if not.
    pub fn cond(&mut self, cond: &Cond) -> Register {
        self.emit_cond(cond)
    }

    /// The number of steps so far.
    pub fn position(&self) -> usize {
        self.tape.len()
    }

    /// The finished tape.
    pub fn finish(self) -> Tape {
        self.tape
    }

    fn register(&mut self, content: Content) -> Register {
        *self.contents.entry(content).or_insert_with_key(|content| {
            let values = &mut self.tape.initial.0;
            let register =
                Register(u32::try_from(values.len()).expect("2^32 registers do not fit in memory"));
            values.push(if let Content::Number(value) = content { *value } else { Wide::UNKNOWN });
            if let Content::Step(step) = content {
                self.tape.steps.push((register, *step));
            }
            register
        })
    }
}

impl Machine for TapeBuilder {
    type Value = Register;

    fn number(&mut self, value: Wide) -> Register {
        self.register(Content::Number(value))
    }

    fn load(&mut self, symbol: &Symbol) -> Register {
        self.symbol(symbol)
    }

    fn apply(&mut self, operation: Operation, a: Register, b: Register) -> Register {
        self.register(Content::Step(Step::Apply(operation, a, b)))
    }

    fn select(&mut self, cond: Register, then: Register, otherwise: Register) -> Register {
        self.register(Content::Step(Step::Select(cond, then, otherwise)))
    }
}
