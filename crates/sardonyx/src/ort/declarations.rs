//! A model's outputs as ONNX Runtime reports them: what the file declares, completed by inference.

use sardonyx_dim::Dim;
use sardonyx_ir::model::{DeclaredDim, TensorType, Type, ValueInfo};
use sardonyx_ir::{Assume, Descriptor, Name, declared_shape};

use crate::Session;
use crate::session::contained;

/// The outputs of `session`. A size that the file leaves open is filled in if it is fixed, or is that of an input's axis.
pub(super) fn outputs(session: &Session) -> Vec<ValueInfo> {
    let axes = session.inputs().iter().filter_map(declared_shape).flatten();
    let names = Names(axes.filter_map(DeclaredDim::name).collect());
    let mut outputs = session.outputs().to_vec();
    if outputs.iter().any(|output| names.leave_open(output))
        && let Ok(graph) = contained(|| session.plans.infer(session.inputs(), Assume::Names))
    {
        for output in outputs.iter_mut().filter(|output| names.leave_open(output)) {
            output.r#type = names.completed(output.r#type.take(), graph.shapes.describe(&output.name));
        }
    }
    outputs
}

/// The names of the inputs' axes.
struct Names<'a>(Vec<&'a Name>);

impl Names<'_> {
    fn settle(&self, axis: &DeclaredDim) -> bool {
        matches!(axis, DeclaredDim::Size(0..)) || axis.name().is_some_and(|name| self.0.contains(&name))
    }

    fn leave_open(&self, output: &ValueInfo) -> bool {
        match &output.r#type {
            Some(Type::Tensor(TensorType { dtype: Some(_), shape: Some(shape) })) => {
                !shape.iter().all(|axis| self.settle(axis))
            }
            Some(Type::Tensor(_)) | None => true,
            Some(_) => false,
        }
    }

    fn axis(&self, declared: &DeclaredDim, inferred: &Dim) -> DeclaredDim {
        let name =
            inferred.as_symbol().and_then(|symbol| self.0.iter().find(|name| ***name == *symbol.name()));
        match (inferred.as_const(), name) {
            _ if self.settle(declared) => declared.clone(),
            (Some(size), _) => DeclaredDim::Size(size),
            (_, Some(&name)) if declared.name().is_none() => DeclaredDim::Named(name.clone()),
            _ => declared.clone(),
        }
    }

    fn completed(&self, declared: Option<Type>, inferred: &Descriptor) -> Option<Type> {
        let elements = |dtype| Some(Box::new(Type::Tensor(TensorType { dtype, shape: None })));
        Some(match (declared, inferred) {
            (declared @ (None | Some(Type::Tensor(_))), Descriptor::Tensor(tensor)) => {
                let own = if let Some(Type::Tensor(own)) = declared { own } else { TensorType::default() };
                let open = || Some(vec![DeclaredDim::Unknown; tensor.shape.as_ref()?.len()]);
                let shape = own.shape.or_else(open).map(|axes| match &tensor.shape {
                    Some(sizes) if sizes.len() == axes.len() => {
                        axes.iter().zip(&sizes[..]).map(|(axis, size)| self.axis(axis, size)).collect()
                    }
                    _ => axes,
                });
                Type::Tensor(TensorType { dtype: own.dtype.or(tensor.dtype), shape })
            }
            (Some(declared), _) => declared,
            (None, Descriptor::Sequence(sequence)) => Type::Sequence(elements(sequence.dtype)),
            (None, Descriptor::Map(key, value)) => Type::Map(*key, elements(*value)),
            (None, Descriptor::Optional(content)) => {
                Type::Optional(self.completed(None, content).map(Box::new))
            }
            (None, _) => return None,
        })
    }
}
