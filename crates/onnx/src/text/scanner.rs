//! The words, numbers, strings and marks of the text.

use std::borrow::Cow;
use std::fmt::Display;
use std::str::FromStr;

use sardonyx_ir::{Error, ErrorKind, Result};
use sardonyx_tensor::claim;

/// A position in a text. White space and `#` comments before it have been skipped.
#[derive(Clone, Copy)]
pub(super) struct Scanner<'a> {
    whole: &'a str,
    rest: &'a str,
    /// The graphs and types that enclose the position.
    depth: usize,
}

fn is_word_part(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

/// Whether `text` needs no quotes to be read as one word.
pub(super) fn is_word(text: &str) -> bool {
    text.chars().all(is_word_part) && text.starts_with(|first: char| !first.is_ascii_digit())
}

/// Whether a word is one of the floats that have no digits.
pub(super) fn is_special_float(word: &str) -> bool {
    ["inf", "infinity", "nan"].iter().any(|special| word.eq_ignore_ascii_case(special))
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a str) -> Self {
        let whole = text.strip_prefix('\u{feff}').unwrap_or(text);
        let mut scanner = Self { whole, rest: whole, depth: 0 };
        scanner.take(0);
        scanner
    }

    /// Moves past the next `len` bytes, and gives them.
    fn take(&mut self, len: usize) -> &'a str {
        let taken;
        (taken, self.rest) = self.rest.split_at(len);
        self.rest = self.rest.trim_start();
        while self.rest.starts_with('#') {
            self.rest =
                self.rest.trim_start_matches(|character| !matches!(character, '\n' | '\r')).trim_start();
        }
        taken
    }

    /// Puts this position in front of an error's message.
    pub fn locate(&self, error: Error) -> Error {
        let before = &self.whole[..self.whole.len() - self.rest.len()];
        let column = before.chars().rev().take_while(|&character| character != '\n').count();
        error.while_doing(format_args!("line {}, column {}", before.matches('\n').count() + 1, column + 1))
    }

    pub fn error(&self, message: impl Display) -> Error {
        self.locate(Error::new(ErrorKind::Format, message.to_string()))
    }

    pub fn expected(&self, what: impl Display) -> Error {
        let word = self.rest.split(|character| !is_word_part(character) && !".-".contains(character)).next();
        match (word.filter(|word| !word.is_empty()), self.rest.chars().next()) {
            (Some(word), _) => self.error(format_args!("expected {what}, found `{word:.40}`")),
            (_, Some(mark)) => self.error(format_args!("expected {what}, found `{mark}`")),
            _ => self.error(format_args!("expected {what}, found the end of the text")),
        }
    }

    pub fn is_at_end(&self) -> bool {
        self.rest.is_empty()
    }

    pub fn is_at(&self, mark: &str) -> bool {
        self.rest.starts_with(mark)
    }

    /// Moves past `mark` if it comes next.
    pub fn accept(&mut self, mark: &str) -> bool {
        self.is_at(mark) && !self.take(mark.len()).is_empty()
    }

    pub fn expect(&mut self, mark: &str) -> Result<()> {
        if self.accept(mark) { Ok(()) } else { Err(self.expected(format_args!("`{mark}`"))) }
    }

    /// The word that comes next, which is empty if none does.
    pub fn peek_word(&self) -> &'a str {
        let word = self.rest.split(|character| !is_word_part(character)).next();
        word.filter(|word| is_word(word)).unwrap_or_default()
    }

    /// Moves past the next word. `what` says what it should be, if there is none.
    pub fn word(&mut self, what: &str) -> Result<&'a str> {
        match self.peek_word().len() {
            0 => Err(self.expected(what)),
            len => Ok(self.take(len)),
        }
    }

    /// Text in double quotes, in which a backslash makes the next character plain.
    pub fn string(&mut self) -> Result<Cow<'a, str>> {
        if !self.is_at("\"") {
            return Err(self.expected("a string in double quotes"));
        }
        let mut is_escaped = false;
        let len = self.rest[1..].find(|character| {
            let ends = character == '"' && !is_escaped;
            is_escaped = character == '\\' && !is_escaped;
            ends
        });
        let len = len.ok_or_else(|| self.error("this string has no closing quote"))?;
        let quoted = &self.take(len + 2)[1..=len];
        claim(4 * len);
        if !quoted.contains('\\') {
            return Ok(quoted.into());
        }
        let is_kept = |&character: &char| {
            is_escaped = character == '\\' && !is_escaped;
            !is_escaped
        };
        Ok(quoted.chars().filter(is_kept).collect::<String>().into())
    }

    /// A word, or any string.
    pub fn name(&mut self) -> Result<Cow<'a, str>> {
        if self.is_at("\"") { self.string() } else { self.word("a name").map(Cow::from) }
    }

    /// The text that would be read as a number.
    pub fn peek_number(&self) -> &'a str {
        self.rest
            .split(|character| !is_word_part(character) && !".+-".contains(character))
            .next()
            .unwrap_or_default()
    }

    /// A number of type `T`, which `what` names.
    pub fn number<T: FromStr>(&mut self, what: &str) -> Result<T> {
        let number = self.peek_number().parse().map_err(|_| self.expected(what))?;
        self.take(self.peek_number().len());
        Ok(number)
    }

    /// Like [`Self::number`], but one that is too large for `T` is an error rather than an infinity.
    pub fn float<T: FromStr + Into<f64> + Copy>(&mut self) -> Result<T> {
        let (start, number) = (*self, self.number::<T>("a number")?);
        match number.into().is_finite()
            || is_special_float(start.peek_number().trim_start_matches(['+', '-']))
        {
            true => Ok(number),
            false => Err(start.error("this number is too large for its type")),
        }
    }

    /// Items between two marks, with commas between them and perhaps after them.
    pub fn list(
        &mut self,
        [open, close]: [&str; 2],
        mut item: impl FnMut(&mut Self) -> Result<()>,
    ) -> Result<()> {
        self.expect(open)?;
        while !self.accept(close) {
            claim(0);
            item(self)?;
            if !self.accept(",") && !self.is_at(close) {
                return Err(self.expected(format_args!("`,` or `{close}`")));
            }
        }
        Ok(())
    }

    /// A [list](Self::list), if its opening mark comes next.
    pub fn optional_list(
        &mut self,
        marks: [&str; 2],
        item: impl FnMut(&mut Self) -> Result<()>,
    ) -> Result<()> {
        if self.is_at(marks[0]) { self.list(marks, item) } else { Ok(()) }
    }

    /// Runs `parse` one level deeper. Every cycle in the grammar passes through here.
    pub fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        crate::read::check_depth(self.depth).map_err(|error| self.locate(error))?;
        self.depth += 1;
        let result = parse(self);
        self.depth -= 1;
        result
    }
}

pub(super) const PARENTHESES: [&str; 2] = ["(", ")"];
pub(super) const BRACKETS: [&str; 2] = ["[", "]"];
pub(super) const BRACES: [&str; 2] = ["{", "}"];
pub(super) const ANGLES: [&str; 2] = ["<", ">"];
