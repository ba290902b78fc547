//! What dims and conditions simplify to without any facts.

use sardonyx_dim::{Cond, Dim, Interval, Symbol};

use crate::{check_table, cond, dim};

#[test]
fn divisions() {
    let table = "
        ((h + 1)//2 + 1)//2 => (h + 3)//4
        (h + 2 - 3)//2 + 1 => (h + 1)//2
        (2*h)//2 => h
        (2*h + 1)//4 => h//2
        (4*a + b)//2 => 2*a + b//2
        (384*batch*seq)//32 => 12*batch*seq
        (384*batch*seq)//(32*batch*seq) => (12*batch*seq)//(batch*seq)
        (a*b + a)//(b + 1) => a
        (n*n - 1)//(n + 1) => n - 1
        n//(n + 1) => 0
        n//0 => 0
        n//-1 => -n
        -7//2 => -4
        min(n, 3)//4 => 0
        n - 4*(n//4) => n % 4
        (4*m + n + 5) % 4 => (n + 1) % 4
        n % 4 % 4 => n % 4
        n % m => n % m
        2*(n % 4) + m => m + 2*(n % 4)
        (8*n) % 4 => 0
        7 % -2 => -1";
    check_table(table, |text| dim(text).to_string());
    assert_eq!(dim("h").ceil_div(2), dim("(h + 1)//2"));
    assert_eq!(dim("h").trunc_div(2), dim("h//2"));
    assert_eq!(dim("h").trunc_div(dim("n")), dim("h//n"));
    assert_eq!(Dim::from(-7).trunc_div(2), -3);
}

#[test]
fn extremes() {
    let table = "
        min(past + seq, past) => past
        min(n, MAX) => n
        min(i, MAX) => i
        max(i, MIN) => i
        min(i, MAX - 1) => min(i, 9223372036854775806)
        min(batch*seq + 2, MAX) => batch*seq + 2
        max(past + seq + MIN, 0) => 0
        max(min(n, 4), 0) => min(n, 4)
        max(n - min(n, 1), 0) => max(n - 1, 0)
        min(min(b, 7), min(a, 4)) => min(a, b, 4)
        max(max(n - 1, 0) - 1, 0) => max(n - 2, 0)
        min(n//2, n) => n//2
        min(n % 4, 3) => n % 4
        min(min(a, b), max(a, b)) => min(a, b)
        max(max(i, -i), 0) => max(i, -i)";
    check_table(table, |text| dim(text).to_string());
}

#[test]
fn selects_and_broadcasts() {
    let table = "
        n if n == 0 else n => n
        a if a == b else b => b
        1 if n == 1 else n => n
        1 if n == -1 else n => n
        0 if n == 0 else n*m => m*n
        n if n != 0 else m => m if n == 0 else n
        a if a < b else b => min(a, b)
        0 if i < 0 else i => max(i, 0)
        (a if n == 0 else b) if n == 0 else c => a if n == 0 else c
        broadcast(a, a) => a
        broadcast(b, 1, a) => broadcast(a, b)
        broadcast(broadcast(c, a), broadcast(b, a)) => broadcast(a, b, c)
        broadcast(n, 4) => 4
        broadcast(0, 1) => 0
        broadcast(n, 2*m) => 2*m
        broadcast(n + 2, m) => n + 2";
    check_table(table, |text| dim(text).to_string());
}

#[test]
fn comparisons() {
    let table = "
        min(seq, 512) == seq => seq <= 512
        (h - 3)//2 + 1 >= 1 => h >= 3
        h//2 == 3 => 6 <= h <= 7
        384*a == 384*b => a == b
        2*a == 2*b + 1 => False
        total == seq + past => past + seq == total
        2*batch >= n => n <= 2*batch
        b > a => a < b
        n - min(n, 1) >= 0 => True
        n - min(n, 1) == max(n - 1, 0) => True
        n % 4 < 4 => True
        n % (m + 1) <= m => True
        n % 4 == 0 => n % 4 == 0
        n != 1 => n != 1
        n != 0 => n >= 1
        n <= 0 => n == 0
        n == 1 or n == 4 => n == 1 or n == 4
        n < 5 or n > 4 => True
        n >= 2 and (n == 1 or m == 3) => m == 3 and n >= 2
        not (a == 1 or b < 3) => a != 1 and b >= 3
        (4 if n == 0 else 5) == 5 => n >= 1
        i == MAX => i == 9223372036854775807
        i < MIN => False
        n == MAX => False";
    check_table(table, |text| cond(text).to_string());
}

#[test]
fn broadcastability() {
    let table = "
        seq; min(seq, 512) => seq <= 512
        a; b => a == 1 or b == 1 or a == b
        a; 4 => a == 1 or a == 4
        a; 1 => True
        0; 2 => False
        a; broadcast(a, b) => True
        2*a; 2*b => a == b";
    check_table(table, |text| {
        let (a, b) = text.split_once(';').unwrap();
        Cond::broadcastable(&dim(a), &dim(b)).to_string()
    });
}

#[test]
fn conditions_come_apart() {
    assert_eq!(cond("total == past + seq").as_equality(), Some((dim("past + seq"), dim("total"))));
    assert_eq!(cond("n == 0").as_equality(), Some((dim("n"), Dim::ZERO)));
    assert_eq!(cond("n <= 4").as_equality(), None);
    assert_eq!(cond("2*batch >= n").as_upper_bound(), Some((dim("n"), dim("2*batch"))));
    assert_eq!(cond("h > 2").as_upper_bound(), Some((dim("3"), dim("h"))));
    assert_eq!(cond("h == 2").as_upper_bound(), None);
    for text in ["n == 3", "a < b", "a == 1 or b == 1", "a == 1 and b != 1"] {
        assert_eq!(cond(text).to_dim().differs(0), cond(text));
    }
}

#[test]
fn ranges() {
    let range = |min, max| Interval { min, max };
    assert_eq!(dim("n//2").range(), range(Some(0), None));
    assert_eq!(dim("i % 4").range(), range(Some(0), Some(3)));
    assert_eq!(dim("3 - min(n, 5)").range(), range(Some(-2), Some(3)));
    assert_eq!(dim("i").range(), range(None, None));
}

#[test]
fn invalid_dims_absorb() {
    let n = dim("n");
    let invalid = Dim::from(i64::MAX) + 1;
    let results = [
        &n * i64::MAX * 2,
        -Dim::from(i64::MIN),
        Dim::from(i64::MIN).floor_div(-1),
        Dim::from(usize::MAX),
        &invalid * Dim::ZERO,
        invalid.min(0),
        invalid.broadcast(4),
        Dim::ZERO.floor_div(&invalid),
        invalid.substitute(&|_| None),
        Dim::select(&n.equals(1), 1, &invalid),
    ];
    assert!(results.iter().all(|result| !result.is_valid()), "{results:?}");
    assert!(!invalid.le(&invalid).or(true).is_valid());
    assert_eq!(Dim::select(&Cond::TRUE, &n, &invalid), n);
    assert_eq!(Dim::from(i64::MIN).modulo(-1), 0);
}

#[test]
fn growth_is_capped() {
    let fresh = |index: i32| Dim::from(Symbol::size(&format!("s{index}")));
    assert!(!Dim::product((0..40).map(|index| fresh(index) + 1)).is_valid());
    assert!(!(0..1000).fold(dim("n"), |nested, index| nested.floor_div(fresh(index))).is_valid());
    assert!(!(0..40).fold(dim("n"), |power, _| &power * &power).is_valid());
}

#[test]
fn substitution_is_simultaneous() {
    let swap = |symbol: &Symbol| Some(dim(if symbol.name() == "a" { "b" } else { "2*a" }));
    assert_eq!(dim("a + b//2").substitute(&swap), dim("a + b"));
    assert_eq!(cond("b % 2 == 0").substitute(&swap), Cond::TRUE);
}

#[test]
fn a_dim_is_two_words() {
    assert_eq!(size_of::<Dim>(), 16);
}

#[test]
fn long_pipelines_stay_short() {
    let pooled = (0..20).fold(dim("h"), |h, _| ((h + 2 - 3).floor_div(2) + 1).max(0));
    assert_eq!(pooled, dim("(h + 1048575)//1048576"));
    let sliced = |n: Dim, start: i64, end: i64| {
        let position = |index: i64| if index < 0 { &n + index } else { index.into() }.clamp(0, &n);
        (position(end) - position(start)).max(0)
    };
    for (start, end, expected) in [
        (1, i64::MAX, "max(n - 200, 0)"),
        (0, -1, "max(n - 200, 0)"),
        (1, -1, "max(n - 400, 0)"),
        (-64, i64::MAX, "min(n, 64)"),
        (0, 64, "min(n, 64)"),
    ] {
        assert_eq!((0..200).fold(dim("n"), |n, _| sliced(n, start, end)), dim(expected));
    }
}

#[test]
fn periodic_conditions_are_decided_and_restated_exactly() {
    let size = Dim::parse("h").unwrap();
    let up = |stride: i64| (&size + (stride - 1)).floor_div(stride);
    let fits =
        |stride: i64, coarse: i64| up(stride).equals(up(coarse) * (coarse / stride)).or(up(stride).equals(1));
    let mut all = vec![size.ge(70), size.modulo(3).equals(1), up(2).le(up(5) + 9), (&size * &size).le(50)];
    all.extend([(4, 32), (8, 32), (16, 32), (2, 6), (1, 4)].map(|(stride, coarse)| fits(stride, coarse)));
    let truths =
        |cond: &sardonyx_dim::Cond| Vec::from_iter((0..600).map(|h| cond.evaluate(&|_| Some(h)).unwrap()));
    for (a, b) in all.iter().flat_map(|a| all.iter().map(move |b| (a, b))) {
        let cond = a.and(!b);
        assert_eq!(truths(&cond.with_remainders()), truths(&cond), "{cond}");
        let (is_never, is_linear) = (!truths(&cond).contains(&true), ![a, b].contains(&&all[3]));
        assert!(cond.never_holds() == is_never || (is_never && !is_linear), "{cond}");
    }
    assert_eq!(fits(4, 32).with_remainders().to_string(), "1 <= h <= 4 or (h + 3) % 32 <= 3");
}
