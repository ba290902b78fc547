//! Writing and reading formulas.

use sardonyx_dim::{Dim, Symbol};

use crate::{check_table, dim};

#[test]
fn canonical_text_reads_back_unchanged() {
    for text in [
        "2*batch",
        "batch*seq + past + 1",
        "b - a",
        "4 - n",
        "-(n//2)",
        "-2*n - 1",
        "a*(b//2)",
        "a//(2*b)",
        "(a if n == 0 else b) + 1",
        "a if m == 1 and n <= 3 else b if n == 7 else c",
        "-9223372036854775808",
        "n - 9223372036854775808",
    ] {
        assert_eq!(dim(text).to_string(), text);
    }
}

#[test]
fn odd_names_are_quoted_inside_formulas() {
    for name in ["a b", "x.1", "2*n", "7", "", "if", "größe", r#"say "\""#] {
        let symbol = Dim::from(Symbol::size(name));
        assert_eq!(symbol.to_string(), name);
        let formula = 2 * symbol + 1;
        assert_eq!(Dim::parse(&formula.to_string()), Ok(formula));
    }
    assert_eq!((Dim::from(Symbol::size("2*n")) + 1).to_string(), r#""2*n" + 1"#);
}

#[test]
fn errors_name_the_place() {
    let table = r#"
        a + => expected a number or a name at byte 3
        a b => expected an operator at byte 2
        (a => expected `)` at byte 2
        a if b => expected `else` at byte 6
        floor(a) => expected `min`, `max` or `broadcast` at byte 0
        "a => the quoted name does not end at byte 0
        é => expected a number or a name at byte 0
        MAX + 1 => the formula overflows or is too large at byte 23"#;
    check_table(table, |text| Dim::parse(text).unwrap_err().to_string());
}

#[test]
fn nesting_is_limited() {
    for opening in ["(", "-", "not ", "min(", "a if b else "] {
        let error = Dim::parse(&opening.repeat(100_000)).unwrap_err();
        assert!(error.to_string().starts_with("the formula is nested too deeply"), "{error}");
    }
}
