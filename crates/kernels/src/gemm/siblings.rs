//! Several products of one left-hand side in one parallel region, as the Q, K and V of attention are.

use std::ops::Range;

use sardonyx_cpu::Executor;
use smallvec::SmallVec;

use super::division::Work;
use super::driver::{Block, RightOperand};
use crate::blocking::blocks;
use crate::cpu::Cpu;
use crate::epilogue::{CheckedEpilogue, Epilogue};
use crate::scratch::Scratch;
use crate::view::{Grid, Matrix, RowsMut};

/// About so many columns of a gate are held at a time.
const GATE_COLUMNS: usize = 256;

/// One of several products of one left-hand side.
#[derive(Debug)]
pub struct Sibling<'a, W> {
    /// The packed right-hand side.
    pub weights: &'a W,
    /// Where the result goes.
    pub output: RowsMut<'a>,
    /// What is done to the sums.
    pub epilogue: Epilogue<'a>,
    /// Another product with as many columns, whose result is the epilogue's gate and is stored nowhere.
    pub gate: Option<(&'a W, Epilogue<'a>)>,
}

impl<'a, W> Sibling<'a, W> {
    /// A product that has no gate of that kind.
    pub fn new(weights: &'a W, output: RowsMut<'a>, epilogue: Epilogue<'a>) -> Self {
        Self { weights, output, epilogue, gate: None }
    }
}

/// A right-hand side that was packed beforehand.
pub(crate) trait PackedWeights: Sync {
    /// The processor that it was packed for, its depth and its columns.
    fn extent(&self) -> (Cpu, usize, usize);
}

struct Checked<'a, W> {
    weights: &'a W,
    columns: usize,
    output: Grid,
    epilogue: CheckedEpilogue,
    gate: Option<(&'a W, CheckedEpilogue)>,
}

/// Checked siblings, whose columns are numbered one after the other, each from a whole panel on.
pub(crate) struct Family<'a, W> {
    cpu: Cpu,
    members: SmallVec<[Checked<'a, W>; 3]>,
}

/// Computes some rows and columns of a product. The output and the epilogue have their origin at the first of those
/// rows, and at column zero.
pub(crate) type Compute<'a, W> = &'a (dyn Fn(&W, Range<usize>, Range<usize>, Grid, CheckedEpilogue) + Sync);

/// Calls a function with some weights as a right-hand side.
pub(crate) type WithPanels<'a, W> = &'a (dyn Fn(&W, &dyn Fn(&dyn RightOperand)) + Sync);

impl<'a, W: PackedWeights> Family<'a, W> {
    /// Checks the siblings for a left-hand side of `rows` by `depth`.
    #[track_caller]
    pub fn checked(
        cpu: Cpu,
        [rows, depth]: [usize; 2],
        siblings: impl IntoIterator<Item = Sibling<'a, W>>,
    ) -> Self {
        let check = |Sibling { weights, output, epilogue, gate }: Sibling<'a, W>| {
            let extent @ (_, _, columns) = weights.extent();
            assert!(extent == (cpu, depth, columns), "the weights were packed for another kernel or depth");
            assert!(gate.is_none_or(|(gate, _)| gate.extent() == extent), "the gate has another size");
            let gate = gate.map(|(weights, epilogue)| (weights, epilogue.checked(rows, columns)));
            Checked {
                weights,
                columns,
                output: output.checked(rows, columns),
                epilogue: epilogue.checked(rows, columns),
                gate,
            }
        };
        Self { cpu, members: siblings.into_iter().map(check).collect() }
    }

    /// The weights, the output and the epilogue, if there is just one product.
    pub fn only(&self) -> Option<(&'a W, Grid, &CheckedEpilogue)> {
        let [Checked { weights, output, epilogue, gate: None, .. }] = &self.members[..] else { return None };
        Some((weights, *output, epilogue))
    }

    /// Has `compute` write some `rows` of all products, in parallel. `depth` and `prepacked` are those of [`Work`].
    pub fn divide(
        &self,
        executor: &Executor,
        label: &'static str,
        rows: Range<usize>,
        (depth, prepacked): (usize, bool),
        compute: Compute<W>,
    ) {
        let padded = |member: &Checked<W>| member.columns.next_multiple_of(self.cpu.panel_width());
        let passes = 1 + usize::from(self.members.iter().any(|member| member.gate.is_some()));
        let work = Work {
            batches: 1,
            rows: rows.len(),
            columns: self.members.iter().map(padded).sum(),
            depth: passes * depth,
            prepacked,
        };
        work.divide(executor, label, self.cpu, &|_, own, all| {
            let (own, mut first) = (rows.start + own.start..rows.start + own.end, 0);
            for member in &self.members {
                let columns =
                    all.start.saturating_sub(first)..all.end.saturating_sub(first).min(member.columns);
                if !columns.is_empty() {
                    member.compute(self.cpu, own.clone(), columns, compute);
                }
                first += padded(member);
            }
        });
    }

    /// Computes the products tile by tile, from each one's weights as `with_panels` presents them.
    ///
    /// # Safety
    /// `a` must have been checked, and have the rows and the depth that the siblings were checked for.
    pub unsafe fn multiply(
        &self,
        executor: &Executor,
        a: &Matrix,
        prepacked: bool,
        with_panels: WithPanels<W>,
    ) {
        self.divide(
            executor,
            "gemm",
            0..a.rows,
            (a.columns, prepacked),
            &|weights, rows, columns, output, epilogue| {
                with_panels(weights, &|right| {
                    let block = Block {
                        cpu: self.cpu,
                        right,
                        columns: columns.clone(),
                        output,
                        epilogue: Some(epilogue),
                    };
                    // SAFETY: the operands were checked, and blocks are disjoint.
                    unsafe { block.multiply(a, rows.clone()) }
                })
            },
        );
    }
}

impl<W> Checked<'_, W> {
    fn compute(&self, cpu: Cpu, rows: Range<usize>, columns: Range<usize>, compute: Compute<W>) {
        let (output, epilogue) = (self.output.from(rows.start, 0), self.epilogue.from(rows.start, 0));
        let Some((weights, own)) = self.gate else {
            return compute(self.weights, rows, columns, output, epilogue);
        };
        let most = GATE_COLUMNS.next_multiple_of(cpu.tile_width());
        // The padding keeps the rows from falling in the same cache sets.
        let pitch = most.min(columns.len()) + 16;
        let memory = Scratch::<f32>::new(rows.len() * pitch);
        for columns in blocks(columns, most) {
            let gate = Grid::new(memory.ptr().wrapping_sub(columns.start), pitch);
            compute(weights, rows.clone(), columns.clone(), gate, own.from(rows.start, 0));
            compute(self.weights, rows.clone(), columns, output, epilogue.gated_by(gate));
        }
    }
}
