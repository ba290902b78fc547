//! A dialect with operators, an opaque type and a rewrite: `cargo run -p sardonyx-dialect-example`.
#![forbid(unsafe_code)]

use sardonyx::model::{Node, Opset, Type, ValueInfo};
use sardonyx::ops::{Builder, Dialect, Infer, Lower, Lowered, NodeRef, Op, Opaque, Rule, Schema};
use sardonyx::{Context, DType, Model, Result, Session, SessionOptions, Tensor, ValueRef};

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

/// What a value of the opaque type `acme.Vocabulary` holds.
struct Vocabulary(Vec<&'static str>);

/// The position of each string in a vocabulary, or -1.
struct LookUp;

impl Op for LookUp {
    type Geometry = ();

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        cx.opaque(0, "acme", "Vocabulary")?;
        cx.dtype_in(1, |dtype| dtype == DType::String)?;
        cx.output(0, DType::I64, cx.shape(1)?);
        Ok(())
    }

    fn lower(&self, (): &(), cx: &mut Lower) -> Result<Lowered> {
        cx.kernel(|io| {
            let Vocabulary(words) = io.value(0).opaque()?.get()?;
            for (word, id) in io.read::<String>(1)?.iter().zip(io.write::<i64>(0)?) {
                *id = words.iter().position(|own| own == word).map_or(-1, |position| position as i64);
            }
            Ok(())
        })
    }
}

fn register(dialect: &mut Dialect) {
    dialect.op(Schema::new("SquaredRelu"), |_| Ok(SquaredRelu));
    dialect.op(Schema::new("LookUp").inputs(2..=2), |_| Ok(LookUp));
    dialect.add_type("Vocabulary");
    dialect.add_rewrite(Rule("fusing a squared ReLU", fuse_squared_relu));
}

/// Replaces `Relu(x) * Relu(x)`. The engine declines it for a type that the operator does not take.
fn fuse_squared_relu(root: NodeRef<'_>, builder: &Builder<'_>) -> Option<()> {
    let factor = root.only("Mul")?.input(0).filter(|&factor| root.input(1) == Some(factor))?;
    let x = factor.made_by("Relu")?.input(0)?;
    builder.define(0, &builder.apply("acme.SquaredRelu", &[x.name()]));
    Some(())
}

fn context() -> Context {
    sardonyx::context().dialect("acme", 1, register).build()
}

fn model() -> Model {
    let (mut model, vector) = (Model::default(), Type::tensor(DType::F32, ["n".into()]));
    model.opsets.push(Opset::new("", 21));
    model.graph.inputs.push(ValueInfo::new("x", vector.clone()));
    model.graph.outputs.push(ValueInfo::new("y", vector));
    model.graph.nodes = vec![Node::new("Relu", ["x"], ["r"]), Node::new("Mul", ["r", "r"], ["y"])];
    model
}

fn look_up_model(context: &Context) -> Model {
    let vocabulary = context.dialect("acme").and_then(|acme| acme.opaque_type("Vocabulary")).cloned();
    let (mut model, vector) = (Model::default(), |dtype| Type::tensor(dtype, ["n".into()]));
    model.opsets.push(Opset::new("acme", 1));
    model.graph.inputs =
        vec![ValueInfo::new("words", vocabulary), ValueInfo::new("text", vector(DType::String))];
    model.graph.outputs.push(ValueInfo::new("ids", vector(DType::I64)));
    model.graph.nodes.push(Node::new("LookUp", ["words", "text"], ["ids"]).in_domain("acme"));
    model
}

fn look_up(session: &Session, words: &Opaque) -> Result<Vec<i64>> {
    let text = Tensor::vector(vec!["stone".to_owned(), "glass".to_owned()]);
    let outputs = session.run([("words", ValueRef::from(words)), ("text", (&text).into())])?;
    Ok(outputs.tensor("ids")?.as_slice()?.to_vec())
}

fn main() -> Result<()> {
    let context = context();
    let options = SessionOptions::new().context(&context);
    let session = options.load_model(model())?;
    println!("{}\n\nruns as", session.model());
    session.planned_nodes().iter().for_each(|node| println!("  {node}"));
    let outputs = session.run([("x", &Tensor::vector(vec![-1f32, 3.0]))])?;
    println!("and takes [-1, 3] to {:?}", outputs.tensor("y")?.as_slice::<f32>()?);

    let words = Opaque::new("acme", "Vocabulary", Vocabulary(vec!["red", "stone"]));
    println!(
        "[stone, glass] has the ids {:?}",
        look_up(&options.load_model(look_up_model(&context))?, &words)?
    );
    Ok(())
}

#[cfg(test)]
mod tests;
