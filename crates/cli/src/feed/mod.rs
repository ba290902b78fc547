//! The inputs of a run: those that the user gives, or ones made up to fit the model.

mod file;
mod fit;
mod made_up;
mod picture;
mod rows;
mod samples;
mod sound;
mod table;

use std::cell::Cell;
use std::fmt::Display;
use std::path::Path;

pub use picture::PictureOptions;
pub use samples::samples;
use sardonyx::model::{Type, ValueInfo};
use sardonyx::{Outputs, Result, Session, Tensor, Value, ValueRef};
use sardonyx_ir::{bail, error};
pub use table::TableOptions;

use self::file::Content;
use crate::arguments::Sources;
use crate::tensors::{self, Named};

/// Tensors by input name, and then the inputs that are not tensors.
#[derive(Default)]
pub struct Feed(pub Vec<(String, Tensor)>, Vec<(String, Value)>);

impl Feed {
    /// Reads each `FILE`, `NAME=FILE` or `NAME=LITERAL`.
    pub fn read(session: &Session, sources: &Sources) -> Result<Self> {
        let (reader, mut feed) = (Reader::new(session, sources), Self::default());
        for argument in &sources.arguments {
            let (name, source) = split(argument);
            reader.read(name, source, &mut feed)?;
        }
        Ok(feed)
    }

    pub fn values(&self) -> impl Iterator<Item = (&str, ValueRef<'_>)> {
        let tensors = self.0.iter().map(|(name, tensor)| (name.as_str(), tensor.into()));
        tensors.chain(self.1.iter().map(|(name, value)| (name.as_str(), value.view())))
    }

    fn has(&self, input: &ValueInfo) -> bool {
        self.values().any(|(name, _)| input.name == name)
    }

    pub fn run(&self, session: &Session) -> Result<Outputs> {
        session.run(self.values())
    }
}

/// The input that an argument names, if it does, and the rest of it.
fn split(argument: &str) -> (Option<&str>, &Path) {
    match argument.split_once('=') {
        Some((name, source)) if !Path::new(argument).exists() => (Some(name), Path::new(source)),
        _ => (None, Path::new(argument)),
    }
}

/// Reads files for one model.
struct Reader<'a> {
    session: &'a Session,
    sources: &'a Sources,
    /// Set after the first file of a folder, whose notes stand for the rest.
    is_quiet: Cell<bool>,
}

impl<'a> Reader<'a> {
    fn new(session: &'a Session, sources: &'a Sources) -> Self {
        Self { session, sources, is_quiet: false.into() }
    }

    /// Says what was assumed.
    fn note(&self, text: impl Display) {
        if !self.is_quiet.get() {
            crate::report::note(text);
        }
    }

    /// The inputs that no argument names, and that a file without names may therefore be for.
    fn unnamed_inputs(&self) -> Vec<&'a ValueInfo> {
        let is_named =
            |input: &ValueInfo| self.sources.arguments.iter().any(|own| split(own).0 == Some(&input.name));
        self.session.inputs().iter().filter(|input| !is_named(input)).collect()
    }

    /// The input that a file with one nameless value is for.
    fn target(&self, name: Option<&str>, source: &Path) -> Result<&'a ValueInfo> {
        match (name, self.session.inputs(), &self.unnamed_inputs()[..]) {
            (Some(name), ..) => self.session.input(name),
            (_, [only], _) | (_, _, &[only]) => Ok(only),
            _ => bail!(InvalidInput, "say which input `{0}` is for, as in NAME={0}", source.display()),
        }
    }

    fn read(&self, name: Option<&str>, source: &Path, feed: &mut Feed) -> Result<()> {
        let named = name.map(|name| self.session.input(name)).transpose()?;
        let literal = name.filter(|_| !source.exists()).zip(source.to_str());
        if let Some(((name, text), tensor)) =
            literal.and_then(|own| Some((own, tensors::parse_literal(own.1)?)))
        {
            let tensor = tensor.map_err(|error| error.while_doing(format_args!("`{name}={text}`")))?;
            return self.add(Some(name), source, vec![(String::new(), tensor)], true, feed);
        }
        let label = if source == "-" { Path::new("standard input") } else { source };
        let in_file = |error: sardonyx::Error| error.in_file(label);
        let target = || self.target(name, source);
        let takes_sequence = target().is_ok_and(|input| matches!(input.r#type, Some(Type::Sequence(_))));
        match file::read(source, takes_sequence).map_err(in_file)? {
            Content::Tensors(found) => self.add(name, source, found, false, feed)?,
            Content::Json(document) if !self.is_record(&document, named) => {
                self.add(name, source, tensors::json::to_named(document).map_err(in_file)?, true, feed)?;
            }
            Content::Json(record) => {
                let columns = rows::of_records(vec![record]).and_then(|table| self.columns(table, named));
                feed.0.extend(columns.map_err(in_file)?);
            }
            Content::Table(table) => feed.0.extend(self.columns(table, named).map_err(in_file)?),
            Content::Picture(bytes) => {
                let input = target()?;
                feed.0.push((input.name.to_string(), self.picture(bytes, input).map_err(in_file)?));
            }
            Content::Sound(bytes) => {
                let input = target()?;
                feed.0.push((input.name.to_string(), self.sound(&bytes, input).map_err(in_file)?));
            }
            Content::Sequence(own, mut items) => {
                let input =
                    self.session.input(&own).ok().filter(|_| name.is_none()).map_or_else(target, Ok)?;
                let value = match &input.r#type {
                    Some(Type::Optional(content))
                        if matches!(content.as_deref(), Some(Type::Tensor(_))) && items.len() == 1 =>
                    {
                        items.remove(0).into()
                    }
                    _ => Vec::from_iter(items.into_iter().map(Value::from)).into(),
                };
                feed.1.push((input.name.to_string(), value));
            }
        }
        Ok(())
    }

    /// Whether an object holds the features of one row, rather than inputs by name.
    fn is_record(&self, document: &serde_json::Value, named: Option<&ValueInfo>) -> bool {
        let is_feature = |(key, value): (&String, &serde_json::Value)| {
            !value.is_array() && self.session.input(key).is_err()
        };
        let has_one_target = named.is_some() || self.unnamed_inputs().len() == 1;
        has_one_target
            && document.as_object().is_some_and(|fields| fields.len() > 1 && fields.iter().all(is_feature))
    }

    /// Adds the tensors of a file, or only the one that is for the input `name`.
    fn add(
        &self,
        name: Option<&str>,
        source: &Path,
        mut found: Named,
        is_text: bool,
        feed: &mut Feed,
    ) -> Result<()> {
        if let Some(name) = name {
            if found.len() != 1 {
                found.retain(|(own, _)| own == name);
            }
            let missing = || error!(InvalidInput, "the file has no tensor `{name}`").in_file(source);
            name.clone_into(&mut found.first_mut().ok_or_else(missing)?.0);
        }
        let is_alone = found.len() == 1;
        for (name, tensor) in found {
            let input = match (self.session.input(&name), self.session.inputs()) {
                (Ok(input), _) => input,
                (_, [only]) if is_alone => only,
                _ if name.is_empty() => self.target(None, source)?,
                (Err(error), _) => return Err(error.in_file(source)),
            };
            let tensor = if is_text { self.with_axes(input, tensor)? } else { tensor };
            feed.0.push((input.name.to_string(), self.converted(input, tensor, is_text)?));
        }
        Ok(())
    }
}
