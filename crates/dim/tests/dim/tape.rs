//! Sharing, staging and overflow on the tape.

use sardonyx_dim::TapeBuilder;

use crate::{check_table, cond, dim, symbol};

#[test]
fn common_parts_are_computed_once() {
    let mut builder = TapeBuilder::default();
    let first = builder.dim(&dim("batch*((h + 1)//2)"));
    let position = builder.position();
    builder.dim(&dim("h + 1"));
    builder.dim(&dim("(h + 1)//2"));
    assert_eq!(builder.dim(&dim("((h + 1)//2)*batch")), first);
    assert_eq!(builder.position(), position);
}

#[test]
fn late_symbols_are_bound_between_ranges() {
    let mut builder = TapeBuilder::default();
    let (n, k) = (builder.symbol(&symbol("n")), builder.symbol(&symbol("k")));
    let early = builder.dim(&dim("2*n"));
    let cut = builder.position();
    let (late, guard) = (builder.dim(&dim("k + 2*n")), builder.cond(&cond("k <= n")));
    let tape = builder.finish();

    let mut registers = tape.registers();
    registers.set(n, 5);
    tape.evaluate(0..cut, &mut registers);
    assert_eq!((registers.get(early), registers.get(late)), (Some(10), None));
    registers.set(k, 6);
    tape.evaluate(cut..tape.len(), &mut registers);
    assert_eq!((registers.get(late), registers.get(guard)), (Some(16), Some(0)));
}

#[test]
fn only_overflow_that_reaches_the_result_harms() {
    let table = "
        i + 1 => None
        i*i*i => None
        i*i*i - i*i*i*i => None
        min(i + 1, 7) => Some(7)
        min(i*i*i + 1, 7) => Some(7)
        max(-i*i*i, 7) => Some(7)
        i*i*i if i < 0 else 7 => Some(7)
        (i + 1)//2 => Some(4611686018427387904)";
    check_table(table, |text| {
        let mut builder = TapeBuilder::default();
        let (i, result) = (builder.symbol(&symbol("i")), builder.dim(&dim(text)));
        let tape = builder.finish();
        let mut registers = tape.registers();
        registers.set(i, i64::MAX);
        tape.evaluate(0..tape.len(), &mut registers);
        assert_eq!(registers.get(result), dim(text).evaluate(&|_| Some(i64::MAX)));
        format!("{:?}", registers.get(result))
    });
}
