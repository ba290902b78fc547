//! The results of a run.

use std::sync::Arc;

use sardonyx_ir::{Name, Result, error, unknown_name};
use sardonyx_tensor::{Tensor, Value};

/// A run's outputs, in the model's order.
#[derive(Clone, Debug, PartialEq)]
pub struct Outputs {
    pub(super) names: Arc<[Name]>,
    pub(super) values: Vec<Value>,
}

impl Outputs {
    /// The output called `name`.
    pub fn get(&self, name: &str) -> Result<&Value> {
        let found = self.iter().find(|(own, _)| *own == name).map(|(_, value)| value);
        found.ok_or_else(|| unknown_name("output", name, self.iter().map(|(own, _)| own)))
    }

    /// The output called `name`, which must be a tensor.
    pub fn tensor(&self, name: &str) -> Result<&Tensor> {
        self.get(name)?.tensor().map_err(|cause| error!(InvalidInput, "output `{name}`: {cause}"))
    }

    /// Each output with its name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.names.iter().map(Name::as_str).zip(&self.values)
    }

    /// The outputs alone.
    pub fn into_values(self) -> Vec<Value> {
        self.values
    }
}
