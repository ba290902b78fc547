//! The test that each microkernel gets by being declared.

use sardonyx_tensor::{bf16, f16};

use super::*;
use crate::gemm::microkernel::{Microkernel, Sums};
use crate::gemm::operands::{Format, Panels, RowTable};
use crate::gemm::pass::Pass;
use crate::view::Grid;

/// How many terms a format adds to a sum for each row of a panel.
fn terms(format: Format) -> usize {
    match format {
        Format::F32 | Format::F16 | Format::Bf16 | Format::F64 => 1,
        Format::I8Pairs | Format::I16Pairs => 2,
        Format::I8Quads | Format::I8Octets => 4,
        Format::I8Eights => 8,
    }
}

/// Small integers as a panel of that format holds them, in aligned words.
fn encode(format: Format, values: &[i8]) -> Vec<f32> {
    let bytes = |&value: &i8| match format {
        Format::F32 => f32::from(value).to_ne_bytes().to_vec(),
        Format::F64 => f64::from(value).to_ne_bytes().to_vec(),
        Format::F16 => f16::from(value).to_ne_bytes().to_vec(),
        Format::Bf16 => bf16::from(value).to_ne_bytes().to_vec(),
        Format::I16Pairs => i16::from(value).to_ne_bytes().to_vec(),
        Format::I8Pairs | Format::I8Quads | Format::I8Octets | Format::I8Eights => vec![value as u8],
    };
    let bytes = Vec::from_iter(values.iter().flat_map(bytes));
    bytes.as_chunks().0.iter().copied().map(f32::from_ne_bytes).collect()
}

/// Compares products with exact ones, for each format, each height up to two tiles and widths past the widest tile.
pub(crate) fn check_microkernel(microkernel: &'static Microkernel) {
    let Some(cpu) = Cpu::detect(microkernel.set, microkernel) else { return };
    let (random, most) = (&mut Random(7), microkernel.widest(1) + microkernel.tile().1 + 1);
    for tiles in microkernel.formats {
        for rows in 1..=2 * tiles.rows.max(microkernel.tile().0) {
            for columns in (1..=most).rev().step_by(if is_slow() { 23 } else { 3 }) {
                check_product(cpu, tiles.format, [rows, columns], random);
            }
        }
    }
}

fn check_product(cpu: Cpu, format: Format, [rows, columns]: [usize; 2], random: &mut Random) {
    // The driver counts an `f64` as two columns and as two steps.
    let words = if format == Format::F64 { 2 } else { 1 };
    let (width, terms, resume) = (cpu.panel_width() / words, terms(format), random.flip());
    let depths: &[usize] = if cpu.microkernel().unit.is_some() { &[5, 16, 21, 48] } else { &[1, 4, 5, 11] };
    let depth = if format == Format::I8Octets { 4 } else { random.pick(depths) };
    let a = Vec::from_iter((0..rows * depth * terms).map(|_| random.below(8) as i8));
    let b = Vec::from_iter(
        (0..columns.next_multiple_of(width) * depth * terms).map(|_| random.below(9) as i8 - 4),
    );
    let sum = |row: usize, column: usize| {
        let term = |index: usize| {
            let place = (column / width * depth + index / terms) * width + column % width;
            f64::from(a[row * depth * terms + index]) * f64::from(b[place * terms + index % terms])
        };
        (0..depth * terms).map(term).sum::<f64>() + if resume { f64::from(GAP) } else { 0.0 }
    };
    let sums = cpu.microkernel().sums;
    let left = match sums {
        Sums::F64 => encode(Format::F64, &a),
        _ => encode([Format::F32, Format::I16Pairs, Format::I8Quads][terms.ilog2().min(2) as usize], &a),
    };
    let (right, step, run) =
        (encode(format, &b), cpu.panel_width() * format.bytes(), depth * words * terms.div_ceil(4));
    let pointers = Vec::from_iter(left.chunks(run).map(<[f32]>::as_ptr));
    let expected = with_gaps(rows, columns, columns + 1, sum);
    let mut output = match sums {
        Sums::F32 => vec![GAP; expected.len()],
        Sums::I32 => vec![f32::from_bits(GAP as u32); expected.len()],
        Sums::F64 => encode(Format::F64, &vec![GAP as i8; expected.len()]),
    };
    let (start, columns) = (right.as_ptr().cast(), columns * words);
    let pass = Pass {
        left: RowTable { pointers: pointers.as_ptr(), rows, segments: 1, run },
        right: Panels { start, format, step, stride: run * step, columns, next_source: None },
        output: Grid::new(output.as_mut_ptr(), columns + words),
        resume,
        epilogue: None,
    };
    // SAFETY: the rows, the whole panels and the output were all made for this extent.
    unsafe { pass.run(&cpu) };
    let value = |sum: &[f32]| match sums {
        Sums::F32 => sum[0],
        Sums::I32 => sum[0].to_bits() as i32 as f32,
        Sums::F64 => bytemuck::cast::<_, f64>([sum[0], sum[1]]) as f32,
    };
    assert_close(
        &Vec::from_iter(output.chunks(words).map(value)),
        &expected,
        0.0,
        &(format, rows, columns, depth),
    );
}
