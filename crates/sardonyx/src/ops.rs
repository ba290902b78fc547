//! Writing operators of your own, each with a shape rule and a kernel.
//!
//! They register exactly as the built-in ones do, and so get symbolic shapes, folding and planned memory.
//!
//! ```
//! use sardonyx::model::{Node, Opset, ValueInfo};
//! use sardonyx::ops::{Infer, Lower, Lowered, Op, Schema};
//! use sardonyx::{DType, Model, Result, SessionOptions, Tensor};
//!
//! /// The difference between each element of a vector and the one `lag` before it.
//! struct Difference {
//!     lag: usize,
//! }
//!
//! impl Op for Difference {
//!     type Geometry = ();
//!
//!     fn infer(&self, cx: &mut Infer) -> Result<()> {
//!         let [length] = cx.shape_of_rank(0)?;
//!         cx.require(length.ge(self.lag), "the input must be as long as the lag")?;
//!         cx.output(0, cx.dtype_in(0, |dtype| dtype == DType::F32)?, [length - self.lag as i64]);
//!         Ok(())
//!     }
//!
//!     fn lower(&self, (): &(), cx: &mut Lower) -> Result<Lowered> {
//!         let lag = self.lag;
//!         cx.kernel(move |io| {
//!             let (x, y) = (io.read::<f32>(0)?, io.write::<f32>(0)?);
//!             y.iter_mut().enumerate().for_each(|(i, y)| *y = x[i + lag] - x[i]);
//!             Ok(())
//!         })
//!     }
//! }
//!
//! let context = sardonyx::context().dialect("acme", 1, |dialect| {
//!     dialect.op(Schema::new("Difference"), |attrs| Ok(Difference { lag: attrs.or("lag", 1)? }));
//! });
//!
//! let mut model = Model::default();
//! model.opsets.push(Opset::new("acme", 1));
//! model.graph.inputs.push(ValueInfo::new("x", None));
//! model.graph.outputs.push(ValueInfo::new("y", None));
//! model.graph.nodes.push(Node::new("Difference", ["x"], ["y"]).in_domain("acme").with("lag", 2));
//! let session = SessionOptions::new().context(&context.build()).load_model(model)?;
//!
//! let outputs = session.run([("x", &Tensor::vector(vec![1f32, 2.0, 4.0, 8.0]))])?;
//! assert_eq!(outputs.tensor("y")?.as_slice::<f32>()?, [3.0, 6.0]);
//! let refusal = session.run([("x", &Tensor::vector(vec![1f32]))]).unwrap_err();
//! assert_eq!(refusal.message(), "input `x` is too short: x_0 is 1");
//! # Ok::<(), sardonyx::Error>(())
//! ```

pub use sardonyx_dim::{Cond, Dim};
pub use sardonyx_ir::{
    Attrs, Builder, Composite, Descriptor, Dialect, FromAttribute, Infer, Io, LATEST_OPSET, Lower, Lowered,
    Moves, NodeRef, Op, Operands, Packed, Packing, Param, Params, PendingNode, Rewrite, Rule, Schema,
    Scratch, TensorDescriptor, Val,
};
pub use sardonyx_tensor::{Opaque, TensorBuf, TensorViewMut};
