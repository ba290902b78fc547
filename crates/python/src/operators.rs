//! Operators whose shape rule and kernel are Python functions.

use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};
use sardonyx::model::{AttributeValue, Node};
use sardonyx::ops::{Dialect, Infer, Io, Lower, Lowered, Op, Schema};
use sardonyx::{DType, Error, ErrorKind, Result};

use crate::arrays::to_array;
use crate::dims::TensorSpec;
use crate::errors::raise;
use crate::values::{Input, to_python};

/// The fields of a `sardonyx.Operator`.
#[derive(FromPyObject)]
pub struct Operator {
    pub domain: String,
    name: String,
    infer: Py<PyAny>,
    run: Py<PyAny>,
}

impl Operator {
    pub fn register(self: &Arc<Self>, dialect: &mut Dialect) {
        let operator = self.clone();
        // Being impure keeps it from being folded or merged, so that it is called exactly once in each run.
        let schema = Schema::new(&self.name).inputs(0..).outputs(1..).impure();
        dialect.op(schema, move |attrs| Ok(Call(Arc::new((operator.clone(), attrs.node().clone())))));
    }
}

/// One node's use of an operator.
#[derive(Clone)]
struct Call(Arc<(Arc<Operator>, Node)>);

/// A node's attributes as numbers, strings, arrays and lists of those.
pub fn attribute_dict<'py>(py: Python<'py>, node: &Node) -> PyResult<Bound<'py, PyDict>> {
    let text = |bytes: &Vec<u8>| match std::str::from_utf8(bytes) {
        Ok(text) => pyo3::types::PyString::new(py, text).into_any(),
        Err(_) => PyBytes::new(py, bytes).into_any(),
    };
    let array = |constant: &sardonyx::Constant| to_array(py, constant.load().map_err(raise)?);
    let dict = PyDict::new(py);
    for attribute in &node.attributes {
        let name = attribute.name.as_str();
        match &attribute.value {
            AttributeValue::Float(value) => dict.set_item(name, value),
            AttributeValue::Int(value) => dict.set_item(name, value),
            AttributeValue::String(value) => dict.set_item(name, text(value)),
            AttributeValue::Tensor(value) => dict.set_item(name, array(value)?),
            AttributeValue::Floats(values) => dict.set_item(name, &values[..]),
            AttributeValue::Ints(values) => dict.set_item(name, &values[..]),
            AttributeValue::Strings(values) => {
                dict.set_item(name, values.iter().map(text).collect::<Vec<_>>())
            }
            AttributeValue::Tensors(values) => {
                dict.set_item(name, values.iter().map(array).collect::<PyResult<Vec<_>>>()?)
            }
            _ => Ok(()),
        }?;
    }
    Ok(dict)
}

fn check_count(what: &str, given: usize, wanted: usize) -> Result<()> {
    let wrong = || {
        Error::new(ErrorKind::Internal, format!("the {what} gave {given} outputs, but the node has {wanted}"))
    };
    (given >= wanted).then_some(()).ok_or_else(wrong)
}

impl Op for Call {
    type Geometry = Vec<DType>;

    fn infer(&self, cx: &mut Infer) -> Result<Vec<DType>> {
        let (operator, node) = &*self.0;
        let spec = |index| {
            cx.has(index).then(|| Ok(TensorSpec::new_known(cx.dtype(index)?, cx.shape(index)?))).transpose()
        };
        let inputs = (0..cx.input_count()).map(spec).collect::<Result<Vec<_>>>()?;
        let outputs = Python::attach(|py| {
            operator.infer.call1(py, (inputs, attribute_dict(py, node)?))?.extract::<Vec<Py<TensorSpec>>>(py)
        });
        let outputs = outputs
            .map_err(|cause| Error::new(ErrorKind::InvalidModel, format!("the shape rule raised {cause}")))?;
        check_count("shape rule", outputs.len(), cx.output_count())?;
        for (index, output) in outputs.iter().enumerate() {
            let descriptor = output.get().descriptor(|| cx.fresh(&operator.name, None));
            cx.set(index, descriptor);
        }
        Ok(outputs.iter().map(|output| output.get().dtype).collect())
    }

    fn lower(&self, dtypes: &Vec<DType>, cx: &mut Lower) -> Result<Lowered> {
        let (call, dtypes) = (self.clone(), dtypes[..cx.output_count()].to_vec());
        cx.kernel(move |io| call.run(io, &dtypes))
    }
}

impl Call {
    fn run(&self, io: &mut Io, dtypes: &[DType]) -> Result<()> {
        let (operator, node) = &*self.0;
        let inputs =
            (0..io.input_count()).map(|index| io.value(index).to_value()).collect::<Result<Vec<_>, _>>()?;
        let outputs = Python::attach(|py| {
            let inputs =
                inputs.into_iter().map(|value| to_python(py, value)).collect::<PyResult<Vec<_>>>()?;
            let outputs: Vec<Bound<'_, PyAny>> =
                operator.run.bind(py).call1((inputs, attribute_dict(py, node)?))?.extract()?;
            outputs.iter().map(|output| Input::new(output, None)?.into_value()).collect::<PyResult<Vec<_>>>()
        });
        let outputs =
            outputs.map_err(|cause| Error::new(ErrorKind::Internal, format!("the kernel raised {cause}")))?;
        check_count("kernel", outputs.len(), dtypes.len())?;
        for (index, (output, &dtype)) in outputs.into_iter().zip(dtypes).enumerate() {
            let found = output.tensor()?.dtype();
            if found != dtype {
                return Err(Error::new(
                    ErrorKind::Internal,
                    format!("output {index} was inferred as {dtype} but is {found}"),
                ));
            }
            io.set(index, output)?;
        }
        Ok(())
    }
}
