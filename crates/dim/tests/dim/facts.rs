//! What follows from learned facts.

use sardonyx_dim::{Cond, Dim, Facts, Interval};

use crate::{check_table, cond, dim};

/// Learns the facts of `fact; fact |- question`, and returns them with the question.
fn premises(row: &str) -> (Facts, &str) {
    let (given, question) = row.split_once("|-").unwrap();
    let mut facts = Facts::default();
    given.split(';').for_each(|fact| facts.learn(&cond(fact)));
    (facts, question)
}

#[test]
fn dims_simplify() {
    let table = "
        batch >= 1; seq >= 1 |- (batch*seq*384)//(batch*seq*32) => 12
        batch*seq != 0 |- (batch*seq*384)//(batch*seq*32) => 12
        batch >= 1 |- (past + seq)*batch//batch => past + seq
        batch >= 1 |- (batch*seq)//(batch*n) => seq//n
        batch*(past + seq) != 0 |- (batch*(past + seq)*8)//(past + seq) => 8*batch
        seq >= 1 |- batch if seq == 0 else seq => seq
        seq <= 512 |- broadcast(seq, min(seq, 512)) => seq
        a >= 2 |- broadcast(a, b) => a
        a != 1 |- broadcast(a, b) => a
        total == past + seq |- total - seq => past
        a == b; b == c |- a + b - 2*c => 0
        a <= b; b <= a |- a - b => 0
        n >= 1; n <= 1 |- n + m => m + 1
        n % 4 == 0 |- 4*(n//4) => n
        n % 4 == 0 |- 8*batch*(n//4) => 2*batch*n
        h % 32 == 0 |- 8*((h + 7)//8) => h
        h % 32 == 0 |- 2*((h + 31)//32) - (h + 15)//16 => 0
        n % 4 == 0; n % 3 == 0 |- 4*(n//4) + 6*(n//6) => 2*n
        n % 8 == 0; n % 32 == 0 |- 8*(n//8) => n
        (h + 1)//2 == (w + 1)//2 |- (h + 1)//2 - (w + 1)//2 => 0
        a*b == 12 |- 2*a*b*c => 24*c
        a*b == c*d; a == c; b == d |- a*b - c*d => 0
        past + seq <= total |- min(past + seq, total) - min(past, total) => seq
        n <= 2*batch |- min(n, 2*batch + 1) => n
        seq >= 1 |- min(seq, 1) + max(seq - 1, 0) => seq
        k == n + 1 |- k => n + 1
        n == k + 1 |- n + k => 2*n - 1
        n == 2*k |- n => n";
    check_table(table, |row| {
        let (facts, question) = premises(row);
        facts.simplify(&dim(question)).to_string()
    });
}

#[test]
fn conditions_simplify() {
    let table = "
        batch*seq >= 1 |- batch >= 1 and seq >= 1 => True
        seq >= 1 |- batch*seq >= batch => True
        a <= b; b <= c |- a <= c => True
        a <= b; b < c |- c <= a => False
        a <= b |- b <= a => b <= a
        past + seq <= 512 |- seq <= 512 => True
        total <= 512; total == past + seq |- past + seq <= 512 => True
        n <= min(a, b) |- n <= a => True
        n % 4 == 0 |- n % 2 == 0 => True
        n % 2 == 0 |- n % 4 == 0 => n % 4 == 0
        n == 1 or n == 4 |- n == 2 => False
        a == b or a == 1 or b == 1 |- a != b and a != 1 and b != 1 => False
        a == b or a == 1 or b == 1; a >= 2; b >= 2 |- a == b => True
        a == b - 3 |- b >= 3 => True
        a*b <= 9; a == c |- b*c <= 9 => True";
    check_table(table, |row| {
        let (facts, question) = premises(row);
        facts.simplify_cond(&cond(question)).to_string()
    });
}

#[test]
fn late_facts_say_nothing_of_early_symbols() {
    for given in
        ["k <= n; k >= 1", "k >= 1; k == n", "k == 3; k <= n", "k == n - 5", "k*n >= 1", "k >= 1 and n >= 1"]
    {
        let row = format!("{given} |-");
        let (facts, _) = premises(&row);
        assert_eq!(facts.prove(&cond("n >= 1")), None, "{given}");
        assert_eq!(facts.range(&dim("n")).min, Some(0), "{given}");
        assert!(given.split(';').all(|fact| facts.prove(&cond(fact)) == Some(true)), "{given}");
    }
}

#[test]
fn bounds_chain() {
    let (facts, _) = premises("k <= batch*seq; batch <= 4; seq <= 8 |-");
    assert_eq!(facts.range(&dim("2*k + 1")), Interval { min: Some(1), max: Some(65) });
}

#[test]
fn only_news_changes_the_version() {
    let mut facts = Facts::default();
    facts.learn(&Cond::TRUE);
    assert!(facts.is_empty());
    facts.learn(&cond("n <= 4"));
    let before = facts.clone();
    facts.learn(&cond("n <= 5"));
    assert_eq!(facts.version(), before.version());
    assert_eq!(facts.simplify(&dim("min(n, 3)")), dim("min(n, 3)"));
    facts.learn(&cond("n <= 3"));
    assert_ne!(facts.version(), before.version());
    assert_eq!(facts.simplify(&dim("min(n, 3)")), dim("n"));
    assert_eq!(before.simplify(&dim("min(n, 3)")), dim("min(n, 3)"));
}

#[test]
fn long_chains_of_equalities_stay_shallow() {
    let symbols: Vec<Dim> = (0..2000).map(|index| dim(&format!("s{:04}", 2000 - index))).collect();
    let mut facts = Facts::default();
    symbols.windows(2).for_each(|pair| facts.learn(&pair[1].equals(&pair[0] + 1)));
    assert_eq!(facts.simplify(&(&symbols[1999] - &symbols[0])), 1999);
}
