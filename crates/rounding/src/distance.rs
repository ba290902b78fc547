//! How far one result is from another.

/// Running totals over rows of a reference and of another result. Equal infinities, and two NaNs, agree.
#[derive(Clone, Copy, Debug, Default)]
pub struct Distance {
    signal: f64,
    noise: f64,
    largest: f64,
    elements: u64,
    equal: u64,
    rows: u64,
    cosines: f64,
    same_top: u64,
}

impl Distance {
    /// Takes in one row of each.
    pub fn add_singles(&mut self, want: &[f32], got: &[f32]) {
        self.add(want, got);
    }

    /// Takes in one row of each.
    pub fn add_doubles(&mut self, want: &[f64], got: &[f64]) {
        self.add(want, got);
    }

    /// Takes in elements that are only equal or not.
    pub fn add_labels(&mut self, equal: usize, all: usize) {
        (self.equal, self.elements) = (self.equal + equal as u64, self.elements + all as u64);
    }

    /// Records results that cannot be compared.
    pub fn add_mismatch(&mut self) {
        (self.noise, self.largest, self.elements) = (f64::INFINITY, f64::INFINITY, self.elements + 1);
    }

    fn add<T: Copy + Into<f64>>(&mut self, want: &[T], got: &[T]) {
        let (mut squares, mut crossed, mut tops) = ([0.0; 2], 0.0, [(0, f64::NEG_INFINITY); 2]);
        for (at, (&a, &b)) in want.iter().zip(got).enumerate() {
            let (a, b): (f64, f64) = (a.into(), b.into());
            let is_same = a == b || (a.is_nan() && b.is_nan());
            self.equal += u64::from(is_same);
            if a.is_finite() && b.is_finite() {
                (squares, crossed) = ([squares[0] + a * a, squares[1] + b * b], crossed + a * b);
                (self.noise, self.largest) =
                    (self.noise + (a - b) * (a - b), self.largest.max((a - b).abs()));
            } else if !is_same {
                (self.noise, self.largest) = (f64::INFINITY, f64::INFINITY);
            }
            for (top, value) in tops.iter_mut().zip([a, b]).filter(|(top, value)| *value > top.1) {
                *top = (at, value);
            }
        }
        let lengths = squares[0].sqrt() * squares[1].sqrt();
        self.cosines += if lengths > 0.0 { crossed / lengths } else { f64::from(squares[0] == squares[1]) };
        self.same_top += u64::from(tops[0].0 == tops[1].0);
        self.signal += squares[0];
        (self.rows, self.elements) = (self.rows + 1, self.elements + want.len() as u64);
    }

    /// The root mean square of the difference, over that of the reference.
    pub fn relative_error(&self) -> f64 {
        if self.noise == 0.0 { 0.0 } else { (self.noise / self.signal).sqrt() }
    }

    /// The largest difference of one element.
    pub fn largest(&self) -> f64 {
        self.largest
    }

    /// The share of the elements that are equal.
    pub fn equal_share(&self) -> f64 {
        if self.elements == 0 { 1.0 } else { self.equal as f64 / self.elements as f64 }
    }

    /// The mean cosine of the angle between rows, and the share of rows whose largest element is in the same place.
    /// Rows of one element have neither.
    pub fn cosine_and_top(&self) -> Option<(f64, f64)> {
        let rows = self.rows as f64;
        (self.rows > 0 && self.elements >= 2 * self.rows)
            .then(|| (self.cosines / rows, self.same_top as f64 / rows))
    }
}
