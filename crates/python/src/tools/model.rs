//! `sardonyx.Model`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{IntoPyDict, PyBytes, PyMapping, PyTuple};
use sardonyx::model::{Initializer, Opset, canonical_domain};
use sardonyx::tools::{self, ExternalData, OptimizeOptions, SaveOptions, Summary};
use sardonyx::{Bytes, Name, Severity, Tensor};

use super::declared::{Axes, Declared, declaration};
use super::node::Node;
use crate::arrays::to_array;
use crate::context::Context;
use crate::errors::{invalid, raise};
use crate::values::Input;
use crate::values::to_bytes;

/// The version of the file format that new models get.
const IR_VERSION: i64 = 10;

/// A model to look into and edit. Its weights stay in their file until they are asked for.
#[pyclass(module = "sardonyx")]
pub struct Model {
    pub model: sardonyx::Model,
    /// Whether external weights are left where they are, and saved as references.
    keeps_references: bool,
}

impl From<sardonyx::Model> for Model {
    fn from(model: sardonyx::Model) -> Self {
        Self { model, keeps_references: false }
    }
}

pub fn tensor(array: &Bound<'_, PyAny>) -> PyResult<Tensor> {
    Input::new(array, None)?.into_value()?.into_tensor().map_err(raise)
}

fn remove<T>(items: &mut Vec<T>, what: &str, name: &str, name_of: fn(&T) -> &Name) -> PyResult<()> {
    let position = items.iter().position(|own| name_of(own) == name);
    let missing = || invalid(format!("the model has no {what} `{name}`"));
    position.map(|position| drop(items.remove(position))).ok_or_else(missing)
}

/// A dictionary whose changes are assigned to the model's `attribute`.
fn write_through<'py>(
    model: &Bound<'py, Model>,
    attribute: &str,
    items: impl Iterator<Item = (impl IntoPyObject<'py>, impl IntoPyObject<'py>)>,
) -> PyResult<Bound<'py, PyAny>> {
    let py = model.py();
    py.import("sardonyx._write_through")?.getattr("WriteThrough")?.call1((
        model,
        attribute,
        items.into_py_dict(py)?,
    ))
}

pub fn or_built_in(context: Option<&Context>) -> sardonyx::Context {
    context.map_or_else(|| sardonyx::context().build(), |context| context.0.clone())
}

impl Model {
    fn position(&self, node: &Node) -> PyResult<usize> {
        let position = self.model.graph.nodes.iter().position(|own| own.outputs == node.0.outputs);
        position.ok_or_else(|| invalid(format!("the model has no node `{}`", node.0.label())))
    }
}

#[pymethods]
impl Model {
    #[new]
    #[pyo3(signature = (opsets, name = "main"))]
    fn new(opsets: BTreeMap<String, i64>, name: &str) -> Self {
        let mut model = sardonyx::Model::default();
        (model.ir_version, model.producer_name, model.graph.name) =
            (IR_VERSION, "sardonyx".into(), name.into());
        model.opsets =
            opsets.iter().map(|(domain, &version)| Opset::new(canonical_domain(domain), version)).collect();
        model.into()
    }

    #[staticmethod]
    fn _load(py: Python<'_>, path: PathBuf) -> PyResult<Self> {
        py.detach(|| tools::load(path)).map(Self::from).map_err(raise)
    }

    #[staticmethod]
    fn _parse(bytes: PyBackedBytes, folder: Option<PathBuf>) -> PyResult<Self> {
        tools::load_bytes(Bytes::from_owner(bytes), folder.as_deref()).map(Self::from).map_err(raise)
    }

    #[staticmethod]
    fn _from_text(text: &str, folder: Option<PathBuf>) -> PyResult<Self> {
        tools::from_text(text, folder.as_deref()).map(Self::from).map_err(raise)
    }

    /// Replaces a file atomically.
    #[staticmethod]
    fn _write(path: PathBuf, data: &[u8]) -> PyResult<()> {
        let write = |out: &mut dyn std::io::Write| {
            out.write_all(data).map_err(|cause| sardonyx::Error::io(&path, &cause))
        };
        sardonyx_onnx::write_atomically(&path, write).map_err(raise)
    }

    fn _to_text(&self, py: Python<'_>) -> PyResult<String> {
        py.detach(|| tools::to_text(&self.model)).map_err(raise)
    }

    /// Opens the external files now, or else has saving leave them alone.
    fn _take_external_data(&mut self, take: bool) -> PyResult<()> {
        self.keeps_references = !take;
        if take { tools::verify_external_data(&self.model).map_err(raise) } else { Ok(()) }
    }

    /// `external` is the one file's location, or empty for a file per tensor.
    fn _save(
        &self,
        py: Python<'_>,
        path: PathBuf,
        external: Option<String>,
        threshold: u64,
        attributes: bool,
    ) -> PyResult<()> {
        let moves_attributes = attributes || external.is_none();
        let place = match external {
            None if self.keeps_references => ExternalData::Keep,
            None => ExternalData::Auto,
            Some(location) if location.is_empty() => ExternalData::FilePerTensor,
            Some(location) => ExternalData::OneFile(location),
        };
        let options = SaveOptions::default()
            .external_data(place)
            .size_threshold(threshold)
            .move_attributes(moves_attributes);
        py.detach(|| tools::save(&self.model, path, &options)).map_err(raise)
    }

    /// The text of each error, and of the warnings that are asked for.
    fn _check(&self, py: Python<'_>, context: Option<&Context>, warnings: bool, opsets: bool) -> Vec<String> {
        let mut problems = py.detach(|| tools::check(&self.model, &or_built_in(context)));
        let conflicts = tools::opset_conflicts(&self.model);
        problems.retain(|own| {
            own.severity == Severity::Error || if conflicts.contains(own) { opsets } else { warnings }
        });
        problems.iter().map(ToString::to_string).collect()
    }

    fn _optimize(
        &self,
        py: Python<'_>,
        dims: BTreeMap<String, usize>,
        context: Option<&Context>,
    ) -> PyResult<Self> {
        let options = OptimizeOptions::new().context(&or_built_in(context));
        let options = dims.iter().fold(options, |options, (name, &size)| options.dim(name, size));
        py.detach(|| tools::optimize(&self.model, &options)).map(|result| result.model.into()).map_err(raise)
    }

    fn _extract(
        &self,
        inputs: Vec<String>,
        outputs: Vec<String>,
        context: Option<&Context>,
    ) -> PyResult<Self> {
        let [inputs, outputs] =
            [&inputs, &outputs].map(|names| Vec::from_iter(names.iter().map(String::as_str)));
        tools::extract(&self.model, &inputs, &outputs, &or_built_in(context)).map(Self::from).map_err(raise)
    }

    /// The bytes of a file that holds the model and, unless it was loaded without them, its external weights.
    #[pyo3(name = "SerializeToString")]
    fn serialize<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        let encode = if self.keeps_references { tools::to_bytes } else { tools::to_bytes_inline };
        to_bytes(py, &py.detach(|| encode(&self.model)).map_err(raise)?)
    }

    /// The nodes of the main graph.
    #[getter]
    fn nodes<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.model.graph.nodes.iter().cloned().map(Node))
    }

    #[getter]
    fn input_names(&self) -> Vec<&str> {
        self.model.graph.inputs.iter().map(|input| input.name.as_str()).collect()
    }

    #[getter]
    fn output_names(&self) -> Vec<&str> {
        self.model.graph.outputs.iter().map(|output| output.name.as_str()).collect()
    }

    #[getter]
    fn initializer_names(&self) -> Vec<&str> {
        self.model.graph.initializers.iter().map(|own| own.name.as_str()).collect()
    }

    /// The version of the file format.
    #[getter]
    fn ir_version(&self) -> i64 {
        self.model.ir_version
    }

    #[setter]
    fn set_ir_version(&mut self, version: u32) {
        self.model.ir_version = version.into();
    }

    /// The declarations of the inputs. Changing one changes the model.
    #[getter]
    fn inputs<'py>(own: &Bound<'py, Self>) -> PyResult<Bound<'py, PyTuple>> {
        Declared::all(own, false)
    }

    /// The declarations of the outputs. Changing one changes the model.
    #[getter]
    fn outputs<'py>(own: &Bound<'py, Self>) -> PyResult<Bound<'py, PyTuple>> {
        Declared::all(own, true)
    }

    /// The version of each domain; the standard one is the empty string. Changing it converts no node.
    #[getter]
    fn opsets<'py>(own: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        let all = own.borrow().model.opsets.clone();
        write_through(own, "opsets", all.iter().map(|opset| (canonical_domain(&opset.domain), opset.version)))
    }

    #[setter]
    fn set_opsets(&mut self, opsets: BTreeMap<String, u32>) -> PyResult<()> {
        let domains =
            std::collections::BTreeSet::from_iter(opsets.keys().map(|domain| canonical_domain(domain)));
        if domains.len() < opsets.len() {
            return Err(invalid("`ai.onnx` is the domain that has the empty name here".to_owned()));
        }
        let import =
            |(domain, &version): (&String, &u32)| Opset::new(canonical_domain(domain), version.into());
        self.model.opsets = opsets.iter().map(import).collect();
        Ok(())
    }

    #[getter]
    fn metadata<'py>(own: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        let all = own.borrow().model.extra.metadata().to_vec();
        write_through(own, "metadata", all.into_iter())
    }

    #[setter]
    fn set_metadata(&mut self, metadata: &Bound<'_, PyMapping>) -> PyResult<()> {
        *self.model.extra.metadata_mut() = metadata.items()?.extract()?;
        Ok(())
    }

    /// The number of nodes of each operator, with those of subgraphs and functions.
    fn operator_counts(&self) -> BTreeMap<String, usize> {
        Summary::of(&self.model).operators
    }

    /// The contents of an initializer.
    fn initializer<'py>(&self, py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
        let found = self.model.graph.initializers.iter().find(|own| own.name == name);
        let found = found.ok_or_else(|| invalid(format!("the model has no initializer `{name}`")))?;
        to_array(py, found.value.load().map_err(raise)?)
    }

    /// Adds an initializer, or gives the one of that name a copy of `array`.
    fn set_initializer(&mut self, name: &str, array: &Bound<'_, PyAny>) -> PyResult<()> {
        let (value, all) = (tensor(array)?, &mut self.model.graph.initializers);
        match all.iter_mut().find(|own| own.name == name) {
            Some(own) => own.value = value.into(),
            None => all.push(Initializer::new(name, value)),
        }
        Ok(())
    }

    #[pyo3(signature = (name, dtype, shape = None))]
    fn add_input(&mut self, name: &str, dtype: &Bound<'_, PyAny>, shape: Axes<'_>) -> PyResult<()> {
        declaration(name, dtype, shape).map(|input| self.model.graph.inputs.push(input))
    }

    #[pyo3(signature = (name, dtype, shape = None))]
    fn add_output(&mut self, name: &str, dtype: &Bound<'_, PyAny>, shape: Axes<'_>) -> PyResult<()> {
        declaration(name, dtype, shape).map(|output| self.model.graph.outputs.push(output))
    }

    fn remove_input(&mut self, name: &str) -> PyResult<()> {
        remove(&mut self.model.graph.inputs, "input", name, |own| &own.name)
    }

    fn remove_output(&mut self, name: &str) -> PyResult<()> {
        remove(&mut self.model.graph.outputs, "output", name, |own| &own.name)
    }

    fn remove_initializer(&mut self, name: &str) -> PyResult<()> {
        remove(&mut self.model.graph.initializers, "initializer", name, |own| &own.name)
    }

    /// Appends a node; `tidy` puts it in its place.
    fn add_node(&mut self, node: &Node) {
        self.model.graph.nodes.push(node.0.clone());
    }

    /// Puts `new` in the place of the node that has the outputs of `old`.
    fn replace_node(&mut self, old: &Node, new: &Node) -> PyResult<()> {
        self.position(old).map(|position| self.model.graph.nodes[position] = new.0.clone())
    }

    /// Removes the node that has the outputs of `node`.
    fn remove_node(&mut self, node: &Node) -> PyResult<()> {
        self.position(node).map(|position| drop(self.model.graph.nodes.remove(position)))
    }

    /// Makes every node that reads `old` read `new`, except the node that defines `new`.
    fn replace_uses(&mut self, old: &str, new: &str) {
        self.model.graph.replace_uses(old, new);
    }

    /// Renames a value wherever it is defined, declared or read.
    fn rename(&mut self, old: &str, new: &str) {
        self.model.graph.rename([(old.into(), new.into())]);
    }

    /// Sorts the nodes, and removes the nodes and initializers that no output needs.
    fn tidy(&mut self) -> PyResult<()> {
        self.model.graph.tidy().map_err(raise)
    }

    fn __str__(&self) -> String {
        self.model.to_string()
    }
}
