//! Sets of instruction-set extensions.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Feature;

impl Feature {
    /// The number of this feature's bit in [`FeatureSet::bits`]. It never changes.
    pub const fn bit(self) -> u32 {
        self as u32
    }
}

/// A set of [`Feature`]s. It is serialised as a list of names.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "Vec<Feature>", into = "Vec<Feature>")]
pub struct FeatureSet(u64);

impl FeatureSet {
    /// The set with no features.
    pub const EMPTY: Self = Self(0);

    /// The set of the given features.
    pub const fn of(mut features: &[Feature]) -> Self {
        let mut set = Self::EMPTY;
        while let [first, rest @ ..] = features {
            set.add(*first);
            features = rest;
        }
        set
    }

    /// Adds a feature.
    pub const fn add(&mut self, feature: Feature) {
        self.0 |= 1 << feature.bit();
    }

    /// Whether the feature is in the set.
    pub const fn has(self, feature: Feature) -> bool {
        self.0 & (1 << feature.bit()) != 0
    }

    /// Whether every feature of `other` is in the set.
    pub const fn contains_all(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    /// Whether the sets have a feature in common.
    pub const fn intersects(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    /// The features that are in either set.
    pub const fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// The features that are in both sets.
    pub const fn intersection(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    /// The set as a mask of [`Feature::bit`]s.
    pub const fn bits(self) -> u64 {
        self.0
    }

    /// The number of features.
    pub const fn len(self) -> usize {
        self.0.count_ones() as usize
    }

    /// Whether there are no features.
    pub const fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// The features, in the order of their bits.
    pub fn iter(self) -> impl Iterator<Item = Feature> {
        Feature::ALL.iter().copied().filter(move |&feature| self.has(feature))
    }

    /// What a value of `SARDONYX_MAX_ISA` allows, or `None` if it is not one.
    pub(super) fn allowed_by(max_isa: &str) -> Option<Self> {
        use Feature::*;
        const AVX2: FeatureSet = FeatureSet::of(&[Sse2, Sse41, Sse42, Avx, Fma, Avx2, F16c, AvxVnni]);
        match max_isa.trim().to_ascii_lowercase().as_str() {
            "scalar" => Some(Self::EMPTY),
            "avx2" => Some(AVX2),
            "avx512" => Some(AVX2.union(Self::of(&[Avx512F, Avx512Bw, Avx512Vl, Avx512Dq, Avx512Vnni]))),
            "neon" => Some(Self::of(&[Neon, DotProduct, I8mm])),
            _ => None,
        }
    }
}

impl FromIterator<Feature> for FeatureSet {
    fn from_iter<I: IntoIterator<Item = Feature>>(features: I) -> Self {
        features.into_iter().fold(Self::EMPTY, |set, feature| set.union(Self::of(&[feature])))
    }
}

impl From<Vec<Feature>> for FeatureSet {
    fn from(features: Vec<Feature>) -> Self {
        Self::of(&features)
    }
}

impl From<FeatureSet> for Vec<Feature> {
    fn from(set: FeatureSet) -> Self {
        set.iter().collect()
    }
}

impl fmt::Debug for FeatureSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.iter()).finish()
    }
}

/// The names, separated by spaces.
impl fmt::Display for FeatureSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.iter().map(Feature::name).collect::<Vec<_>>().join(" "))
    }
}
