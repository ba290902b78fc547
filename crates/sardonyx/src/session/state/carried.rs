//! One value that a [`State`](super::State) carries: how it is stored, and how it starts.

use sardonyx_dim::Dim;
use sardonyx_ir::model::{Node, TensorType, Type, ValueInfo};
use sardonyx_ir::{Inputs, LATEST_OPSET, Name, Result, ShapedGraph, bail, declared_shape, ensure};
use sardonyx_ops::fused::{self, Append, AppendInputs};
use sardonyx_tensor::{DType, TensorBuf, Value, ValueRef};

#[derive(Debug)]
pub(super) struct Carried {
    pub input: ValueInfo,
    /// The name of the stored form.
    pub stored: Name,
    change: Change,
    /// Whether old rows leave its front, so that a row's position is not its token's.
    evicts: bool,
    /// Whether the model's `float32` is stored as `float16`.
    is_halved: bool,
    /// The size of each axis before the first run, in the model's order.
    start: Vec<Start>,
}

/// What a run does to the value.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Change {
    /// It appends along this axis, which is stored swapped with the first.
    Appends(usize),
    /// It passes it on, as a decoder does the keys and values of its encoder.
    Keeps,
    Replaces,
}

#[derive(Debug)]
enum Start {
    Size(usize),
    /// That of this axis of another input.
    Like(Name, usize),
}

fn latest(op_type: &str, from: &Name, to: &Name) -> Node {
    let mut node = Node::new(op_type, [from], [to]);
    node.opset = Some(LATEST_OPSET);
    node
}

/// An input's sizes under all that the model requires, which may fix one that the file leaves open.
fn sizes(graph: &ShapedGraph, input: &Name) -> Vec<Dim> {
    let shape = graph.shapes.describe(input).shape().unwrap_or_default();
    shape.iter().map(|size| graph.shapes.facts().simplify(size)).collect()
}

impl Carried {
    /// `input` as `graph` turns it into `output`. The inputs that are not carried are `given`.
    pub fn new(input: ValueInfo, output: &Name, graph: &ShapedGraph, given: &[&ValueInfo]) -> Self {
        let passes_on = |node: &Node| {
            node.op_type == "Identity" && node.inputs.contains(&input.name) && node.outputs.contains(output)
        };
        let change = match sardonyx_passes::growing_axis(graph, &input.name, output) {
            Some(axis) => Change::Appends(axis),
            None if input.name == *output || graph.nodes.iter().any(|own| passes_on(&own.node)) => {
                Change::Keeps
            }
            None => Change::Replaces,
        };
        let maker = graph.nodes.iter().find(|own| own.node.outputs.contains(output));
        let append = maker.filter(|own| own.op::<Append>().is_some());
        let evicts = append.is_some_and(|own| !AppendInputs::of(&own.node).dropped.is_empty());
        let like = |size: &Dim| {
            given.iter().find_map(|other| {
                let axis = sizes(graph, &other.name).iter().position(|own| own == size)?;
                Some(Start::Like(other.name.clone(), axis))
            })
        };
        let start = |(axis, size): (usize, &Dim)| match size.as_const() {
            Some(size) => Start::Size(size as usize),
            None => like(size).filter(|_| change != Change::Appends(axis)).unwrap_or(Start::Size(0)),
        };
        let start = sizes(graph, &input.name).iter().enumerate().map(start).collect();
        Self {
            stored: format!("{}·carried", input.name).into(),
            input,
            change,
            evicts,
            is_halved: false,
            start,
        }
    }

    /// Stores it in 16 bits, if it is a `float32` cache.
    pub fn halve(&mut self) {
        let declared = &self.input.r#type;
        self.is_halved = self.grows()
            && matches!(declared, Some(Type::Tensor(TensorType { dtype: Some(DType::F32), .. })));
    }

    pub fn grows(&self) -> bool {
        matches!(self.change, Change::Appends(_))
    }

    /// The axis that is stored swapped with the first.
    pub fn swapped_axis(&self) -> usize {
        match self.change {
            Change::Appends(axis) if declared_shape(&self.input).is_some() => axis,
            _ => 0,
        }
    }

    fn in_stored_order<T>(&self, axes: &mut [T]) {
        if self.swapped_axis() > 0 {
            axes.swap(0, self.swapped_axis());
        }
    }

    fn name(&self, role: &str) -> Name {
        format!("{}·{role}", self.input.name).into()
    }

    /// The nodes that give the model's input from the stored form.
    pub fn loading(&self) -> [Node; 3] {
        let [marked, ordered] = ["marked", "ordered"].map(|role| self.name(role));
        [
            fused::Carried { rounds: self.is_halved }.node(&self.stored, &marked),
            self.reordering(&marked, &ordered),
            self.cast(&ordered, &self.input.name, DType::F32),
        ]
    }

    /// The nodes that turn the model's `output` into the stored form.
    pub fn storing(&self, output: &Name) -> [Node; 2] {
        let rounded = self.name("rounded");
        [self.cast(output, &rounded, DType::F16), self.reordering(&rounded, &self.name("next"))]
    }

    fn cast(&self, from: &Name, to: &Name, dtype: DType) -> Node {
        if self.is_halved { latest("Cast", from, to).with("to", dtype) } else { latest("Identity", from, to) }
    }

    /// A node that turns the model's order of axes into the stored one, or back.
    fn reordering(&self, from: &Name, to: &Name) -> Node {
        if self.swapped_axis() == 0 {
            return latest("Identity", from, to);
        }
        let mut perm = Vec::from_iter(0..self.start.len());
        self.in_stored_order(&mut perm);
        latest("Transpose", from, to).with("perm", perm)
    }

    pub fn stored_input(&self) -> ValueInfo {
        let mut declared = self.input.r#type.clone();
        if let Some(Type::Tensor(TensorType { dtype, shape })) = &mut declared {
            shape.iter_mut().for_each(|shape| self.in_stored_order(shape));
            *dtype = if self.is_halved { Some(DType::F16) } else { *dtype };
        }
        ValueInfo::new(&self.stored, declared)
    }

    /// Zeros, with each open size as the model requires it or the `given` inputs have it, or else empty.
    pub fn initial_value(&self, given: &[(&str, ValueRef<'_>)]) -> Result<Value> {
        let Some(Type::Tensor(TensorType { dtype: Some(dtype), shape: Some(_) })) = self.input.r#type else {
            bail!(
                InvalidInput,
                "input `{}` has no declared shape to start from, so it must be set",
                self.input.name
            )
        };
        let size = |start: &Start| match start {
            Start::Size(size) => Some(*size),
            Start::Like(input, axis) => {
                let (_, value) = given.iter().find(|(name, _)| input == name)?;
                value.tensor().ok()?.shape().get(*axis).copied()
            }
        };
        let mut shape = Vec::from_iter(self.start.iter().map(|start| size(start).unwrap_or(0)));
        self.in_stored_order(&mut shape);
        Ok(TensorBuf::zeros(if self.is_halved { DType::F16 } else { dtype }, &shape)?.into())
    }

    /// Fails unless the stored `value` can go back to `length` rows.
    pub fn check_length(&self, value: &Value, length: usize) -> Result<()> {
        let name = &self.input.name;
        ensure!(
            self.change != Change::Replaces && !self.evicts,
            InvalidInput,
            "input `{name}` cannot be truncated: the model does not keep all that it held before"
        );
        let rows = value.tensor().ok().and_then(|tensor| tensor.shape().first().copied()).unwrap_or(0);
        ensure!(
            !self.grows() || length <= rows,
            InvalidInput,
            "input `{name}` has only {rows} rows, not {length}"
        );
        Ok(())
    }

    /// Fails unless the stored `value` has a batch with every item of `order`.
    pub fn check_order(&self, value: &Value, order: &[usize]) -> Result<()> {
        let name = &self.input.name;
        if matches!(value, Value::None) {
            bail!(InvalidInput, "input `{name}` has no batch to reorder before the first run");
        }
        let items = value.tensor().ok().and_then(|tensor| tensor.shape().get(self.swapped_axis()));
        let Some(&items) = items.filter(|_| self.change != Change::Appends(0)) else {
            bail!(InvalidInput, "input `{name}` cannot be reordered: its first axis is no batch")
        };
        match order.iter().find(|&&item| item >= items) {
            Some(item) => {
                bail!(InvalidInput, "input `{name}` has a batch of {items}, so it has no item {item}")
            }
            None => Ok(()),
        }
    }
}
