//! Writing results and messages for people.

use std::fmt::Display;
use std::io::{ErrorKind, IsTerminal, Write};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use sardonyx::{Error, Result};
use sardonyx_ir::error;

/// `text` with its control characters escaped, so that a name in a model cannot drive the terminal.
fn harmless(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() && character != '\n' {
            safe.extend(character.escape_default())
        } else {
            safe.push(character)
        }
    }
    safe
}

/// Writes a line of results. A reader that has gone away, as `head` does, is no error.
pub fn print(line: impl Display) -> Result<()> {
    match writeln!(std::io::stdout(), "{}", harmless(&line.to_string())) {
        Err(cause) if cause.kind() != ErrorKind::BrokenPipe => {
            Err(error!(Io, "cannot write the results: {cause}"))
        }
        _ => Ok(()),
    }
}

/// Writes results for a program to read.
pub fn print_json(value: &serde_json::Value) -> Result<()> {
    // JSON leaves the upper control characters as they are, and has its own escape for them.
    let escape =
        |c: char| if c.is_control() && c != '\n' { format!("\\u{:04x}", c as u32) } else { c.into() };
    print(format!("{value:#}").chars().map(escape).collect::<String>())
}

fn message(label: &str, colour: u8, text: &dyn Display) {
    let (mut stderr, text) = (std::io::stderr(), harmless(&text.to_string()));
    let is_coloured =
        stderr.is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let label = if is_coloured { format!("\x1b[1;{colour}m{label}\x1b[0m") } else { label.to_owned() };
    let _ = writeln!(stderr, "{label}: {text}");
}

pub fn error(error: &Error) {
    message("error", 31, error);
}

pub fn note(text: impl Display) {
    message("note", 36, &text);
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

/// A time with three significant digits and its unit.
pub fn time(duration: Duration) -> String {
    let seconds = duration.as_secs_f64();
    let (unit, scale) = [("s", 1.0), ("ms", 1e3)]
        .into_iter()
        .find(|(_, scale)| seconds * scale >= 1.0)
        .unwrap_or(("µs", 1e6));
    significant(seconds * scale, unit)
}

/// A size with three significant digits and its binary unit.
pub fn bytes(count: u64) -> String {
    match count.checked_ilog2().unwrap_or(0) / 10 {
        0 => format!("{count} B"),
        power => significant(
            count as f64 / (1u64 << (10 * power)) as f64,
            ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power as usize - 1],
        ),
    }
}

fn significant(value: f64, unit: &str) -> String {
    let decimals = usize::from(value < 100.0) + usize::from(value < 10.0);
    format!("{value:.decimals$} {unit}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_have_three_digits_and_a_unit() {
        let times = [1_234, 12_340_000, 123_400_000_000].map(|nanos| time(Duration::from_nanos(nanos)));
        assert_eq!(times, ["1.23 µs", "12.3 ms", "123 s"]);
        assert_eq!([0, 1023, 1536, 3 << 30].map(bytes), ["0 B", "1023 B", "1.50 KiB", "3.00 GiB"]);
    }

    #[test]
    fn escape_sequences_in_names_are_shown_and_not_obeyed() {
        assert_eq!(harmless("a\x1b[2Jé\nb"), "a\\u{1b}[2Jé\nb");
    }
}
