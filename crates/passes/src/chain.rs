//! Joining the element-wise nodes that no epilogue took, so that their tensors are read and written once.

use sardonyx_dim::Dim;
use sardonyx_ir::{Builder, Mark, Name, NodeRef, Rule, Val};
use sardonyx_kernels::{Link, Source};
use sardonyx_ops::fused::chain::{Chain, MOST_LINKS, Parts, Runs};
use sardonyx_ops::standard::elementwise::{Binary, Pow};

use crate::matching::{dequantized, f32_result, function, quantized, replace_with};

pub const RULES: &[Rule] = &[Rule("joining element-wise nodes", join_producer)];

/// With fewer elements than this between broadcasts, vectors would be mostly empty.
pub const NARROWEST: i64 = 8;

/// What an element-wise node computes.
pub struct Program<'g> {
    pub inputs: Vec<Val<'g>>,
    links: Vec<Link>,
}

impl<'g> Program<'g> {
    pub fn of(node: NodeRef<'g>) -> Option<Self> {
        let (x, output, first) = (node.input(0)?, node.output(0)?, [Source::Input(0)]);
        if let Some(Chain { functions, parts }) = node.op::<Chain>() {
            parts.is_none().then_some(())?;
            let inputs =
                (0..node.node().inputs.len()).map(|index| node.input(index)).collect::<Option<_>>()?;
            return Some(Self { inputs, links: functions.links().to_vec() });
        }
        let (inputs, link) = if let Some((_, codes)) = quantized(output) {
            (vec![x], Link::Quantize(codes, first))
        } else if let Some((_, codes)) = dequantized(output) {
            (vec![x], Link::Dequantize(codes, first))
        } else if let Some(binary) = f32_result(node).and(node.op::<Binary>()) {
            (vec![x, node.input(1)?], Link::Binary(binary.function.vector()?, [0, 1].map(Source::Input)))
        } else if f32_result(node)?.rank() == x.rank() && node.geometry::<Pow>() == Some(&Some(2.0)) {
            (vec![x], Link::Binary(sardonyx_kernels::Binary::Mul, [Source::Input(0); 2]))
        } else {
            (vec![x], Link::Unary(function(node)?, first))
        };
        Some(Self { inputs, links: vec![link] })
    }

    /// Appends `other`, in which `result` stands for what this program has given so far.
    fn append(&mut self, other: &Self, result: Option<Val<'g>>) {
        let start = self.links.len();
        for link in &other.links {
            self.links.push(link.with_sources(|source| match source {
                Source::Link(link) => Source::Link(start + link),
                Source::Input(input) if Some(other.inputs[input]) == result => Source::Link(start - 1),
                Source::Input(input) => Source::Input(
                    self.inputs.iter().position(|known| *known == other.inputs[input]).unwrap_or_else(|| {
                        self.inputs.push(other.inputs[input]);
                        self.inputs.len() - 1
                    }),
                ),
            }));
        }
    }

    /// Emits the program, if its inputs broadcast to `shape` in a way that a chain can follow. Each that is one of
    /// the `parts` is read from the first input of its producer.
    pub fn emit(
        &self,
        root: NodeRef<'_>,
        shape: &[Dim],
        parts: Option<Parts>,
        b: &Builder<'_>,
    ) -> Option<()> {
        let lined_up = |input: &Val<'_>| {
            let own = input.shape()?;
            let padded = std::iter::repeat_n(&Dim::ONE, shape.len().checked_sub(own.len())?).chain(own);
            let size = |(own, wanted): (&Dim, &Dim)| match *own == 1 {
                true => Some(Dim::ONE),
                false => root
                    .same_shape(std::slice::from_ref(own), std::slice::from_ref(wanted))
                    .then(|| wanted.clone()),
            };
            padded.zip(shape).map(size).collect::<Option<Vec<Dim>>>()
        };
        let shapes = self.inputs.iter().map(lined_up).collect::<Option<Vec<_>>>()?;
        let runs = Runs::of(
            &Vec::from_iter(shapes.iter().map(Vec::as_slice)),
            shape,
            parts.as_ref().map(|own| own.axis),
        )?;
        let is_narrow = runs.width().as_const().is_some_and(|width| width < NARROWEST)
            && *runs.width() != Dim::product(shape);
        (!is_narrow && self.links.len() <= MOST_LINKS).then_some(())?;
        let name = |(input, shape): (&Val<'_>, &Vec<Dim>)| match input.rank() == Some(shape.len()) {
            true => input.name().clone(),
            false => b.reshape(input.name(), shape),
        };
        let mut inputs: Vec<Name> = self.inputs.iter().zip(&shapes).map(name).collect();
        for (index, _) in
            parts.iter().flat_map(|own| own.starts.iter().enumerate()).filter(|(_, start)| start.is_some())
        {
            inputs[index] = self.inputs[index].producer()?.input(0)?.name().clone();
        }
        let chain =
            b.emit(Chain { functions: sardonyx_kernels::Chain::new(self.links.clone())?, parts }, inputs);
        let is_moved = root.node().has_mark(Mark::ChannelsLast);
        replace_with(b, &if is_moved { chain.marked(Mark::ChannelsLast) } else { chain }.out())
    }
}

fn join_producer(root: NodeRef<'_>, b: &Builder<'_>) -> Option<()> {
    let (later, shape) = (Program::of(root)?, root.output(0)?.shape()?);
    later.inputs.iter().find_map(|&value| {
        // Dequantising again costs less than reading the floats.
        let is_private =
            !value.is_pinned() && value.users().take(2 * MOST_LINKS + 1).all(|user| user == root);
        let is_worthwhile = value.constant().is_none() && (is_private || dequantized(value).is_some());
        (is_worthwhile && root.same_shape(value.shape()?, shape)).then_some(())?;
        let mut joined = Program { inputs: Vec::new(), links: Vec::new() };
        joined.append(&Program::of(value.producer()?)?, None);
        joined.append(&later, Some(value));
        joined.emit(root, shape, None, b)
    })
}

#[cfg(test)]
mod tests {
    use crate::testing::rule;

    #[test]
    fn a_value_that_one_node_reads_is_not_stored() {
        rule("joining element-wise nodes")
            .turns("(float[n, 16] x, float[16] B) => (y) { s = Add(x, B)  y = Tanh(s) }")
            .into("Chain")
            .but_not_with("(y)", "(y, s)")
            .but_not_with("16", "2");
    }
}
