//! Finding a model's weights, and what each is used for.

use sardonyx_ir::model::{Graph, Node};
use sardonyx_ir::{Constant, Name, NameMap, Result};
use sardonyx_rounding::{Weights, peak, transposed};
use sardonyx_tensor::DType;

use crate::tools::cast;
use crate::tools::emit::{given, int, ints, is_standard};

/// Smaller constants are not worth the nodes that would decode them.
pub const LEAST_ELEMENTS: usize = 1024;

/// What a node does with a weight.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It is the right factor of MatMul or Gemm.
    Product,
    Convolution,
    /// Gather takes rows of it.
    Lookup,
    /// It multiplies activations in an operator that needs it as floats.
    Factor,
    /// Anything else, such as a table of positions or a mask.
    Other,
}

/// One node's reading of a weight.
pub struct Use {
    pub role: Role,
    /// The node's place in a walk that visits each node before its subgraphs.
    pub place: usize,
    pub node: Node,
    /// Whether the node is in the main graph, whose values can be fetched.
    pub is_visible: bool,
    /// A convolution's bias, if it is constant.
    pub bias: Option<Constant>,
    outputs_first: bool,
}

/// A large constant of floats.
pub struct Weight {
    pub name: Name,
    pub value: Constant,
    /// The place of its graph in the same walk.
    pub graph: usize,
    pub uses: Vec<Use>,
    /// The largest magnitude.
    pub peak: f32,
}

impl Weight {
    pub fn has(&self, role: Role) -> bool {
        self.uses.iter().any(|own| own.role == role)
    }

    /// Whether some node needs it as floats, whatever form it is stored in.
    pub fn is_decoded(&self) -> bool {
        self.has(Role::Factor) || self.has(Role::Other)
    }

    /// The only use, if there is just one.
    pub fn sole_use(&self) -> Option<&Use> {
        if let [only] = &self.uses[..] { Some(only) } else { None }
    }

    /// Whether each output's weights lie together, rather than each input's.
    pub fn outputs_first(&self) -> bool {
        self.uses.iter().all(|own| own.outputs_first)
    }

    /// The weights of one output. Where no operator says, that is enough trailing axes to be worth a scale.
    pub fn depth(&self) -> usize {
        let shape = self.value.shape();
        match shape {
            [inputs, _] if !self.outputs_first() => *inputs,
            [_, rest @ ..] if self.has(Role::Convolution) => rest.iter().product(),
            _ => shape.iter().skip(1).rfold(1, |depth, size| if depth < 64 { depth * size } else { depth }),
        }
    }

    pub fn outputs(&self) -> usize {
        self.value.len() / self.depth()
    }

    /// The input channels of a group, and the number of groups.
    pub fn channels(&self) -> (usize, usize) {
        match self.uses.iter().find(|own| own.role == Role::Convolution) {
            Some(conv) => (self.value.shape()[1], int(&conv.node, "group").unwrap_or(1) as usize),
            None => (self.depth(), 1),
        }
    }

    pub fn bytes(&self) -> usize {
        self.value.len() * self.value.dtype().size()
    }

    pub fn matrix(&self) -> Result<Weights> {
        let (floats, depth, (channels, groups)) =
            (cast(&self.value.load()?, DType::F32)?, self.depth(), self.channels());
        let values = match floats.as_slice()? {
            values if !self.outputs_first() => transposed(values, depth, self.outputs())?,
            values if channels < depth => transposed(values, channels, depth / channels)?,
            values => transposed(values, 1, depth)?,
        };
        Ok(Weights { values, depth, channels, groups })
    }
}

/// The weights of a graph and its subgraphs, which must be in execution order and have been inferred without fault.
pub fn weights(graph: &Graph) -> Result<Vec<Weight>> {
    let mut survey = Survey::default();
    survey.graph(graph, NameMap::default(), true);
    let mut weights = survey.weights;
    weights.retain(|weight| !weight.uses.is_empty());
    for weight in &mut weights {
        // Steps belong to outputs, so uses that disagree on those get floats.
        let key = |own: &Use| (own.outputs_first, int(&own.node, "group"));
        if weight.uses.iter().any(|own| key(own) != key(&weight.uses[0])) {
            for own in weight.uses.iter_mut().filter(|own| own.role != Role::Other) {
                (own.role, own.outputs_first) = (Role::Factor, true);
            }
        }
        weight.peak = peak(cast(&weight.value.load()?, DType::F32)?.as_slice()?);
    }
    Ok(weights)
}

/// What a name stands for.
#[derive(Clone)]
enum Meaning {
    Weight { index: usize, is_transposed: bool },
    Small(Constant),
}

#[derive(Default)]
struct Survey {
    weights: Vec<Weight>,
    graphs: usize,
    nodes: usize,
}

impl Survey {
    fn graph(&mut self, graph: &Graph, mut scope: NameMap<Meaning>, is_visible: bool) {
        graph.defined_names().for_each(|name| drop(scope.remove(name)));
        for own in graph.initializers.iter().filter(|own| graph.inputs.iter().all(|x| x.name != own.name)) {
            let (name, value) = (own.name.clone(), own.value.clone());
            let is_weight = matches!(value.dtype(), DType::F32 | DType::F16)
                && value.len() >= LEAST_ELEMENTS
                && value.shape().iter().filter(|&&size| size > 1).count() >= 2;
            if is_weight {
                scope.insert(
                    name.clone(),
                    Meaning::Weight { index: self.weights.len(), is_transposed: false },
                );
                self.weights.push(Weight { name, value, graph: self.graphs, uses: Vec::new(), peak: 0.0 });
            } else {
                scope.insert(name, Meaning::Small(value));
            }
        }
        self.graphs += 1;
        for node in &graph.nodes {
            self.node(node, &mut scope, is_visible);
            self.nodes += 1;
            node.subgraphs().for_each(|body| self.graph(body, scope.clone(), false));
        }
        for output in &graph.outputs {
            self.node(&Node::new("Identity", [&output.name], [""]), &mut scope, false);
        }
    }

    fn node(&mut self, node: &Node, scope: &mut NameMap<Meaning>, is_visible: bool) {
        for (position, name) in node.inputs.iter().enumerate() {
            let Some(&Meaning::Weight { index, is_transposed }) = scope.get(name) else { continue };
            let is_matrix = self.weights[index].value.shape().len() == 2;
            let op_type = if is_standard(node) { node.op_type.as_str() } else { "" };
            let has_activation = given(node, 0).is_some_and(|first| !scope.contains_key(first));
            let (role, outputs_first) = match (op_type, position) {
                ("Transpose", 0) if is_matrix && ints(node, "perm").is_none_or(|perm| perm == [1, 0]) => {
                    scope.insert(
                        node.outputs[0].clone(),
                        Meaning::Weight { index, is_transposed: !is_transposed },
                    );
                    continue;
                }
                ("MatMul" | "Gemm", 1) if is_matrix && has_activation => {
                    (Role::Product, is_transposed != (int(node, "transB").unwrap_or(0) != 0))
                }
                ("Conv", 1) if has_activation => (Role::Convolution, true),
                ("Gather", 0) if is_matrix && !is_transposed && int(node, "axis").unwrap_or(0) == 0 => {
                    (Role::Lookup, true)
                }
                ("MatMul" | "Gemm" | "Einsum", 0 | 1)
                | ("Conv" | "ConvTranspose" | "DeformConv", 1)
                | ("RNN" | "GRU" | "LSTM", 1 | 2) => (Role::Factor, true),
                ("", 1)
                    if matches!(&*node.op_type, "Attention" | "FusedMatMul" | "FusedConv" | "FusedGemm") =>
                {
                    (Role::Factor, true)
                }
                _ => (Role::Other, true),
            };
            let bias = match given(node, 2).and_then(|name| scope.get(name)) {
                Some(Meaning::Small(bias)) => Some(bias.clone()),
                _ => None,
            };
            let (place, node) = (self.nodes, node.clone());
            self.weights[index].uses.push(Use { role, place, node, is_visible, bias, outputs_first });
        }
    }
}
