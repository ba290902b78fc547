//! The arguments that several commands share.

use std::path::PathBuf;

use clap::Args;
use sardonyx::{Optimization, Result, Session, SessionOptions};

/// Which model to run, and how.
#[derive(Args)]
pub struct SessionArguments {
    /// The ONNX file
    pub model: PathBuf,
    #[command(flatten)]
    threads: ThreadArguments,
    /// Run every node as it is written, with no fusion
    #[arg(long)]
    no_optimize: bool,
}

impl SessionArguments {
    pub fn options(&self) -> SessionOptions {
        let optimization = if self.no_optimize { Optimization::None } else { Optimization::All };
        self.threads.options().optimization(optimization)
    }

    pub fn load(&self) -> Result<Session> {
        let _spinner = crate::report::spinner("loading");
        self.options().load(&self.model)
    }
}

/// Values for the model's inputs.
#[derive(Args)]
pub struct InputArguments {
    #[command(flatten)]
    pub inputs: Sources,
}

/// Where inputs come from, and how their files are read.
#[derive(Args)]
pub struct Sources {
    /// Inputs from a .npz, .npy, .safetensors, .pb, .json, .jsonl, .csv, .png, .jpg or .wav file, from standard
    /// input (-), or written out as NAME=[1,2,3]
    #[arg(short = 'i', long = "input", value_name = "[NAME=]FILE")]
    pub arguments: Vec<String>,
    #[command(flatten)]
    pub table: crate::feed::TableOptions,
    #[command(flatten)]
    pub picture: crate::feed::PictureOptions,
    /// Resample sound to the rate that the model expects [default: the file's own]
    #[arg(long, value_name = "HZ", value_parser = clap::value_parser!(u32).range(100..=768_000), help_heading = "Sound")]
    pub sample_rate: Option<u32>,
}

/// The threads of a command that runs several models.
#[derive(Args)]
pub struct ThreadArguments {
    /// Threads for each run [default: one for each physical core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    threads: Option<u16>,
}

impl ThreadArguments {
    pub fn options(&self) -> SessionOptions {
        SessionOptions::new().threads(self.threads.map_or(0, usize::from))
    }
}

/// Sizes for the model's open dimensions.
#[derive(Args)]
pub struct DimArguments {
    /// The size of a named dimension; one with no name is INPUT_AXIS, such as x_0
    #[arg(short, long = "dim", value_name = "NAME=SIZE", value_parser = parse_dim)]
    pub dims: Vec<(String, usize)>,
}

fn parse_dim(text: &str) -> Result<(String, usize), String> {
    let (name, size) = text.rsplit_once('=').ok_or("expected NAME=SIZE, such as batch_size=8")?;
    let size = size.trim().parse::<u32>().map_err(|_| format!("`{size}` is not a size"))?;
    Ok((name.trim().to_owned(), size as usize))
}
