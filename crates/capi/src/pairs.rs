//! `OrtKeyValuePairs`, and text on its way to C.

use std::ffi::{CStr, CString, c_char};

use crate::boundary::{New, Out, Released, Void};

/// `text` for C, which cannot hold a zero byte.
pub fn c_string(text: impl AsRef<str>) -> CString {
    CString::new(text.as_ref().replace('\0', "\u{fffd}")).expect("the zeros are gone")
}

/// Values by key, sorted.
#[derive(Default)]
pub struct Pairs {
    pairs: Vec<[CString; 2]>,
    /// The addresses of the keys and of the values, as C reads them.
    columns: [Vec<usize>; 2],
}

objects!(Pairs = "OrtKeyValuePairs");

impl Pairs {
    pub const EMPTY: Self = Self { pairs: Vec::new(), columns: [Vec::new(), Vec::new()] };

    pub fn of(pairs: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>) -> Self {
        let mut all = Self::EMPTY;
        pairs.into_iter().for_each(|(key, value)| all.set(&c_string(key), Some(&c_string(value))));
        all
    }

    pub fn get(&self, key: &CStr) -> Option<&CStr> {
        self.pairs.iter().find(|[own, _]| **own == *key).map(|[_, value]| &**value)
    }

    /// Adds, replaces or removes the value of `key`.
    pub fn set(&mut self, key: &CStr, value: Option<&CStr>) {
        let pair = value.map(|value| [key.into(), value.into()]);
        let start = self.pairs.partition_point(|[own, _]| **own < *key);
        self.pairs.splice(start..start + usize::from(self.get(key).is_some()), pair);
        self.columns =
            [0, 1].map(|side| self.pairs.iter().map(|own| own[side].as_ptr().expose_provenance()).collect());
    }
}

entries! { OrtApi;
    fn CreateKeyValuePairs(out: New<Pairs>) -> Void {
        out.give(Pairs::EMPTY);
        Void
    }
    fn AddKeyValuePair(pairs: &mut Pairs, key: &CStr, value: &CStr) -> Void {
        pairs.set(key, Some(value).filter(|_| !key.is_empty()));
        Void
    }
    fn RemoveKeyValuePair(pairs: &mut Pairs, key: &CStr) -> Void {
        pairs.set(key, None);
        Void
    }
    fn GetKeyValue(pairs: &Pairs, key: &CStr) -> *const c_char {
        pairs.get(key).map(CStr::as_ptr).unwrap_or_default()
    }
    fn GetKeyValuePairs(
        pairs: &Pairs, keys: Out<*const usize>, values: Out<*const usize>, count: Out<usize>,
    ) -> Void {
        keys.set(pairs.columns[0].as_ptr());
        values.set(pairs.columns[1].as_ptr());
        count.set(pairs.pairs.len());
        Void
    }
    fn ReleaseKeyValuePairs(_pairs: Released<Pairs>) -> Void { Void }
}
