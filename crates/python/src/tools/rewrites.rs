//! Rewrites that are Python functions.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use pyo3::prelude::*;
use sardonyx::Name;
use sardonyx::model::canonical_domain;
use sardonyx::ops::{self, Builder, LATEST_OPSET, NodeRef, Val};

use super::loan::{Borrower, expired, lend, or_abandon};
use super::node::Node;
use crate::arrays::to_array;
use crate::dims::TensorSpec;
use crate::errors::{invalid, raise};

/// The fields of a `sardonyx.Rewrite`.
#[derive(FromPyObject)]
pub struct Rewrite {
    pub domain: String,
    name: String,
    root: String,
    apply: Py<PyAny>,
}

/// The graph around the node that a rewrite looks at. It knows the values of every node that it has given out.
#[pyclass(unsendable, module = "sardonyx")]
pub struct Graph(RefCell<Option<HashMap<Name, Val<'static>>>>);

impl Borrower for Graph {
    fn give_back(&self) {
        self.0.take();
    }
}

impl Graph {
    fn value(&self, name: &str) -> PyResult<Val<'static>> {
        let values = self.0.borrow();
        let found =
            values.as_ref().ok_or_else(|| expired("the graph can be read"))?.get(&name.into()).copied();
        found.ok_or_else(|| invalid(format!("`{name}` belongs to no node that the rewrite has seen")))
    }

    fn show(&self, node: NodeRef<'static>) -> Node {
        let inputs = (0..node.node().inputs.len()).filter_map(|index| node.input(index));
        let outputs = (0..node.node().outputs.len()).filter_map(|index| node.output(index));
        if let Some(values) = self.0.borrow_mut().as_mut() {
            values.extend(inputs.chain(outputs).map(|value| (value.name().clone(), value)));
        }
        Node(node.node().clone())
    }
}

#[pymethods]
impl Graph {
    /// The node that computes a value, if one of this graph does.
    fn producer(&self, name: &str) -> PyResult<Option<Node>> {
        Ok(self.value(name)?.producer().map(|node| self.show(node)))
    }

    /// The nodes that read a value, once for each time that they do.
    fn users(&self, name: &str) -> PyResult<Vec<Node>> {
        Ok(self.value(name)?.users().map(|node| self.show(node)).collect())
    }

    /// The type and shape of a value, if it is a tensor and both are known.
    fn spec(&self, name: &str) -> PyResult<Option<TensorSpec>> {
        let value = self.value(name)?;
        Ok(value.dtype().zip(value.shape()).map(|(dtype, shape)| TensorSpec::new_known(dtype, shape)))
    }

    /// The contents of a value, if they are fixed.
    fn constant<'py>(&self, py: Python<'py>, name: &str) -> PyResult<Option<Bound<'py, PyAny>>> {
        self.value(name)?.constant().map(|constant| to_array(py, constant.load().map_err(raise)?)).transpose()
    }
}

/// A [`Rewrite`] as the rule of a dialect.
pub struct Rule(pub Arc<Rewrite>);

impl ops::Rewrite for Rule {
    fn name(&self) -> &str {
        &self.0.name
    }

    fn apply(&self, root: NodeRef<'_>, builder: &Builder<'_>) -> Option<()> {
        root.only(&self.0.root)?;
        let nodes = Python::attach(|py| {
            // SAFETY: only `graph` keeps what is reached from this, and `lend` empties it before this function
            // returns. The class is bound to this thread, so none of its methods is running then.
            let root = unsafe { std::mem::transmute::<NodeRef<'_>, NodeRef<'static>>(root) };
            let graph = Graph(Some(HashMap::new()).into());
            let node = graph.show(root);
            lend(py, graph, |graph| {
                self.0.apply.call1(py, (node, graph))?.extract::<Option<Vec<Py<Node>>>>(py)
            })
        });
        // The names that the new nodes define are their own, but for the outputs of the root.
        let mut fresh = HashMap::<Name, Name>::default();
        for node in or_abandon(&format!("the rewrite `{}`", self.0.name), nodes)? {
            let node = &node.get().0;
            let inputs = Vec::from_iter(node.inputs.iter().map(|name| fresh.get(name).unwrap_or(name)));
            let opset = (!canonical_domain(&node.domain).is_empty()).then_some(LATEST_OPSET);
            let outputs = builder
                .like(node, &inputs)
                .opset(opset)
                .outs_where(node.outputs.iter().map(|name| !name.is_empty()));
            fresh.extend(node.outputs.iter().cloned().zip(outputs));
        }
        let results = root.node().outputs.iter().filter_map(|name| Some((name, fresh.get(name)?)));
        results.for_each(|(name, value)| builder.redefine(name, value));
        Some(())
    }
}
