//! Symbolic shapes, input limits and forecasts.

mod cost;
mod list;

use clap::Subcommand;
use sardonyx::Result;
use sardonyx::shapes::{Descriptor, Dim};
use serde_json::{Value, json};

#[derive(Subcommand)]
pub enum Command {
    Shapes(list::Shapes),
    Cost(cost::Cost),
}

impl Command {
    pub fn execute(self) -> Result<()> {
        match self {
            Self::Shapes(command) => command.execute(),
            Self::Cost(command) => command.execute(),
        }
    }
}

/// A number, or the text of a formula.
fn dim_json(dim: &Dim) -> Value {
    dim.as_const().map_or_else(|| dim.to_string().into(), Value::from)
}

fn value_json(name: &str, descriptor: &Descriptor) -> Value {
    let shape = descriptor.shape().map(|shape| Vec::from_iter(shape.iter().map(dim_json)));
    let dtype = descriptor.dtype().map(|dtype| dtype.name());
    json!({"name": name, "type": descriptor.to_string(), "dtype": dtype, "shape": shape})
}
