//! Names of values, nodes and operators.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, Hash, Hasher, RandomState};
use std::ops::Deref;
use std::sync::{Arc, LazyLock};

use sardonyx_tensor::{claim, claim_table};

/// An immutable string that is cheap to clone, hash and compare. The empty name marks an omitted input
/// or output.
#[derive(Clone)]
pub struct Name {
    hash: u64,
    text: Arc<str>,
}

/// A map keyed by [`Name`], which does not hash the text again.
pub type NameMap<T> = HashMap<Name, T, BuildHasherDefault<NameHasher>>;
/// A set of [`Name`]s, which does not hash the text again.
pub type NameSet = HashSet<Name, BuildHasherDefault<NameHasher>>;

impl Name {
    /// A name with this text.
    pub fn new(text: &str) -> Self {
        // Keyed per process, so that a hostile file cannot make its names collide.
        static KEYS: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        Self { hash: KEYS.hash_one(text), text: if text.is_empty() { Arc::default() } else { text.into() } }
    }

    /// The text.
    #[inline]
    pub fn as_str(&self) -> &str {
        &self.text
    }
}

/// Interns the names of one model, so that equal names are the same handle.
#[derive(Debug, Default)]
pub struct Names(HashMap<Arc<str>, Name>);

impl Names {
    /// The one name with this text.
    pub fn intern(&mut self, text: &str) -> Name {
        if let Some(name) = self.0.get(text) {
            return name.clone();
        }
        if self.0.len() == self.0.capacity() {
            claim_table::<(Arc<str>, Name)>(self.0.len());
        }
        claim(text.len());
        let name = Name::new(text);
        self.0.insert(name.text.clone(), name.clone());
        name
    }

    /// Frees the names that nothing else holds, if the table would otherwise have to grow.
    pub(crate) fn make_room(&mut self) {
        if self.0.len() == self.0.capacity() {
            // The key and the value are two holders.
            self.0.retain(|text, _| Arc::strong_count(text) > 2);
            self.0.reserve(self.0.len());
        }
    }
}

/// Passes on the hash that a [`Name`] carries.
#[derive(Default)]
pub struct NameHasher(u64);

impl Hasher for NameHasher {
    #[inline]
    fn finish(&self) -> u64 {
        self.0
    }

    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.0 = self.0.rotate_left(8) ^ u64::from(byte));
    }

    #[inline]
    fn write_u64(&mut self, hash: u64) {
        self.0 = hash;
    }
}

impl Default for Name {
    fn default() -> Self {
        static EMPTY: LazyLock<u64> = LazyLock::new(|| Name::new("").hash);
        Self { hash: *EMPTY, text: Arc::default() }
    }
}

impl Deref for Name {
    type Target = str;

    #[inline]
    fn deref(&self) -> &str {
        &self.text
    }
}

impl Hash for Name {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}

impl PartialEq for Name {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.hash == other.hash && (Arc::ptr_eq(&self.text, &other.text) || self.text == other.text)
    }
}

impl Eq for Name {}

impl PartialEq<str> for Name {
    #[inline]
    fn eq(&self, other: &str) -> bool {
        *self.text == *other
    }
}

impl PartialEq<&str> for Name {
    #[inline]
    fn eq(&self, other: &&str) -> bool {
        *self.text == **other
    }
}

impl Ord for Name {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.text.cmp(&other.text)
    }
}

impl PartialOrd for Name {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl From<&str> for Name {
    fn from(text: &str) -> Self {
        Self::new(text)
    }
}

impl From<String> for Name {
    fn from(text: String) -> Self {
        Self::new(&text)
    }
}

impl From<&Name> for Name {
    fn from(name: &Name) -> Self {
        name.clone()
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.text, f)
    }
}
