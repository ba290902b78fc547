//! Types and typed names, in both directions.

use std::fmt::{self, Display, Formatter};

use sardonyx_ir::model::{DeclaredDim, TensorType, Type, ValueInfo};
use sardonyx_ir::{Name, Result};
use sardonyx_tensor::{DType, try_push};

use super::scanner::{BRACKETS, Scanner, is_special_float, is_word};

const CONTAINERS: [&str; 5] = ["seq", "map", "optional", "sparse_tensor", "opaque"];
const UNDEFINED: &str = "undefined";

/// `Some(None)` is the element type that is left undefined.
fn element_type(word: &str) -> Option<Option<DType>> {
    let known = DType::ALL.iter().find(|dtype| dtype.onnx_name() == word);
    if word == UNDEFINED { Some(None) } else { known.map(|&dtype| Some(dtype)) }
}

/// Whether a word begins a type.
pub(super) fn is_type(word: &str) -> bool {
    element_type(word).is_some() || CONTAINERS.contains(&word)
}

impl Scanner<'_> {
    fn element_type(&mut self) -> Result<Option<DType>> {
        let dtype = element_type(self.peek_word())
            .ok_or_else(|| self.expected("a type such as `float` or `int64`"))?;
        self.word("").map(|_| dtype)
    }

    /// `float` is a scalar, and `float[]` has any rank.
    fn tensor_type(&mut self) -> Result<TensorType> {
        let (dtype, has_axes, mut shape) = (self.element_type()?, self.is_at("["), Vec::new());
        self.optional_list(BRACKETS, |text| {
            let dim = match text.accept("?") {
                true => DeclaredDim::Unknown,
                false if text.is_at("\"") || !text.peek_word().is_empty() => (*text.name()?).into(),
                false => DeclaredDim::Size(text.number("a size, a name or `?`")?),
            };
            Ok(try_push(&mut shape, dim)?)
        })?;
        Ok(TensorType { dtype, shape: (!has_axes || !shape.is_empty()).then_some(shape) })
    }

    /// A string, or words joined by dots.
    fn dotted_name(&mut self) -> Result<Name> {
        let mut name = self.name()?.into_owned();
        while self.accept(".") {
            name.extend([".", &self.name()?]);
        }
        Ok(name.into())
    }

    pub fn r#type(&mut self) -> Result<Type> {
        self.nested(|text| {
            if !CONTAINERS.contains(&text.peek_word()) {
                return text.tensor_type().map(Type::Tensor);
            }
            let container = text.word("")?;
            text.expect("(")?;
            let inner = |text: &mut Self| (!text.is_at(")")).then(|| text.r#type().map(Box::new)).transpose();
            let part =
                |text: &mut Self| if text.is_at(")") { Ok(Name::default()) } else { text.dotted_name() };
            let parsed = match container {
                "seq" => Type::Sequence(inner(text)?),
                "optional" => Type::Optional(inner(text)?),
                "map" => Type::Map(text.element_type()?, text.expect(",").and_then(|()| inner(text))?),
                "sparse_tensor" => Type::SparseTensor(text.tensor_type()?),
                _ => match (part(text)?, text.accept(",")) {
                    (domain, true) => Type::Opaque { domain, name: part(text)? },
                    (name, false) => Type::Opaque { domain: Name::default(), name },
                },
            };
            text.expect(")").map(|()| parsed)
        })
    }

    /// A name, perhaps after its type. A type with nothing after it is a name.
    pub fn declaration(&mut self) -> Result<ValueInfo> {
        let mut ahead = *self;
        let is_alone = ahead.word("").is_ok() && [",", ")", ">"].iter().any(|mark| ahead.is_at(mark));
        let start = *self;
        let declared = (is_type(self.peek_word()) && !is_alone).then(|| self.r#type()).transpose()?;
        let name = self.name()?;
        if declared.is_none() && (self.is_at("[") || !self.peek_word().is_empty()) {
            return Err(start.expected("a type such as `float` or `int64`"));
        }
        Ok(ValueInfo::new(&*name, declared))
    }
}

/// Text in double quotes.
pub(super) struct Quoted<'a>(pub &'a str);

impl Display for Quoted<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\"", self.0.replace('\\', r"\\").replace('"', "\\\""))
    }
}

/// Whether a name can be written without quotes wherever it stands.
pub(super) fn is_plain(name: &str) -> bool {
    is_word(name) && !is_type(name) && !is_special_float(name)
}

/// A name, in quotes if it needs them.
pub(super) struct Named<'a>(pub &'a str);

impl Display for Named<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if is_plain(self.0) { f.write_str(self.0) } else { Quoted(self.0).fmt(f) }
    }
}

pub(super) fn joined(items: impl IntoIterator<Item = impl Display>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(", ")
}

fn element_text(dtype: Option<DType>) -> &'static str {
    dtype.map_or(UNDEFINED, DType::onnx_name)
}

pub(super) fn tensor_type_text(tensor: &TensorType) -> String {
    let axis = |dim: &DeclaredDim| match dim {
        DeclaredDim::Unknown => "?".to_owned(),
        DeclaredDim::Size(size) => size.to_string(),
        DeclaredDim::Named(name) => Named(name).to_string(),
    };
    match tensor.shape.as_deref() {
        Some([]) => element_text(tensor.dtype).to_owned(),
        shape => {
            format!("{}[{}]", element_text(tensor.dtype), joined(shape.unwrap_or_default().iter().map(axis)))
        }
    }
}

pub(super) fn type_text(declared: &Type) -> Result<String> {
    let inner = |inner: &Option<Box<Type>>| inner.as_deref().map_or(Ok(String::new()), type_text);
    Ok(match declared {
        Type::Tensor(tensor) => tensor_type_text(tensor),
        Type::SparseTensor(tensor) => format!("sparse_tensor({})", tensor_type_text(tensor)),
        Type::Sequence(item) => format!("seq({})", inner(item)?),
        Type::Optional(content) => format!("optional({})", inner(content)?),
        Type::Map(key, value) => format!("map({}, {})", element_text(*key), inner(value)?),
        Type::Opaque { domain, name } => format!("opaque({}, {})", Quoted(domain), Quoted(name)),
        other => sardonyx_ir::bail!(Unsupported, "ONNX has no type {other}"),
    })
}

pub(super) fn declaration_text(info: &ValueInfo) -> Result<String> {
    let declared = info.r#type.as_ref().map(type_text).transpose()?;
    Ok(format!("{}{}", declared.map(|text| text + " ").unwrap_or_default(), Named(&info.name)))
}
