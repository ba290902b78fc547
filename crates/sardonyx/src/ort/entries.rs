//! Configuration entries: those of ONNX Runtime that mean something here, and Sardonyx's own options under `sardonyx.`.

use std::collections::BTreeMap;

use sardonyx_ir::{Result, bail, error};

use crate::SessionOptions;

/// Values by key, both as text.
pub type Entries = BTreeMap<String, String>;

type Setter = fn(SessionOptions, Setting<'_>) -> Result<SessionOptions>;

/// Sardonyx's own options. Each is the entry `sardonyx.NAME`, and in Python also the attribute `NAME`.
const OWN: &[(&str, Setter)] = &[
    ("cache", |options, value| Ok(options.cache(value.text))),
    ("cache_limit", |options, value| Ok(options.cache_limit(value.number()?))),
    ("copy_files", |options, value| Ok(options.copy_files(value.flag()?))),
    ("half_precision_cache", |options, value| Ok(options.half_precision_cache(value.flag()?))),
    ("last_token_only", |options, value| Ok(options.last_token_only(value.names()?))),
    ("skip_padding", |options, value| Ok(options.skip_padding(value.flag()?))),
    ("strict_dim_names", |options, value| Ok(options.strict_dim_names(value.flag()?))),
];

const PREFIX: &str = "sardonyx.";
pub(super) const WEIGHTS_FOLDER: &str = "session.model_external_initializers_file_folder_path";
pub(super) const SAVED_FORMAT: &str = "session.save_model_format";
pub(super) const SAVED_WEIGHTS_FILE: &str = "session.optimized_model_external_initializers_file_name";
pub(super) const SAVED_WEIGHTS_FROM: &str = "session.optimized_model_external_initializers_min_size_in_bytes";
pub(super) const SHRINK: &str = "memory.enable_memory_arena_shrinkage";

/// The value of an entry.
#[derive(Clone, Copy)]
pub(super) struct Setting<'a> {
    key: &'a str,
    text: &'a str,
}

impl<'a> Setting<'a> {
    pub fn of(entries: &'a Entries, key: &str) -> Option<Self> {
        entries.get_key_value(key).map(|(key, text)| Self { key, text })
    }

    pub fn flag(self) -> Result<bool> {
        match self.text {
            "1" | "true" => Ok(true),
            "0" | "false" => Ok(false),
            text => bail!(InvalidInput, "the entry `{}` must be 0 or 1, not `{text}`", self.key),
        }
    }

    pub fn number(self) -> Result<u64> {
        let Self { key, text } = self;
        text.parse().map_err(|_| error!(InvalidInput, "the entry `{key}` must be a number, not `{text}`"))
    }

    /// Names between commas, or a JSON array of them.
    fn names(self) -> Result<Vec<String>> {
        if !self.text.starts_with('[') {
            return Ok(self
                .text
                .split(',')
                .map(str::trim)
                .filter(|name| !name.is_empty())
                .map(Into::into)
                .collect());
        }
        let wrong = |cause| error!(InvalidInput, "the entry `{}` is no list of names: {cause}", self.key);
        serde_json::from_str(self.text).map_err(wrong)
    }
}

/// The names of Sardonyx's own options.
pub fn own_options() -> impl Iterator<Item = &'static str> {
    OWN.iter().map(|&(name, _)| name)
}

/// `options` with each of Sardonyx's own options that `entries` have.
pub(super) fn apply(entries: &Entries, options: SessionOptions) -> Result<SessionOptions> {
    OWN.iter().try_fold(options, |options, (name, set)| {
        match Setting::of(entries, &format!("{PREFIX}{name}")) {
            Some(value) => set(options, value),
            None => Ok(options),
        }
    })
}

/// A warning about `key` if it seems meant for an entry that has an effect, but is not that entry's. ONNX Runtime has
/// hundreds of keys that mean nothing here, so any other passes.
pub fn misspelling(key: &str) -> Option<String> {
    let followed = [WEIGHTS_FOLDER, SAVED_FORMAT, SAVED_WEIGHTS_FILE, SAVED_WEIGHTS_FROM, SHRINK];
    let known = own_options().map(|name| format!("{PREFIX}{name}")).chain(followed.map(String::from));
    let (distance, nearest) = known.map(|own| (strsim::damerau_levenshtein(key, &own), own)).min()?;
    let is_doubtful = distance <= 2 || key.starts_with(PREFIX) || nearest.strip_prefix(PREFIX) == Some(key);
    let key = key.escape_debug();
    (distance > 0 && is_doubtful)
        .then(|| format!("the entry `{key}` is unknown and ignored; did you mean `{nearest}`?"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_keys_that_nearly_have_an_effect_are_doubted() {
        for key in ["sardonyx.skip_pading", "sardonix.skip_padding", "sardonyx.padding", "skip_padding"] {
            assert!(misspelling(key).unwrap().ends_with("did you mean `sardonyx.skip_padding`?"), "{key}");
        }
        for key in
            ["sardonyx.skip_padding", SHRINK, "session.load_model_format", "session.intra_op.allow_spinning"]
        {
            assert_eq!(misspelling(key), None);
        }
    }

    #[test]
    fn values_are_read_strictly() {
        let setting = |text| Setting { key: "k", text };
        assert_eq!(setting("a, b,").names().unwrap(), ["a", "b"]);
        assert_eq!(setting(r#"["a,b"]"#).names().unwrap(), ["a,b"]);
        assert_eq!(setting("yes").flag().unwrap_err().message(), "the entry `k` must be 0 or 1, not `yes`");
    }
}
