//! Tests of symbolic integers through their public interface.

mod facts;
mod forms;
mod naive;
mod properties;
mod tape;
mod text;

use sardonyx_dim::{Cond, Dim, Symbol};

/// `i` and `j` are integers, names that start with `k` are bound late, and the rest are input sizes.
fn symbol(name: &str) -> Symbol {
    match name {
        "i" | "j" => Symbol::integer(name),
        _ => Symbol::size(name).at_epoch(name.starts_with('k').into()),
    }
}

fn dim(text: &str) -> Dim {
    Dim::parse_with(text, &symbol).unwrap_or_else(|error| panic!("{text}: {error}"))
}

fn cond(text: &str) -> Cond {
    Cond::parse_with(text, &symbol).unwrap_or_else(|error| panic!("{text}: {error}"))
}

/// Checks each row `input => expected` of a table, and reports all that differ.
#[track_caller]
fn check_table(table: &str, compute: impl Fn(&str) -> String) {
    let mut failures = Vec::new();
    for row in table.lines().map(str::trim).filter(|row| !row.is_empty()) {
        let (input, expected) = row.split_once(" => ").expect("each row has an arrow");
        let input = input.replace("MAX", &i64::MAX.to_string()).replace("MIN", &format!("({})", i64::MIN));
        let actual = compute(&input);
        if actual != expected {
            failures.push(format!("{row}, but got {actual}"));
        }
    }
    assert!(failures.is_empty(), "\n{}", failures.join("\n"));
}
