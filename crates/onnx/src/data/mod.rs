//! The elements of tensors: where a file keeps them, and how they are encoded.

mod external;
mod packing;
mod sparse;
mod typed;

pub use external::{ExternalFiles, Reference, relative_location};
pub use packing::{pack, packed_len, unpack};
use sardonyx_ir::model::{Attribute, AttributeValue, Graph, Model, Node};
use sardonyx_ir::{Constant, Error, Name, Result, Source};
use sardonyx_tensor::{Bytes, DType, Shape, Tensor};
pub use sparse::Sparse;
pub use typed::TypedField;

use crate::wire::Span;

/// A dense tensor as it lies in a file.
pub struct Stored {
    pub name: Name,
    pub dtype: DType,
    pub shape: Shape,
    /// The whole `TensorProto`.
    pub message: Bytes,
    pub encoding: Encoding,
}

pub enum Encoding {
    /// Packed, little-endian bytes of the right length.
    Raw(Bytes),
    /// Such bytes in another file.
    External(Reference),
    /// The message's field for the element type.
    Typed,
}

impl Stored {
    /// Names the tensor in an error.
    pub fn blame(name: &str, error: Error) -> Error {
        error.while_doing(if name.is_empty() {
            "an unnamed tensor".into()
        } else {
            format!("tensor `{name}`")
        })
    }

    pub fn reference(&self) -> Option<&Reference> {
        if let Encoding::External(reference) = &self.encoding { Some(reference) } else { None }
    }

    /// The packed bytes, if the file has them in that form.
    pub fn raw(&self) -> Result<Option<Bytes>> {
        match &self.encoding {
            Encoding::Raw(bytes) => Ok(Some(bytes.clone())),
            Encoding::External(reference) => {
                reference.bytes().map(Some).map_err(|error| Self::blame(&self.name, error))
            }
            Encoding::Typed => Ok(None),
        }
    }
}

impl Source for Stored {
    fn load(&self) -> Result<Tensor> {
        let tensor = match self.raw()? {
            Some(bytes) => packing::unpack(self.dtype, &self.shape, bytes),
            None => TypedField::new(self.dtype, &self.shape).decode(Span::new(&self.message)),
        };
        tensor.map_err(|error| Self::blame(&self.name, error))
    }
}

/// The elements of a constant that is not of strings, as `raw_data` holds them.
pub fn packed_bytes(constant: &Constant) -> Result<Bytes> {
    let raw = constant.source::<Stored>().map(Stored::raw).transpose()?.flatten();
    raw.map_or_else(|| packing::pack(constant.load()?), Ok)
}

/// Every tensor of a model that came from a file, in subgraphs, functions and sparse tensors too.
pub fn stored_tensors(model: &Model) -> Vec<&Stored> {
    let mut constants: Vec<&Constant> = Vec::new();
    let mut graphs: Vec<&Graph> = vec![&model.graph];
    let mut nodes: Vec<&Node> = model.functions.iter().flat_map(|function| &function.nodes).collect();
    let mut attributes: Vec<&Attribute> =
        model.functions.iter().flat_map(|function| &function.defaults).collect();
    while !graphs.is_empty() {
        for graph in graphs.drain(..) {
            constants.extend(graph.initializers.iter().map(|initializer| &initializer.value));
            nodes.extend(&graph.nodes);
        }
        attributes.extend(nodes.drain(..).flat_map(|node| &node.attributes));
        for attribute in attributes.drain(..) {
            match &attribute.value {
                AttributeValue::Tensor(tensor) => constants.push(tensor),
                AttributeValue::Tensors(tensors) => constants.extend(tensors),
                value => graphs.extend(value.graphs().iter().map(|graph| &**graph)),
            }
        }
    }
    let parts = constants.into_iter().flat_map(|constant| match constant.source::<Sparse>() {
        Some(sparse) => [Some(&sparse.values), sparse.indices.as_ref()],
        None => [Some(constant), None],
    });
    parts.flatten().filter_map(Constant::source).collect()
}
