//! Names and figures as people read them.

use std::fmt::{self, Display, Formatter};
use std::time::Duration;

use crate::Location;

/// Whether a character could drive a terminal, start a line or reorder the text around it.
pub fn is_disruptive(character: char) -> bool {
    let is_directional = matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    character.is_control() || is_directional || matches!(character, '\u{2028}' | '\u{2029}')
}

/// `text` on one line, with [disruptive](is_disruptive) characters escaped, so that a name in a model stays a name.
pub fn harmless(text: impl Display) -> String {
    let (text, mut safe) = (text.to_string(), String::new());
    for character in text.chars() {
        if is_disruptive(character) { safe.extend(character.escape_default()) } else { safe.push(character) }
    }
    safe
}

/// Writes a message about a place, and a line for each note, all [`harmless`].
pub(crate) fn write_message(
    f: &mut Formatter<'_>,
    location: &Location,
    message: &str,
    notes: &[String],
) -> fmt::Result {
    write!(f, "{location}{}", harmless(message))?;
    notes.iter().try_for_each(|note| write!(f, "\n  note: {}", harmless(note)))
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
        assert_eq!(harmless("a\x1b[2Jé\nb\u{202e}ש"), r"a\u{1b}[2Jé\nb\u{202e}ש");
    }
}
