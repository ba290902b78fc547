//! Functions of two elements, with broadcasting.

use std::ops::Range;

use crate::cpu::Cpu;
use crate::simd::{MAX_LANES, each_vector, vectorized};
use crate::view::Grid;

/// A function of two `f32`. All give NaN if the result depends on a NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    Div,
    Min,
    Max,
    /// `a` if it is not negative, else `a·b`.
    PRelu,
}

/// One side of a [`Binary`] function, and how it spreads over the output.
#[derive(Clone, Copy, Debug)]
pub enum Operand<'a> {
    /// A value for each element of the output.
    Slice(&'a [f32]),
    /// One value for all.
    Scalar(f32),
    /// A row that repeats: its length divides the output's.
    Row(&'a [f32]),
    /// A value for each of the output's equal rows: its length divides the output's.
    Column(&'a [f32]),
    /// What the output holds beforehand.
    Output,
}

/// An operand as rows. If `splat`, each row is one value.
#[derive(Clone, Copy)]
pub(crate) struct Side {
    pub grid: Grid,
    pub splat: bool,
}

impl Side {
    pub fn rows(grid: Grid) -> Self {
        Self { grid, splat: false }
    }

    fn from(self, row: usize, column: usize) -> Self {
        Self { grid: self.grid.from(row, if self.splat { 0 } else { column }), ..self }
    }
}

vectorized! {
    /// Applies a function to a block.
    ///
    /// # Safety
    /// Each grid must hold `rows` by `columns` elements, or one for each row if it is a splat. Each input must be `to`
    /// itself or disjoint from it, and no other thread may touch the block of `to`.
    pub(crate) unsafe fn zip_rows<V>(function: Binary, a: &Side, b: &Side, to: Grid, rows: usize, columns: usize) {
        let (a, b) = (*a, *b);
        macro_rules! zip {
            (|$x:ident, $y:ident| $result:expr) => {
                for row in 0..rows {
                    let (left, right, to) = (a.grid.at(row, 0), b.grid.at(row, 0), to.at(row, 0));
                    // SAFETY: the caller vouches for the rows.
                    each_vector!(V, columns, |at, count| unsafe {
                        let $x = if a.splat { V::splat(*left) } else { V::load_some(left.add(at), count) };
                        let $y = if b.splat { V::splat(*right) } else { V::load_some(right.add(at), count) };
                        $result.store_some(to.add(at), count)
                    });
                }
            };
        }
        match function {
            Binary::Add => zip!(|x, y| x + y),
            Binary::Sub => zip!(|x, y| x - y),
            Binary::Mul => zip!(|x, y| x * y),
            Binary::Div => zip!(|x, y| x / y),
            Binary::Min => zip!(|x, y| x.minimum(y)),
            Binary::Max => zip!(|x, y| x.maximum(y)),
            Binary::PRelu => zip!(|x, y| x.less(V::zero()).select(x * y, x)),
        }
    }
}

/// The longest row that is worth repeating to a whole number of vectors.
const SHORT_ROW: usize = 32;

/// A checked call of a [`Binary`] function on a non-empty output.
pub(crate) struct Broadcast {
    function: Binary,
    sides: [Side; 2],
    output: Grid,
}

impl Broadcast {
    /// Checks the operands against the output and passes the call to `body`, unless it is empty.
    pub fn with(function: Binary, operands: [Operand; 2], output: &mut [f32], body: impl FnOnce(&Self)) {
        let len = output.len();
        if len == 0 {
            return;
        }
        let operands = operands.map(|operand| match operand {
            Operand::Row(&[value]) | Operand::Column(&[value]) => Operand::Scalar(value),
            Operand::Row(values) | Operand::Column(values) if values.len() == len => Operand::Slice(values),
            other => other,
        });
        let widths = operands.map(|operand| match operand {
            Operand::Slice(values) => {
                assert_eq!(values.len(), len, "an operand differs in length from the output");
                None
            }
            Operand::Row(values) | Operand::Column(values) => {
                assert!(len.is_multiple_of(values.len()), "an operand's length does not divide the output's");
                Some(if matches!(operand, Operand::Row(_)) { values.len() } else { len / values.len() })
            }
            Operand::Scalar(_) | Operand::Output => None,
        });
        let mut width = widths[0].or(widths[1]).unwrap_or(len);
        assert!(widths[1].is_none_or(|other| other == width), "the operands disagree about the rows");

        let mut repeated;
        let mut operands: [Operand; 2] = operands;
        if let ([Operand::Row(row), _], [_, None]) | ([_, Operand::Row(row)], [None, _]) =
            (&mut operands, widths)
            && width <= SHORT_ROW
            && len >= 4 * MAX_LANES * width
        {
            repeated = [0.0; SHORT_ROW * MAX_LANES];
            repeated.chunks_exact_mut(width).take(MAX_LANES).for_each(|copy| copy.copy_from_slice(row));
            width *= MAX_LANES;
            *row = &repeated[..width];
        }
        let output = Grid::new(output.as_mut_ptr(), width);
        let sides = operands.each_ref().map(|operand| match operand {
            Operand::Slice(values) => Side::rows(Grid::new(values.as_ptr(), width)),
            Operand::Row(values) => Side::rows(Grid::new(values.as_ptr(), 0)),
            Operand::Output => Side::rows(output),
            Operand::Scalar(value) => Side { grid: Grid::new(value, 0), splat: true },
            Operand::Column(values) => Side { grid: Grid::new(values.as_ptr(), 1), splat: true },
        });
        body(&Self { function, sides, output });
    }

    /// Computes some elements.
    ///
    /// # Safety
    /// The elements must be within the output, and no other thread may touch them.
    pub unsafe fn compute(&self, cpu: Cpu, mut elements: Range<usize>) {
        let width = self.output.stride;
        while !elements.is_empty() {
            let (row, column) = (elements.start / width, elements.start % width);
            let columns = elements.len().min(width - column);
            let rows = if columns == width { elements.len() / width } else { 1 };
            let [a, b] = self.sides.map(|side| side.from(row, column));
            // SAFETY: the block is within `elements`, and `with` checked the operands.
            unsafe { zip_rows(cpu, self.function, &a, &b, self.output.from(row, column), rows, columns) };
            elements.start += rows * columns;
        }
    }
}
