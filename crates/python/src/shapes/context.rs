//! The context behind `sardonyx.shapes.ShapesContext`.

use std::collections::BTreeMap;

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyString};
use sardonyx::model::{Node, canonical_domain};
use sardonyx::shapes::{self, Dim, InferOptions};
use sardonyx::{Error, ErrorKind};

use super::descriptor::Descriptor;
use super::{Source, records};
use crate::dims::Size;
use crate::errors::raise;
use crate::operators::attribute_dict;
use crate::values::to_bytes;

#[pyclass(subclass, module = "sardonyx._shapes")]
pub struct ShapesContext {
    inner: shapes::ShapesContext,
    /// The custom shape functions as they were given, by canonical domain and operator.
    callables: BTreeMap<(String, String), Py<PyAny>>,
}

/// A size; `None` and the empty text stand for no size.
fn operand(object: &Bound<'_, PyAny>) -> PyResult<Option<Dim>> {
    if object.is_none() || (object.is_instance_of::<PyString>() && object.is_empty()?) {
        return Ok(None);
    }
    Ok(Some(object.extract::<Size>()?.0))
}

fn key(domain: &str, op_type: &str) -> (String, String) {
    (canonical_domain(domain).to_owned(), op_type.to_owned())
}

fn call(
    function: &Py<PyAny>,
    node: &Node,
    inputs: &[shapes::Descriptor],
) -> PyResult<Vec<shapes::Descriptor>> {
    Python::attach(|py| {
        let inputs = Vec::from_iter(inputs.iter().cloned().map(Descriptor));
        let outputs: Vec<Py<Descriptor>> =
            function.call1(py, (inputs, attribute_dict(py, node)?))?.extract(py)?;
        Ok(outputs.iter().map(|output| output.get().0.clone()).collect())
    })
}

#[pymethods]
impl ShapesContext {
    #[new]
    fn new() -> Self {
        Self { inner: shapes::ShapesContext::new(), callables: BTreeMap::new() }
    }

    /// Describes a value.
    fn set(&mut self, name: &str, descriptor: &Descriptor) {
        self.inner.set(name, descriptor.0.clone());
    }

    /// The descriptor of a value, or `None`.
    fn get(&self, name: &str) -> Option<Descriptor> {
        self.inner.get(name).cloned().map(Descriptor)
    }

    /// Forgets a value, and gives its descriptor.
    fn remove(&mut self, name: &str) -> Option<Descriptor> {
        self.inner.remove(name).map(Descriptor)
    }

    /// The size that TopK gives its outputs when the value `k` is its second input.
    fn topk_dim(&mut self, k: &str) -> Size {
        Size(self.inner.topk_dim(k))
    }

    /// Forgets the values that are sequences.
    fn clear_sequences(&mut self) {
        self.inner.clear_sequences();
    }

    /// Each value's name and descriptor, sorted by name.
    fn items(&self) -> Vec<(&str, Descriptor)> {
        self.inner.iter().map(|(name, descriptor)| (name.as_str(), Descriptor(descriptor.clone()))).collect()
    }

    fn __len__(&self) -> usize {
        self.inner.len()
    }

    /// Forgets the values, constraints, limits and children. Opsets, functions and events stay.
    fn clear(&mut self) {
        self.inner.clear();
    }

    /// Records the version of a domain. Nodes of a domain without one are read in the latest.
    fn set_opset(&mut self, domain: &str, version: u32) {
        self.inner.set_opset(domain, version);
    }

    /// The version of a domain; `None` if it is unknown.
    fn opset(&self, domain: &str) -> Option<u32> {
        self.inner.opset(domain)
    }

    /// The recorded versions, by domain.
    fn opsets(&self) -> BTreeMap<&str, u32> {
        self.inner.opsets().collect()
    }

    fn clear_opsets(&mut self) {
        self.inner.clear_opsets();
    }

    fn _set_functions(&mut self, model: Source) {
        model.0.functions.into_iter().for_each(|function| self.inner.set_function(function));
    }

    /// The bytes of a model that holds only this function.
    fn _function(&self, domain: &str, name: &str) -> PyResult<Option<Vec<u8>>> {
        let encode = |function: &sardonyx::model::Function| {
            let mut model = sardonyx::Model::default();
            model.functions.push(function.clone());
            sardonyx_onnx::to_bytes(&model)
        };
        self.inner.function(domain, name).map(encode).transpose().map_err(raise)
    }

    /// The domain and name of each model-local function.
    fn functions(&self) -> Vec<(&str, &str)> {
        self.inner.functions().map(|function| (function.domain.as_str(), function.name.as_str())).collect()
    }

    fn clear_functions(&mut self) {
        self.inner.clear_functions();
    }

    /// Has `function(inputs, attributes)` describe an operator's outputs, in place of any built-in rule.
    fn set_shape_function(&mut self, domain: &str, op_type: &str, function: Bound<'_, PyAny>) {
        self.callables.insert(key(domain, op_type), function.clone().unbind());
        let function = function.unbind();
        self.inner.set_shape_function(domain, op_type, move |node, inputs| {
            call(&function, node, inputs).map_err(|cause| {
                Error::new(ErrorKind::InvalidModel, format!("the shape function raised {cause}"))
            })
        });
    }

    /// The custom shape function of an operator, or `None`.
    fn shape_function(&self, domain: &str, op_type: &str) -> Option<&Py<PyAny>> {
        self.callables.get(&key(domain, op_type))
    }

    /// The domain and operator of each custom shape function.
    fn shape_functions(&self) -> Vec<(&str, &str)> {
        self.inner.shape_functions().collect()
    }

    /// Removes a custom shape function, and says whether there was one.
    fn remove_shape_function(&mut self, domain: &str, op_type: &str) -> bool {
        self.callables.remove(&key(domain, op_type));
        self.inner.remove_shape_function(domain, op_type)
    }

    fn clear_shape_functions(&mut self) {
        self.callables.clear();
        self.inner.clear_shape_functions();
    }

    /// Takes `a == b` to hold in what is inferred next, and says whether it is new.
    fn add_constraint(&mut self, a: &Bound<'_, PyAny>, b: &Bound<'_, PyAny>) -> PyResult<bool> {
        Ok(operand(a)?.zip(operand(b)?).is_some_and(|(a, b)| self.inner.add_constraint(&a, &b)))
    }

    /// Whether `a == b` is recorded, either way round.
    fn has_constraint(&self, a: &Bound<'_, PyAny>, b: &Bound<'_, PyAny>) -> PyResult<bool> {
        Ok(operand(a)?.zip(operand(b)?).is_some_and(|(a, b)| self.inner.has_constraint(&a, &b)))
    }

    /// The pairs of equal sizes, sorted by their text.
    fn constraints(&self) -> Vec<(Size, Size)> {
        self.inner.constraints().iter().map(records::sizes).collect()
    }

    fn clear_constraints(&mut self) {
        self.inner.clear_constraints();
    }

    /// Takes `lhs <= rhs` to hold in what is inferred next, and says whether it is new.
    fn add_upper_bound(&mut self, lhs: &Bound<'_, PyAny>, rhs: &Bound<'_, PyAny>) -> PyResult<bool> {
        Ok(operand(lhs)?.zip(operand(rhs)?).is_some_and(|(a, b)| self.inner.add_upper_bound(&a, &b)))
    }

    /// Whether `lhs <= rhs` is recorded. `x <= x` always holds.
    fn has_upper_bound(&self, lhs: &Bound<'_, PyAny>, rhs: &Bound<'_, PyAny>) -> PyResult<bool> {
        Ok(operand(lhs)?.zip(operand(rhs)?).is_some_and(|(a, b)| self.inner.has_upper_bound(&a, &b)))
    }

    /// Each `(lhs, rhs)` with `lhs <= rhs`.
    fn upper_bounds(&self) -> Vec<(Size, Size)> {
        self.inner.upper_bounds().iter().map(records::sizes).collect()
    }

    fn clear_upper_bounds(&mut self) {
        self.inner.clear_upper_bounds();
    }

    /// The limits on the inputs. An input that breaks one cannot run.
    fn limits<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        self.inner.limits().iter().map(|limit| records::limit(py, limit)).collect()
    }

    /// Why nodes were left without shapes, such as an unknown operator.
    fn skipped(&self) -> Vec<String> {
        self.inner.skipped().iter().map(ToString::to_string).collect()
    }

    /// The node index and attribute of each subgraph that has a context.
    fn children(&self) -> Vec<(usize, &str)> {
        self.inner.children().map(|(index, attribute, _)| (index, attribute)).collect()
    }

    fn _become_child(&mut self, parent: &Self, node_index: usize, attribute: &str, py: Python<'_>) -> bool {
        self.callables = parent.callables.iter().map(|(key, x)| (key.clone(), x.clone_ref(py))).collect();
        parent.inner.child(node_index, attribute).map(|child| self.inner = child.clone()).is_some()
    }

    /// Keeps a copy of `child` as the context of the subgraph in an attribute of the node at `node_index`.
    fn set_child(&mut self, node_index: usize, attribute: &str, child: &Self) {
        self.inner.set_child(node_index, attribute, child.inner.clone());
    }

    fn clear_children(&mut self) {
        self.inner.clear_children();
    }

    /// Turns the event log on or off. It starts off.
    #[pyo3(signature = (enabled=true))]
    fn record_events(&mut self, enabled: bool) {
        self.inner.record_events(enabled);
    }

    /// Whether the event log is on.
    fn is_recording_events(&self) -> bool {
        self.inner.is_recording_events()
    }

    /// Whether there is a callback for events.
    fn is_streaming_events(&self) -> bool {
        self.inner.is_streaming_events()
    }

    /// The node index that events carry now. It is `None` between calls that infer, unless it has been set.
    fn current_node(&self) -> Option<i64> {
        self.inner.current_node()
    }

    /// Sets the node index of the events that follow, until a node is inferred.
    fn set_current_node(&mut self, node_index: Option<i64>) {
        self.inner.set_current_node(node_index);
    }

    /// For the context of a subgraph, the index of the node that holds it and the name of the attribute.
    fn current_subgraph(&self) -> Option<(i64, &str)> {
        self.inner.current_subgraph()
    }

    /// Sets the enclosing node and attribute of the events that follow.
    fn set_current_subgraph(&mut self, enclosing: Option<(i64, String)>) {
        self.inner
            .set_current_subgraph(enclosing.as_ref().map(|(index, attribute)| (*index, attribute.as_str())));
    }

    /// The events logged so far, those of subgraphs included.
    fn events<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        self.inner.events().iter().map(|event| records::event(py, event)).collect()
    }

    fn clear_events(&mut self) {
        self.inner.clear_events();
    }

    /// Calls `callback` with each event as it happens, whether or not the log is on; `None` stops that.
    /// What it raises goes to `sys.unraisablehook`.
    fn stream_events(&mut self, callback: Option<Py<PyAny>>) {
        let Some(callback) = callback else { return self.inner.stop_streaming_events() };
        self.inner.stream_events(move |event| {
            Python::attach(|py| {
                if let Err(cause) = records::event(py, event).and_then(|event| callback.call1(py, (event,))) {
                    cause.write_unraisable(py, Some(callback.bind(py)));
                }
            });
        });
    }

    fn _infer_nodes(&mut self, model: Source) -> PyResult<()> {
        self.inner.infer_nodes(&model.0.graph.nodes).map_err(raise)
    }

    fn _infer_model(
        &mut self,
        py: Python<'_>,
        model: Source,
        declared: bool,
        keep_going: bool,
    ) -> PyResult<()> {
        let options = InferOptions::new().use_declared(declared).keep_going(keep_going);
        py.detach(|| self.inner.infer_model(&model.0, options)).map_err(raise)
    }

    fn _write_model<'py>(&self, py: Python<'py>, mut model: Source) -> PyResult<Bound<'py, PyBytes>> {
        self.inner.write_model(&mut model.0);
        to_bytes(py, &sardonyx_onnx::to_bytes(&model.0).map_err(raise)?)
    }

    fn _explain(&self, model: Source, name: &str) -> PyResult<Vec<Vec<String>>> {
        let axes = self.inner.explain(&model.0.graph, name).map_err(raise)?;
        Ok(axes.iter().map(|steps| steps.iter().map(ToString::to_string).collect()).collect())
    }
}
