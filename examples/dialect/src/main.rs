//! A dialect with an operator, an opaque type and a rewrite: `cargo run -p sardonyx-dialect-example`.
#![forbid(unsafe_code)]

use sardonyx::model::{Node, Opset, Type, ValueInfo};
use sardonyx::ops::{Builder, Dialect, Infer, Lower, Lowered, NodeRef, Op, Rule, Schema};
use sardonyx::{Context, DType, Model, Result, SessionOptions, Tensor};

/// `max(x, 0)²`, in one pass.
struct SquaredRelu;

impl Op for SquaredRelu {
    type Geometry = ();

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        cx.output(0, cx.dtype_in(0, |dtype| dtype == DType::F32)?, cx.shape(0)?);
        Ok(())
    }

    fn lower(&self, (): &(), cx: &mut Lower) -> Result<Lowered> {
        cx.kernel(|io| {
            let (x, y) = (io.read::<f32>(0)?, io.write::<f32>(0)?);
            y.iter_mut().zip(x).for_each(|(y, &x)| *y = if x < 0.0 { 0.0 } else { x * x });
            Ok(())
        })
    }
}

fn register(dialect: &mut Dialect) {
    dialect.op(Schema::new("SquaredRelu"), |_| Ok(SquaredRelu));
    dialect.add_type("Vocabulary");
}

/// Replaces `Relu(x) * Relu(x)`. The engine declines it for a type that the operator does not take.
fn fuse_squared_relu(root: NodeRef<'_>, builder: &Builder<'_>) -> Option<()> {
    let factor = root.only("Mul")?.input(0).filter(|&factor| root.input(1) == Some(factor))?;
    let x = factor.made_by("Relu")?.input(0)?;
    builder.define(0, &builder.op("acme.SquaredRelu", &[x.name()]).out());
    Some(())
}

fn context() -> Context {
    let rewrite = Rule("fusing a squared ReLU", fuse_squared_relu);
    sardonyx::context().dialect("acme", 1, register).rewrite(rewrite).build()
}

fn model() -> Model {
    let (mut model, vector) = (Model::default(), Type::tensor(DType::F32, ["n".into()]));
    model.opsets.push(Opset::new("", 21));
    model.graph.inputs.push(ValueInfo::new("x", vector.clone()));
    model.graph.outputs.push(ValueInfo::new("y", vector));
    model.graph.nodes = vec![Node::new("Relu", ["x"], ["r"]), Node::new("Mul", ["r", "r"], ["y"])];
    model
}

fn main() -> Result<()> {
    let session = SessionOptions::new().context(&context()).load_model(model())?;
    println!("{}\n\nruns as", session.model());
    session.planned_nodes().iter().for_each(|node| println!("  {node}"));
    let outputs = session.run([("x", &Tensor::vector(vec![-1f32, 3.0]))])?;
    println!("and takes [-1, 3] to {:?}", outputs.tensor("y")?.as_slice::<f32>()?);
    Ok(())
}

#[cfg(test)]
mod tests;
