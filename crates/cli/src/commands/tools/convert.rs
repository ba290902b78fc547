//! `sardonyx convert`.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use sardonyx::tools::{self, ConvertOptions, ExternalData, SaveOptions, Summary};
use sardonyx::{Model, Result};
use sardonyx_ir::{ensure, error, imported_version};
use serde_json::json;

use super::inspect::{required_inputs, value_json};
use crate::arguments::DimArguments;
use crate::report::{bytes, print, print_json, spinner};

/// Change a model's opset, dimensions or names, or where its weights are
#[derive(Args)]
#[command(after_help = "Examples:
  sardonyx convert model.onnx -o new.onnx --opset 21
  sardonyx convert model.onnx -o fixed.onnx -d batch_size=1 --rename input_ids=tokens
  sardonyx convert model.onnx -o any.onnx --dynamic image:0=batch --weights outside")]
pub struct Convert {
    /// The ONNX file
    model: PathBuf,
    #[command(flatten)]
    destination: Destination,
    /// The opset of the standard domain to move to, up or down
    #[arg(long, value_name = "N")]
    opset: Option<u32>,
    #[command(flatten)]
    dims: DimArguments,
    /// Let an axis of an input have any size, and give it a name
    #[arg(long, value_name = "INPUT:AXIS=NAME", value_parser = parse_axis)]
    dynamic: Vec<(String, usize, String)>,
    /// Rename an input or an output
    #[arg(long, value_name = "OLD=NEW", value_parser = parse_pair)]
    rename: Vec<(String, String)>,
    /// Describe the result as JSON
    #[arg(long)]
    json: bool,
}

pub fn parse_pair(text: &str) -> Result<(String, String), String> {
    text.rsplit_once('=')
        .map(|(a, b)| (a.to_owned(), b.to_owned()))
        .ok_or_else(|| "expected two names with = between them".to_owned())
}

fn parse_axis(text: &str) -> Result<(String, usize, String), String> {
    let parts = text.rsplit_once('=').and_then(|(place, name)| {
        let (input, axis) = place.rsplit_once(':')?;
        Some((input.to_owned(), axis.parse().ok()?, name.to_owned()))
    });
    parts.ok_or_else(|| "expected INPUT:AXIS=NAME, such as image:0=batch".to_owned())
}

/// Where to write a model.
#[derive(Args)]
pub struct Destination {
    /// Where to write the result, which may be the model itself
    #[arg(short, long, value_name = "OUT.onnx")]
    output: PathBuf,
    /// Where its weights go [default: as they were, unless that passes 2 GiB]
    #[arg(long, value_enum, value_name = "WHERE")]
    weights: Option<Place>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Place {
    /// In the model's file
    Inside,
    /// In OUT.onnx.data
    Outside,
}

impl Destination {
    /// Fails before long work if its result could not be written.
    pub fn check(&self) -> Result<()> {
        let folder = self.output.parent().filter(|folder| !folder.as_os_str().is_empty());
        let is_writable = folder.is_none_or(|folder| folder.is_dir()) && !self.output.is_dir();
        is_writable.then_some(()).ok_or_else(|| {
            error!(Io, "expected the name of a file in a folder that exists").in_file(&self.output)
        })
    }

    /// Gives the bytes that the model then takes.
    pub fn save(&self, model: &Model) -> Result<u64> {
        let place = match self.weights {
            None => ExternalData::Auto,
            Some(Place::Outside) => ExternalData::OneFile(format!(
                "{}.data",
                self.output.file_name().unwrap_or_default().display()
            )),
            Some(Place::Inside) => {
                let size = Summary::of(model).weight_bytes();
                ensure!(
                    size < 1 << 31,
                    Limit,
                    "the weights take {}, and other tools read no model file above 2 GiB",
                    bytes(size)
                );
                ExternalData::Inline
            }
        };
        tools::save(model, &self.output, &SaveOptions::default().external_data(place))?;
        super::size_on_disk(&self.output)
    }

    /// Saves a model, and says what it takes and gives.
    pub fn save_and_describe(&self, model: &Model, json: bool) -> Result<()> {
        let (size, opset) = (self.save(model)?, imported_version(&model.opsets, ""));
        let (inputs, outputs) = (required_inputs(model), Vec::from_iter(&model.graph.outputs));
        if json {
            let [inputs, outputs] =
                [inputs, outputs].map(|all| Vec::from_iter(all.into_iter().map(value_json)));
            return print_json(&json!({"opset": opset, "bytes": size, "inputs": inputs, "outputs": outputs}));
        }
        let opset = opset.map(|opset| format!("opset {opset}, ")).unwrap_or_default();
        print(format_args!("{}: {opset}{}", self.output.display(), bytes(size)))?;
        inputs.iter().try_for_each(|input| print(format_args!("  input  {input}")))?;
        outputs.iter().try_for_each(|output| print(format_args!("  output {output}")))
    }
}

impl Convert {
    pub fn execute(self) -> Result<()> {
        let working = spinner("converting");
        let options = self.opset.into_iter().fold(ConvertOptions::new(), ConvertOptions::opset);
        let options = self.dims.dims.iter().fold(options, |all, (name, size)| all.dim(name, *size));
        let options =
            self.dynamic.iter().fold(options, |all, (input, axis, name)| all.dynamic(input, *axis, name));
        let options = self.rename.iter().fold(options, |all, (old, new)| all.rename(old, new));
        let model = tools::convert(&tools::load(&self.model)?, &options)
            .map_err(|error| error.in_file(&self.model))?;
        drop(working);
        self.destination.save_and_describe(&model, self.json)
    }
}
