//! Models, functions, graphs, nodes and attributes, from text to their binary encoding.

use sardonyx_ir::Result;
use sardonyx_ir::model::ValueInfo;
use sardonyx_tensor::{Bytes, claim};

use super::ATTRIBUTE_TYPES;
use super::declarations::is_type;
use super::scanner::{ANGLES, BRACKETS, PARENTHESES, Scanner, is_special_float};
use crate::schema::{ATTRIBUTE_VALUES, attribute, entry, function, graph, model, node, opset};
use crate::wire::{Builder, Rope};
use crate::write::{type_message, value_info_message};

/// The binary form of the model in `text`.
pub fn encode(text: &str) -> Result<Bytes> {
    Ok(Scanner::new(text).model()?.to_vec()?.into())
}

/// How the value after a key in a header is written, and the field that it sets.
#[derive(Clone, Copy)]
enum Setting {
    Int(u32),
    Text(u32),
    Opsets(u32),
    Entries(u32),
}

const MODEL_HEADER: &[(&str, Setting)] = &[
    ("ir_version", Setting::Int(model::IR_VERSION)),
    ("opset_import", Setting::Opsets(model::OPSET_IMPORT)),
    ("producer_name", Setting::Text(model::PRODUCER_NAME)),
    ("producer_version", Setting::Text(model::PRODUCER_VERSION)),
    ("domain", Setting::Text(model::DOMAIN)),
    ("model_version", Setting::Int(model::MODEL_VERSION)),
    ("doc_string", Setting::Text(model::DOC_STRING)),
    ("metadata_props", Setting::Entries(model::METADATA_PROPS)),
];

const FUNCTION_HEADER: &[(&str, Setting)] = &[
    ("domain", Setting::Text(function::DOMAIN)),
    ("overload", Setting::Text(function::OVERLOAD)),
    ("opset_import", Setting::Opsets(function::OPSET_IMPORT)),
    ("doc_string", Setting::Text(function::DOC_STRING)),
];

/// One value of an attribute, or one item of its list.
enum Item {
    Float(f32),
    Int(i64),
    String(String),
    Message(Rope),
}

/// A finished message, whose parent is about to copy it.
fn finished(message: Builder) -> Rope {
    let message = message.finish();
    claim(4 * message.as_slice().map_or(0, <[u8]>::len));
    message
}

impl Scanner<'_> {
    fn model(&mut self) -> Result<Rope> {
        let mut out = self.header(MODEL_HEADER)?;
        out.bytes(model::GRAPH, self.graph()?);
        while !self.is_at_end() {
            out.bytes(model::FUNCTIONS, self.function()?);
        }
        Ok(out.finish())
    }

    /// Starts a message with the settings of `<key: value, …>`, if that comes next.
    fn header(&mut self, settings: &[(&str, Setting)]) -> Result<Builder<'static>> {
        let mut out = Builder::new(None);
        self.optional_list(ANGLES, |text| {
            let Some(&(_, setting)) = settings.iter().find(|(key, _)| *key == text.peek_word()) else {
                let keys = Vec::from_iter(settings.iter().map(|(key, _)| *key));
                return Err(text.expected(format_args!("one of {}", keys.join(", "))));
            };
            text.word("").and_then(|_| text.expect(":"))?;
            match setting {
                Setting::Int(number) => out.int(number, text.number("a whole number")?),
                Setting::Text(number) => out.text(number, &text.string()?),
                Setting::Entries(number) => text.entries(&mut out, number)?,
                Setting::Opsets(number) => text.list(BRACKETS, |text| {
                    let mut import = Builder::new(None);
                    import.text(opset::DOMAIN, &text.string()?);
                    import.int(opset::VERSION, text.expect(":").and_then(|()| text.number("a version"))?);
                    out.bytes(number, import.finish());
                    Ok(())
                })?,
            }
            Ok(())
        })?;
        Ok(out)
    }

    /// Adds `["key" : "value", …]` to a field.
    pub fn entries(&mut self, out: &mut Builder, number: u32) -> Result<()> {
        self.list(BRACKETS, |text| {
            let mut pair = Builder::new(None);
            pair.text(entry::KEY, &text.string()?);
            pair.text(entry::VALUE, &text.expect(":").and_then(|()| text.string())?);
            out.bytes(number, pair.finish());
            Ok(())
        })
    }

    /// `name (inputs) => (outputs) <initializers and declarations> {nodes}`
    fn graph(&mut self) -> Result<Rope> {
        self.nested(|text| {
            let mut out = Builder::new(None);
            out.text(graph::NAME, &text.name()?);
            text.optional_list(PARENTHESES, |text| {
                let input = text.declaration()?;
                out.bytes(graph::INPUT, value_info_message(&input)?);
                text.initializer(&mut out, &input).map(drop)
            })?;
            text.expect("=>")?;
            text.list(PARENTHESES, |text| {
                value_info_message(&text.declaration()?).map(|own| out.bytes(graph::OUTPUT, own))
            })?;
            text.optional_list(ANGLES, |text| {
                let value = text.declaration()?;
                if !text.initializer(&mut out, &value)? {
                    out.bytes(graph::VALUE_INFO, value_info_message(&value)?);
                }
                Ok(())
            })?;
            text.nodes(&mut out, graph::NODE)?;
            Ok(finished(out))
        })
    }

    /// Adds `= {elements}` to a graph as the contents of `value`, and says whether that came next.
    fn initializer(&mut self, out: &mut Builder, value: &ValueInfo) -> Result<bool> {
        let is_given = self.accept("=");
        if is_given {
            out.bytes(graph::INITIALIZER, self.tensor(&value.name, value.r#type.as_ref())?);
        }
        Ok(is_given)
    }

    /// `<header> name <attributes> (inputs) => (outputs) <declarations> {nodes}`
    fn function(&mut self) -> Result<Rope> {
        let mut out = self.header(FUNCTION_HEADER)?;
        out.text(function::NAME, &self.name()?);
        self.optional_list(ANGLES, |text| {
            let name = text.name()?;
            match text.is_at(":") || text.is_at("=") {
                true => out.bytes(function::ATTRIBUTE_PROTO, text.attribute(&name)?),
                false => out.text(function::ATTRIBUTE, &name),
            }
            Ok(())
        })?;
        self.parameters(&mut out, function::INPUT)?;
        self.expect("=>")?;
        self.parameters(&mut out, function::OUTPUT)?;
        self.optional_list(ANGLES, |text| {
            value_info_message(&text.declaration()?).map(|own| out.bytes(function::VALUE_INFO, own))
        })?;
        self.nodes(&mut out, function::NODE)?;
        Ok(finished(out))
    }

    /// A function's inputs or outputs, whose types are kept apart from their names.
    fn parameters(&mut self, out: &mut Builder, number: u32) -> Result<()> {
        self.list(PARENTHESES, |text| {
            let value = text.declaration()?;
            out.text(number, &value.name);
            if value.r#type.is_some() {
                out.bytes(function::VALUE_INFO, value_info_message(&value)?);
            }
            Ok(())
        })
    }

    fn nodes(&mut self, out: &mut Builder, number: u32) -> Result<()> {
        self.expect("{")?;
        while !self.accept("}") {
            if self.is_at_end() {
                return Err(self.expected("a node or `}`"));
            }
            out.bytes(number, self.node()?);
        }
        Ok(())
    }

    /// `[name] outputs = domain.Operator:overload <attributes> (inputs)`. The attributes may also come last.
    fn node(&mut self) -> Result<Rope> {
        let mut out = Builder::new(None);
        self.optional_list(BRACKETS, |text| text.name().map(|name| out.optional_text(node::NAME, &name)))?;
        self.operands(&mut out, node::OUTPUT, "=")?;
        let (mut operator, mut domain) = (self.name()?, Vec::new());
        while self.accept(".") {
            claim(64);
            domain.push(std::mem::replace(&mut operator, self.name()?));
        }
        out.text(node::OP_TYPE, &operator);
        out.optional_text(node::DOMAIN, &domain.join("."));
        if self.accept(":") {
            out.text(node::OVERLOAD, &self.name()?);
        }
        self.attributes(&mut out)?;
        self.expect("(")?;
        self.operands(&mut out, node::INPUT, ")")?;
        self.attributes(&mut out)?;
        Ok(finished(out))
    }

    /// Names up to the mark `end`. Nothing before a comma is a skipped operand.
    fn operands(&mut self, out: &mut Builder, number: u32, end: &str) -> Result<()> {
        while !self.accept(end) {
            claim(0);
            out.text(number, &if self.is_at(",") { "".into() } else { self.name()? });
            if !self.accept(",") && !self.is_at(end) {
                return Err(self.expected(format_args!("`,` or `{end}`")));
            }
        }
        Ok(())
    }

    fn attributes(&mut self, out: &mut Builder) -> Result<()> {
        self.optional_list(ANGLES, |text| {
            let name = text.name()?;
            text.attribute(&name).map(|own| out.bytes(node::ATTRIBUTE, own))
        })
    }

    /// `: type = value` after an attribute's name. The type can mostly be left out.
    fn attribute(&mut self, name: &str) -> Result<Rope> {
        let (mut out, mut kind) = (Builder::new(None), None);
        out.text(attribute::NAME, name);
        if self.accept(":") {
            let known = ATTRIBUTE_TYPES.into_iter().find(|own| *own == self.peek_word());
            kind = Some(known.ok_or_else(|| self.expected("an attribute type such as `int` or `floats`"))?);
            self.word("")?;
        }
        self.expect("=")?;
        let (start, is_list) = (*self, self.is_at("["));
        if self.accept("@") {
            out.text(attribute::REF_ATTR_NAME, &self.name()?);
        } else {
            if let Some(kind) = kind.filter(|kind| kind.ends_with('s') != is_list) {
                return Err(self.expected(format_args!("a value of type `{kind}`")));
            }
            let mut add = |text: &mut Self| text.add_item(&mut out, &mut kind, is_list);
            if is_list { self.list(BRACKETS, add) } else { add(self) }?;
            kind.ok_or_else(|| start.error("an empty list needs a type, as in `axes: ints = []`"))?;
        }
        if let Some(index) = ATTRIBUTE_TYPES.iter().position(|own| Some(*own) == kind) {
            out.int(attribute::TYPE, index as i64 + 1);
        }
        Ok(finished(out))
    }

    /// Adds a value to an attribute, whose type is `kind` if that is known. Otherwise the value sets it.
    fn add_item(&mut self, out: &mut Builder, kind: &mut Option<&'static str>, is_list: bool) -> Result<()> {
        let (start, wanted) = (*self, kind.map(|kind| kind.trim_end_matches('s')));
        let (found, item) = self.item(wanted == Some("float"))?;
        if let Some(wanted) = wanted.filter(|wanted| *wanted != found) {
            return Err(start.expected(format_args!("a value of type `{wanted}`")));
        }
        let is_its_type = |own: &&str| own.strip_prefix(found) == Some(if is_list { "s" } else { "" });
        let index = ATTRIBUTE_TYPES.iter().position(is_its_type).unwrap_or_default();
        *kind = Some(ATTRIBUTE_TYPES[index]);
        match (ATTRIBUTE_VALUES[index], item) {
            (number, Item::Float(value)) => out.float(number, value),
            (number, Item::Int(value)) => out.int(number, value),
            (number, Item::String(value)) => out.text(number, &value),
            (number, Item::Message(value)) => out.bytes(number, value),
        }
        Ok(())
    }

    /// A value, and the name of its type. A whole number is an `int` unless a float is wanted.
    fn item(&mut self, wants_float: bool) -> Result<(&'static str, Item)> {
        let word = self.peek_word();
        if is_type(word) {
            let declared = self.r#type()?;
            let name = if self.peek_word().is_empty() { "" } else { self.word("")? };
            return Ok(match self.accept("=") || self.is_at("{") || !name.is_empty() {
                true => ("tensor", Item::Message(self.tensor(name, Some(&declared))?)),
                false => ("type_proto", Item::Message(type_message(&declared, None)?)),
            });
        }
        let is_whole = self.peek_number().trim_start_matches('-').bytes().all(|byte| byte.is_ascii_digit());
        Ok(match word {
            "" if self.is_at("\"") => ("string", Item::String(self.string()?.into_owned())),
            "" if is_whole && !wants_float => {
                ("int", Item::Int(self.number("a value, or a number that fits in 64 bits")?))
            }
            _ if word.is_empty() || is_special_float(word) => ("float", Item::Float(self.float()?)),
            _ => ("graph", Item::Message(self.graph()?)),
        })
    }
}
