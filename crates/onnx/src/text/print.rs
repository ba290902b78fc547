//! Models, functions, graphs, nodes and attributes as text that `onnx.parser` reads too.

use sardonyx_ir::model::{
    Attribute, AttributeValue, DeclaredDim, Function, Graph, MessageKind, Model, Node, Opset, TensorType,
    ValueInfo,
};
use sardonyx_ir::{Constant, Name, Result, bail};
use sardonyx_tensor::{catch_refusal, claim};

use super::ATTRIBUTE_TYPES;
use super::declarations::{Named, Quoted, declaration_text, is_plain, joined, tensor_type_text, type_text};
use super::scanner::is_word;
use super::tensors::print_elements;
use crate::data::Stored;
use crate::read::check_depth;
use crate::schema;
use crate::wire::{Span, decode_text};

/// A model as text. Unless they are to be `inline`, tensors in external files stay references to them.
pub fn print(model: &Model, inline: bool) -> Result<String> {
    let mut printer = Printer { out: String::new(), inline, depth: 0 };
    catch_refusal(|| printer.model(model)).map(|()| printer.out)
}

struct Printer {
    out: String,
    inline: bool,
    /// The graphs that enclose what is being printed.
    depth: usize,
}

fn names(names: &[Name]) -> String {
    joined(names.iter().map(|name| Named(name)))
}

fn declarations(values: &[ValueInfo]) -> Result<String> {
    values.iter().map(declaration_text).collect::<Result<Vec<_>>>().map(joined)
}

fn opsets(opsets: &[Opset]) -> String {
    format!(
        "[{}]",
        joined(opsets.iter().map(|opset| format!("{} : {}", Quoted(&opset.domain), opset.version)))
    )
}

/// A string, unless it is empty and so the default.
fn optional(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| Quoted(text).to_string())
}

/// The type that an attribute was read with, which a reference to another has no other way to tell.
fn declared_type(attribute: &Attribute) -> Option<&'static str> {
    let original = Span::new(attribute.extra.original(MessageKind::Attribute)?);
    let code = original.all(schema::attribute::TYPE).last()?.int().ok()?;
    ATTRIBUTE_TYPES.get(usize::try_from(code).ok()?.checked_sub(1)?).copied()
}

impl Printer {
    fn put(&mut self, text: impl AsRef<str>) {
        if self.out.capacity() - self.out.len() < text.as_ref().len() {
            claim(2 * (self.out.len() + text.as_ref().len()));
        }
        self.out.push_str(text.as_ref());
    }

    /// [`Self::put`], for where a result is expected.
    fn written(&mut self, text: String) -> Result<()> {
        self.put(text);
        Ok(())
    }

    /// Starts a line, `more` levels deeper than the enclosing graphs.
    fn line(&mut self, more: usize) {
        self.put(format!("\n{:1$}", "", 4 * (self.depth + more)));
    }

    fn header(&mut self, settings: &[(&str, Option<String>)]) {
        let given =
            settings.iter().filter_map(|(key, value)| Some(format!("    {key}: {}", value.as_ref()?)));
        self.put(format!("<\n{}\n>\n", Vec::from_iter(given).join(",\n")));
    }

    fn model(&mut self, model: &Model) -> Result<()> {
        let metadata =
            model.extra.metadata().iter().map(|(key, value)| format!("{} : {}", Quoted(key), Quoted(value)));
        self.header(&[
            ("ir_version", Some(model.ir_version.to_string())),
            ("opset_import", Some(opsets(&model.opsets))),
            ("producer_name", optional(&model.producer_name)),
            ("producer_version", optional(&model.producer_version)),
            ("domain", optional(&model.domain)),
            ("model_version", (model.model_version != 0).then(|| model.model_version.to_string())),
            ("doc_string", optional(model.extra.doc())),
            ("metadata_props", (metadata.len() > 0).then(|| format!("[{}]", joined(metadata)))),
        ]);
        self.put(Named(&model.graph.name).to_string());
        self.graph(&model.graph)?;
        self.put("\n");
        model.functions.iter().try_for_each(|function| self.function(function))
    }

    /// All of a graph but its name.
    fn graph(&mut self, graph: &Graph) -> Result<()> {
        check_depth(self.depth)?;
        self.put(format!(" ({}) => ({})", declarations(&graph.inputs)?, declarations(&graph.outputs)?));
        let mut before = " <";
        for initializer in &graph.initializers {
            self.put(std::mem::replace(&mut before, ","));
            self.line(1);
            self.tensor(&initializer.value, &format!(" {} =", Named(&initializer.name)))?;
        }
        for info in &graph.value_info {
            self.put(std::mem::replace(&mut before, ","));
            self.line(1);
            self.put(declaration_text(info)?);
        }
        if before == "," {
            self.line(0);
            self.put(">");
        }
        self.nodes(&graph.nodes)
    }

    /// A tensor's type, then `label`, then its elements.
    fn tensor(&mut self, constant: &Constant, label: &str) -> Result<()> {
        let shape = Some(constant.shape().iter().map(|&size| DeclaredDim::Size(size as i64)).collect());
        self.put(format!(
            "{}{label} ",
            tensor_type_text(&TensorType { dtype: Some(constant.dtype()), shape })
        ));
        print_elements(&mut self.out, constant, self.inline)
    }

    fn function(&mut self, function: &Function) -> Result<()> {
        self.put("\n");
        self.header(&[
            ("domain", Some(Quoted(&function.domain).to_string())),
            ("overload", optional(&function.overload)),
            ("opset_import", Some(opsets(&function.opsets))),
            ("doc_string", optional(function.extra.doc())),
        ]);
        self.put(Named(&function.name).to_string());
        self.attributes(&function.attributes, &function.defaults)?;
        self.put(format!(" ({}) => ({})", names(&function.inputs), names(&function.outputs)));
        if !function.value_info.is_empty() {
            self.put(format!(" <{}>", declarations(&function.value_info)?));
        }
        self.nodes(&function.nodes)?;
        self.put("\n");
        Ok(())
    }

    fn nodes(&mut self, nodes: &[Node]) -> Result<()> {
        self.put(" {");
        self.depth += 1;
        nodes.iter().try_for_each(|node| self.node(node).map_err(|error| error.at(node)))?;
        self.depth -= 1;
        self.line(0);
        self.put("}");
        Ok(())
    }

    fn node(&mut self, node: &Node) -> Result<()> {
        self.line(0);
        if !node.name.is_empty() {
            self.put(format!("[{}] ", Named(&node.name)));
        }
        self.put(format!("{} = ", names(&node.outputs)));
        match node.domain.as_str() {
            "" => {}
            domain if domain.split('.').all(is_word) => self.put(format!("{domain}.")),
            domain => self.put(format!("{}.", Quoted(domain))),
        }
        self.put(Named(&node.op_type).to_string());
        if !node.overload.is_empty() {
            self.put(format!(":{}", Named(&node.overload)));
        }
        self.attributes(&[], &node.attributes)?;
        self.put(format!(" ({})", names(&node.inputs)));
        Ok(())
    }

    /// `<bare names, attributes>`, unless there are none.
    fn attributes(&mut self, bare: &[Name], attributes: &[Attribute]) -> Result<()> {
        if bare.is_empty() && attributes.is_empty() {
            return Ok(());
        }
        self.put(format!(" <{}", names(bare)));
        for (index, attribute) in attributes.iter().enumerate() {
            self.put(format!("{}{}", if index + bare.len() > 0 { ", " } else { "" }, Named(&attribute.name)));
            self.attribute(attribute)?;
        }
        self.put(">");
        Ok(())
    }

    /// `: type = value`
    fn attribute(&mut self, attribute: &Attribute) -> Result<()> {
        let float = |this: &mut Self, value: &f32| this.written(format!("{value:?}"));
        let int = |this: &mut Self, value: &i64| this.written(value.to_string());
        let string = |this: &mut Self, value: &Vec<u8>| this.written(Quoted(&decode_text(value)).to_string());
        let r#type = |this: &mut Self, value: &_| type_text(value).map(|text| this.put(text));
        let tensor = |this: &mut Self, value: &Constant| {
            let name = value.source::<Stored>().map(|stored| &stored.name).filter(|name| is_plain(name));
            this.tensor(value, &name.map_or(" =".to_owned(), |name| format!(" {name} =")))
        };
        let graph = |this: &mut Self, value: &std::sync::Arc<Graph>| {
            // A name in quotes would be read as a string.
            this.put(if is_plain(&value.name) { &value.name } else { "subgraph" });
            this.graph(value)
        };
        match attribute.value.plain()? {
            AttributeValue::Float(value) => self.single("float", value, float),
            AttributeValue::Int(value) => self.single("int", value, int),
            AttributeValue::String(value) => self.single("string", value, string),
            AttributeValue::Tensor(value) => self.single("tensor", value, tensor),
            AttributeValue::Graph(value) => self.single("graph", value, graph),
            AttributeValue::Type(value) => self.single("type_proto", value, r#type),
            AttributeValue::Floats(values) => self.list("floats", &values.read_once(), float),
            AttributeValue::Ints(values) => self.list("ints", &values.read_once(), int),
            AttributeValue::Strings(values) => self.list("strings", &values.read_once(), string),
            AttributeValue::Tensors(values) => self.list("tensors", values, tensor),
            AttributeValue::Graphs(values) => self.list("graphs", values, graph),
            AttributeValue::Types(values) => self.list("type_protos", values, r#type),
            AttributeValue::Reference(name) => {
                let kind = declared_type(attribute).map(|kind| format!(": {kind}"));
                self.written(format!("{} = @{}", kind.unwrap_or_default(), Named(name)))
            }
            _ => {
                bail!(Unsupported, "attribute `{}` has no value that can be written as text", attribute.name)
            }
        }
    }

    fn single<T>(&mut self, kind: &str, value: &T, item: impl Fn(&mut Self, &T) -> Result<()>) -> Result<()> {
        self.put(format!(": {kind} = "));
        item(self, value)
    }

    fn list<T>(
        &mut self,
        kind: &str,
        values: &[T],
        item: impl Fn(&mut Self, &T) -> Result<()>,
    ) -> Result<()> {
        self.put(format!(": {kind} = ["));
        for (index, value) in values.iter().enumerate() {
            self.put(if index > 0 { ", " } else { "" });
            item(self, value)?;
        }
        self.put("]");
        Ok(())
    }
}
