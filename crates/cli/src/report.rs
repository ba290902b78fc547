//! Writing results and messages for people.

use std::fmt::Display;
use std::io::{ErrorKind, IsTerminal, Write};
use std::path::Path;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use sardonyx::{Error, Result};
use sardonyx_ir::error;
pub use sardonyx_ir::text::{bytes, time};
use sardonyx_ir::text::{harmless, is_disruptive};

/// Writes one line of results, whatever the names in it hold. A reader that has gone away, as `head` does, is no error.
pub fn print(line: impl Display) -> Result<()> {
    match writeln!(std::io::stdout(), "{}", harmless(line)) {
        Err(cause) if cause.kind() != ErrorKind::BrokenPipe => {
            Err(error!(Io, "cannot write the results: {cause}"))
        }
        _ => Ok(()),
    }
}

/// Writes a text of several lines, whose maker has kept each name in it on one.
pub fn print_lines(text: impl Display) -> Result<()> {
    text.to_string().lines().try_for_each(print)
}

/// Writes results for a program to read.
pub fn print_json(value: &serde_json::Value) -> Result<()> {
    // JSON escapes only the lowest control characters by itself.
    let escape =
        |c: char| if is_disruptive(c) && c != '\n' { format!("\\u{:04x}", c as u32) } else { c.into() };
    print_lines(format!("{value:#}").chars().map(escape).collect::<String>())
}

/// Writes results to a file, which holds the old ones until the new ones are whole.
pub fn write_file(path: &Path, contents: &[u8]) -> Result<()> {
    sardonyx_onnx::write_atomically(path, |file| {
        file.write_all(contents).map_err(|cause| Error::io(path, &cause))
    })
}

fn message(label: &str, colour: u8, text: &dyn Display) {
    let mut stderr = std::io::stderr();
    let is_coloured =
        stderr.is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let label = if is_coloured { format!("\x1b[1;{colour}m{label}\x1b[0m") } else { label.to_owned() };
    let _ = writeln!(stderr, "{label}: {text}");
}

pub fn error(error: &Error) {
    message("error", 31, error);
}

pub fn note(text: impl Display) {
    message("note", 36, &harmless(text));
}

/// A spinner on standard error, if that is a terminal, which disappears when it is dropped.
pub fn spinner(doing: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner} {msg} {elapsed}")
        .unwrap_or_else(|_| ProgressStyle::default_spinner());
    let spinner = ProgressBar::new_spinner()
        .with_style(style)
        .with_message(doing)
        .with_finish(ProgressFinish::AndClear);
    if !spinner.is_hidden() {
        spinner.enable_steady_tick(Duration::from_millis(250));
    }
    spinner
}

/// A bar on standard error for work in stages. Where that is no terminal, each stage gets a line instead.
pub struct Progress(ProgressBar);

impl Progress {
    pub fn new() -> Self {
        let style = ProgressStyle::with_template("{spinner} {msg} {bar:30} {pos}/{len} {elapsed}");
        let bar = spinner("starting");
        Self(bar.with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar())))
    }

    pub fn show(&self, stage: &str, done: usize, total: usize) {
        if self.0.is_hidden() && self.0.message() != stage {
            let _ = writeln!(std::io::stderr(), "{stage}…");
        }
        self.0.set_message(stage.to_owned());
        self.0.set_length(total as u64);
        self.0.set_position(done as u64);
    }
}

/// Prints rows in columns, of which the first is set to the left and the others to the right.
pub fn print_table(rows: &[Vec<String>]) -> Result<()> {
    let rows = Vec::from_iter(rows.iter().map(|row| Vec::from_iter(row.iter().map(harmless))));
    let width = |column: usize| {
        rows.iter().filter_map(|row| Some(row.get(column)?.chars().count())).max().unwrap_or(0)
    };
    let widths = Vec::from_iter((0..rows.first().map_or(0, Vec::len)).map(|column| width(column).min(100)));
    rows.iter().try_for_each(|row| {
        let cells = row.iter().zip(&widths).enumerate().map(|(column, (cell, &width))| match column {
            0 => format!("{cell:width$}"),
            _ => format!("  {cell:>width$}"),
        });
        print(cells.collect::<String>().trim_end())
    })
}

/// A number in a few digits.
pub fn number(value: f64) -> String {
    if value == 0.0 || (1e-3..1e6).contains(&value.abs()) {
        format!("{value:.4}")
    } else {
        format!("{value:.3e}")
    }
}
