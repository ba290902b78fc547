//! Patterns over processors, by which kernels and tuning profiles are chosen.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::{Architecture, Feature, FeatureSet, Microarchitecture, Processor, UnknownName, Vendor};

/// A pattern that a [`Processor`] may match. Whatever is unset matches all. One that was read with a name that this
/// version does not know matches nothing, and is written with that name again.
///
/// ```
/// use sardonyx_cpu::{Feature, Processor, Selector};
///
/// const AVX2: Selector = Selector::any().require(&[Feature::Avx2, Feature::Fma]);
/// assert!(!AVX2.matches(&Processor::default(), None));
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "Written", into = "Written")]
pub struct Selector {
    architecture: Option<Architecture>,
    vendor: Option<Vendor>,
    family: Option<u32>,
    models: Cow<'static, [u32]>,
    microarchitecture: Option<Microarchitecture>,
    required_features: FeatureSet,
    excluded_features: FeatureSet,
    min_threads: Option<usize>,
    max_threads: Option<usize>,
    /// How it was written, if that has an unknown name.
    unknown: Option<Box<Written>>,
}

/// A selector as a file holds it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
struct Written {
    architecture: Option<String>,
    vendor: Option<String>,
    family: Option<u32>,
    models: Vec<u32>,
    microarchitecture: Option<String>,
    required_features: Vec<String>,
    excluded_features: Vec<String>,
    min_threads: Option<usize>,
    max_threads: Option<usize>,
}

impl Written {
    fn parse(&self) -> Result<Selector, UnknownName> {
        let features =
            |names: &[String]| names.iter().map(|name| name.parse()).collect::<Result<FeatureSet, _>>();
        Ok(Selector {
            architecture: self.architecture.as_deref().map(str::parse).transpose()?,
            vendor: self.vendor.as_deref().map(str::parse).transpose()?,
            family: self.family,
            models: self.models.clone().into(),
            microarchitecture: self.microarchitecture.as_deref().map(str::parse).transpose()?,
            required_features: features(&self.required_features)?,
            excluded_features: features(&self.excluded_features)?,
            min_threads: self.min_threads,
            max_threads: self.max_threads,
            unknown: None,
        })
    }
}

impl From<Written> for Selector {
    fn from(written: Written) -> Self {
        written.parse().unwrap_or_else(|_| Self { unknown: Some(Box::new(written)), ..Self::any() })
    }
}

impl From<Selector> for Written {
    fn from(own: Selector) -> Self {
        let names = |features: FeatureSet| features.iter().map(|feature| feature.to_string()).collect();
        let known = Self {
            architecture: own.architecture.map(|name| name.to_string()),
            vendor: own.vendor.map(|name| name.to_string()),
            family: own.family,
            models: own.models.into_owned(),
            microarchitecture: own.microarchitecture.map(|name| name.to_string()),
            required_features: names(own.required_features),
            excluded_features: names(own.excluded_features),
            min_threads: own.min_threads,
            max_threads: own.max_threads,
        };
        own.unknown.map_or(known, |written| *written)
    }
}

impl Selector {
    /// The selector that matches every processor.
    pub const fn any() -> Self {
        Self {
            architecture: None,
            vendor: None,
            family: None,
            models: Cow::Borrowed(&[]),
            microarchitecture: None,
            required_features: FeatureSet::EMPTY,
            excluded_features: FeatureSet::EMPTY,
            min_threads: None,
            max_threads: None,
            unknown: None,
        }
    }

    /// Matches only this architecture.
    pub const fn architecture(mut self, architecture: Architecture) -> Self {
        self.architecture = Some(architecture);
        self
    }

    /// Matches only this vendor.
    pub const fn vendor(mut self, vendor: Vendor) -> Self {
        self.vendor = Some(vendor);
        self
    }

    /// Matches only this family.
    pub const fn family(mut self, family: u32) -> Self {
        self.family = Some(family);
        self
    }

    /// Matches only these models; an empty list matches all.
    ///
    /// A `const fn` cannot free memory, so this leaks a list given to [`Self::with_models`] before.
    pub const fn models(mut self, models: &'static [u32]) -> Self {
        std::mem::forget(std::mem::replace(&mut self.models, Cow::Borrowed(models)));
        self
    }

    /// Like [`Self::models`], for a list made at run time.
    pub fn with_models(self, models: Vec<u32>) -> Self {
        Self { models: Cow::Owned(models), ..self }
    }

    /// Matches only this microarchitecture.
    pub const fn microarchitecture(mut self, microarchitecture: Microarchitecture) -> Self {
        self.microarchitecture = Some(microarchitecture);
        self
    }

    /// Matches only processors that have all these features, besides those already required.
    pub const fn require(mut self, features: &[Feature]) -> Self {
        self.required_features = self.required_features.union(FeatureSet::of(features));
        self
    }

    /// Matches only processors that have none of these features, nor those already excluded.
    pub const fn exclude(mut self, features: &[Feature]) -> Self {
        self.excluded_features = self.excluded_features.union(FeatureSet::of(features));
        self
    }

    /// Matches only when given at least this many threads.
    pub const fn min_threads(mut self, threads: usize) -> Self {
        self.min_threads = Some(threads);
        self
    }

    /// Matches only when given at most this many threads.
    pub const fn max_threads(mut self, threads: usize) -> Self {
        self.max_threads = Some(threads);
        self
    }

    /// The features that a matching processor has.
    pub const fn required_features(&self) -> FeatureSet {
        self.required_features
    }

    /// The features that a matching processor lacks.
    pub const fn excluded_features(&self) -> FeatureSet {
        self.excluded_features
    }

    /// Whether the processor meets every condition. A condition on something unknown is not met,
    /// so a selector with thread limits matches only when given a thread count.
    pub fn matches(&self, processor: &Processor, threads: Option<usize>) -> bool {
        fn agrees<T: PartialEq>(wanted: Option<T>, actual: Option<T>) -> bool {
            wanted.is_none() || wanted == actual
        }
        self.unknown.is_none()
            && agrees(self.architecture, processor.architecture)
            && agrees(self.vendor, processor.vendor)
            && agrees(self.family, processor.family)
            && (self.models.is_empty() || processor.model.is_some_and(|model| self.models.contains(&model)))
            && agrees(self.microarchitecture, processor.microarchitecture)
            && processor.features.contains_all(self.required_features)
            && !processor.features.intersects(self.excluded_features)
            && self.min_threads.is_none_or(|min| threads.is_some_and(|threads| threads >= min))
            && self.max_threads.is_none_or(|max| threads.is_some_and(|threads| threads <= max))
    }

    /// How narrow the selector is: among those that match, the highest wins.
    ///
    /// Each of these outranks all that follow it: models, microarchitecture, family, vendor, the
    /// number of features named, the number of thread limits, architecture.
    pub fn specificity(&self) -> u32 {
        let features = self.required_features.union(self.excluded_features).len() as u32;
        let thread_limits = u32::from(self.min_threads.is_some()) + u32::from(self.max_threads.is_some());
        u32::from(!self.models.is_empty()) << 13
            | u32::from(self.microarchitecture.is_some()) << 12
            | u32::from(self.family.is_some()) << 11
            | u32::from(self.vendor.is_some()) << 10
            | features << 3
            | thread_limits << 1
            | u32::from(self.architecture.is_some())
    }
}
