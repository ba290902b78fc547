//! `sardonyx.Node`.

use std::collections::BTreeMap;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyList, PyString, PyTuple};
use sardonyx::Name;
use sardonyx::model::{self, AttributeValue};

use super::model::{Model, tensor};
use crate::operators::attribute_dict;

/// An operator applied to named values. It is immutable: `replace` makes a changed copy.
#[pyclass(frozen, eq, module = "sardonyx")]
#[derive(PartialEq)]
pub struct Node(pub model::Node);

fn names(texts: Vec<String>) -> Vec<Name> {
    texts.into_iter().map(Name::from).collect()
}

fn attribute(name: &str, value: &Bound<'_, PyAny>) -> PyResult<AttributeValue> {
    if let Ok(body) = value.cast::<Model>() {
        return Ok(body.borrow().model.graph.clone().into());
    }
    if let Ok(bytes) = value.cast::<PyBytes>() {
        return Ok(AttributeValue::String(bytes.as_bytes().to_vec()));
    }
    if value.is_instance_of::<PyString>() {
        return Ok(value.extract::<String>()?.as_str().into());
    }
    if value.is_instance_of::<numpy::PyUntypedArray>() {
        return Ok(tensor(value)?.into());
    }
    let converted = if value.is_instance_of::<PyList>() || value.is_instance_of::<PyTuple>() {
        let texts = |texts: Vec<String>| AttributeValue::Strings(texts.into_iter().map(Vec::from).collect());
        let numbers = value
            .extract::<Vec<i64>>()
            .map(AttributeValue::from)
            .or_else(|_| value.extract::<Vec<f32>>().map(AttributeValue::from));
        numbers.or_else(|_| value.extract().map(texts))
    } else {
        value.extract().map(AttributeValue::Int).or_else(|_| value.extract().map(AttributeValue::Float))
    };
    converted.map_err(|_| {
        PyTypeError::new_err(format!(
            "attribute `{name}` must be a number, a string, a list of those, an array or a Model"
        ))
    })
}

fn with_attributes(mut node: model::Node, attributes: Option<&Bound<'_, PyDict>>) -> PyResult<Node> {
    for (name, value) in attributes.into_iter().flatten() {
        let name: String = name.extract()?;
        if value.is_none() {
            node.attributes.retain(|own| own.name != name.as_str());
        } else {
            node = node.with(&name, attribute(&name, &value)?);
        }
    }
    Ok(Node(node))
}

#[pymethods]
impl Node {
    #[new]
    #[pyo3(signature = (op_type, inputs, outputs, *, name = "", domain = "", **attributes))]
    fn new(
        op_type: &str,
        inputs: Vec<String>,
        outputs: Vec<String>,
        name: &str,
        domain: &str,
        attributes: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Self> {
        let mut node = model::Node::new(op_type, inputs, outputs).in_domain(domain);
        node.name = name.into();
        with_attributes(node, attributes)
    }

    /// A copy with the given parts changed. An attribute that is given as `None` is removed.
    #[pyo3(signature = (*, op_type = None, inputs = None, outputs = None, **attributes))]
    fn replace(
        &self,
        op_type: Option<&str>,
        inputs: Option<Vec<String>>,
        outputs: Option<Vec<String>>,
        attributes: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Self> {
        let mut node = self.0.clone();
        node.op_type = op_type.map_or(node.op_type, Name::from);
        node.inputs = inputs.map_or(node.inputs, names);
        node.outputs = outputs.map_or(node.outputs, names);
        with_attributes(node, attributes)
    }

    #[getter]
    fn op_type(&self) -> &str {
        &self.0.op_type
    }

    #[getter]
    fn name(&self) -> &str {
        &self.0.name
    }

    #[getter]
    fn domain(&self) -> &str {
        &self.0.domain
    }

    #[getter]
    fn inputs<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.inputs.iter().map(Name::as_str))
    }

    #[getter]
    fn outputs<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.outputs.iter().map(Name::as_str))
    }

    /// A copy of the attributes that are numbers, strings, arrays or lists of those.
    #[getter]
    fn attributes<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        attribute_dict(py, &self.0)
    }

    /// A copy of the graph in each attribute that has one. To change one, edit it and give it to `replace`.
    #[getter]
    fn subgraphs(&self) -> BTreeMap<&str, Model> {
        let graphs = self.0.attributes.iter().filter_map(|own| {
            let AttributeValue::Graph(graph) = &own.value else { return None };
            let mut model = sardonyx::Model::default();
            model.graph = model::Graph::clone(graph);
            Some((own.name.as_str(), model.into()))
        });
        graphs.collect()
    }

    fn __repr__(&self) -> String {
        self.0.to_string()
    }
}
