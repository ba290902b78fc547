//! Einsum, as transposes, sums and matrix products.

use crate::fused::MatMul;
use crate::support::prelude::*;

/// A letter's code, or for an axis under the ellipsis minus its distance from the ellipsis's end.
type Label = i32;

/// One term of the equation; `None` is the ellipsis.
type Term = Vec<Option<Label>>;

pub(super) struct Einsum {
    operands: Vec<Term>,
    result: Option<Term>,
}

fn parse_term(text: &str) -> Result<Term> {
    let label = |letter: char| match letter {
        '…' => Ok(None),
        _ if letter.is_ascii_alphabetic() => Ok(Some(letter as Label)),
        _ => Err(error!(InvalidModel, "`{letter}` has no meaning in an equation")),
    };
    ensure!(text.matches("...").count() <= 1, InvalidModel, "term `{text}` has more than one ellipsis");
    text.replace("...", "…").chars().map(label).collect()
}

/// The label of each axis, with `hidden` axes under the ellipsis.
fn spelled_out(term: &Term, hidden: usize) -> Vec<Label> {
    term.iter().flat_map(|label| label.map_or(-(hidden as Label)..0, |label| label..label + 1)).collect()
}

impl Einsum {
    pub fn parse(attrs: &Attrs) -> Result<Self> {
        let equation = attrs.require::<&str>("equation")?.replace(' ', "");
        let (operands, result) =
            equation.split_once("->").map_or((&*equation, None), |(left, right)| (left, Some(right)));
        Ok(Self {
            operands: operands.split(',').map(parse_term).collect::<Result<_>>()?,
            result: result.map(parse_term).transpose()?,
        })
    }

    /// The output's labels, given all of the operands'.
    fn result_labels(&self, all: &[Label]) -> Result<Vec<Label>> {
        let count = |labels: &[Label], label: Label| labels.iter().filter(|&&other| other == label).count();
        let hidden = all.iter().map(|&label| (-label).max(0) as usize).max().unwrap_or(0);
        let mut implicit: Term = all
            .iter()
            .copied()
            .filter(|&label| label > 0 && count(all, label) == 1)
            .map(Some)
            .chain([None])
            .collect();
        implicit.sort_unstable();
        let labels = spelled_out(self.result.as_ref().unwrap_or(&implicit), hidden);
        let is_valid = labels.iter().all(|&label| all.contains(&label) && count(&labels, label) == 1);
        ensure!(is_valid, InvalidModel, "each letter of the result must occur there once, and in an operand");
        Ok(labels)
    }
}

/// A value with the label and size of each axis.
struct Labelled {
    value: Name,
    axes: Vec<(Label, Dim)>,
}

impl Labelled {
    fn position(&self, label: Label) -> Option<usize> {
        self.axes.iter().position(|(own, _)| *own == label)
    }

    fn sizes(&self, labels: &[Label]) -> Vec<Dim> {
        labels.iter().filter_map(|&label| Some(self.axes[self.position(label)?].1.clone())).collect()
    }

    fn labels_where(&self, keep: impl Fn(Label) -> bool) -> Vec<Label> {
        self.axes.iter().map(|(label, _)| *label).filter(|&label| keep(label)).collect()
    }

    fn arranged(&self, labels: &[Label], b: &Builder) -> Name {
        b.transpose(&self.value, &labels.iter().filter_map(|&label| self.position(label)).collect::<Vec<_>>())
    }

    /// Takes the diagonal wherever two axes have one label.
    fn without_repeats(mut self, b: &Builder) -> Self {
        while let Some(second) =
            (0..self.axes.len()).find(|&axis| self.position(self.axes[axis].0) != Some(axis))
        {
            let (label, size) = self.axes[second].clone();
            let first = self.position(label).unwrap_or(second);
            let others: Vec<usize> =
                (0..self.axes.len()).filter(|axis| ![first, second].contains(axis)).collect();
            let square = b.transpose(&self.value, &[&others[..], &[first, second]].concat());
            self.axes =
                others.iter().map(|&axis| self.axes[axis].clone()).chain([(label, &size * &size)]).collect();
            let flat =
                b.reshape(&square, &self.axes.iter().map(|(_, size)| size.clone()).collect::<Vec<_>>());
            self.value = b.apply(
                "Slice",
                &[&flat, &b.ints(&[0]), &b.ints(&[i64::MAX]), &b.ints(&[-1]), &b.dims(&[&size + 1])],
            );
            self.axes[others.len()].1 = size;
        }
        self
    }

    fn summed_except(mut self, keep: impl Fn(Label) -> bool, b: &Builder) -> Self {
        let axes: Vec<i64> =
            (0..).zip(&self.axes).filter(|(_, (label, _))| !keep(*label)).map(|(axis, _)| axis).collect();
        if !axes.is_empty() {
            self.value = b.op("ReduceSum", &[&self.value, &b.ints(&axes)]).attr("keepdims", false).out();
            self.axes.retain(|(label, _)| keep(*label));
        }
        self
    }

    /// The product with `other`, summed over the labels that both have and that are not to be kept.
    fn contracted(&self, other: &Self, keep: impl Fn(Label) -> bool, b: &Builder) -> Self {
        let is_shared = |label| self.position(label).and(other.position(label)).is_some();
        let [batch, summed] =
            [true, false].map(|kept| self.labels_where(|label| is_shared(label) && keep(label) == kept));
        let [rows, columns] = [self, other].map(|side| side.labels_where(|label| !is_shared(label)));
        let joint = |labels: &[Label]| {
            self.sizes(labels)
                .iter()
                .zip(other.sizes(labels))
                .map(|(a, b)| a.broadcast(b))
                .collect::<Vec<_>>()
        };
        let factor = |side: &Self, groups: [&[Label]; 2], sizes: [Vec<Dim>; 2]| {
            // A summed axis of size 1 stands for the other side's size.
            let full = [side.sizes(&batch), sizes.concat()].concat();
            let arranged = b.apply(
                "Expand",
                &[&side.arranged(&[&batch, groups[0], groups[1]].concat(), b), &b.dims(&full)],
            );
            b.reshape(&arranged, &[side.sizes(&batch), sizes.map(Dim::product).into()].concat())
        };
        let left = factor(self, [&rows, &summed], [self.sizes(&rows), joint(&summed)]);
        let right = factor(other, [&summed, &columns], [joint(&summed), other.sizes(&columns)]);
        let shape = [joint(&batch), self.sizes(&rows), other.sizes(&columns)].concat();
        let value = b.reshape(&MatMul::plain(b, &left, &right, [false; 2]), &shape);
        Self { value, axes: [batch, rows, columns].concat().into_iter().zip(shape).collect() }
    }
}

impl Composite for Einsum {
    fn expand(&self, inputs: &Operands, b: &Builder) -> Result<()> {
        let (count, terms) = (inputs.input_count(), self.operands.len());
        ensure!(
            count == terms,
            InvalidModel,
            "the equation has {terms} operands, but the node {count} inputs"
        );
        let dtype = inputs.same_dtype(0, 1..count)?;
        let mut operands = Vec::new();
        for (index, term) in self.operands.iter().enumerate() {
            let shape = inputs.shape(index)?;
            let labels = spelled_out(term, (shape.len() + 1).saturating_sub(term.len()));
            ensure!(
                labels.len() == shape.len(),
                InvalidModel,
                "term {index} does not fit rank {}",
                shape.len()
            );
            let value =
                if dtype.is_half() { b.cast(&inputs.name(index), DType::F32) } else { inputs.name(index) };
            operands.push(Labelled { value, axes: labels.into_iter().zip(shape.iter().cloned()).collect() });
        }
        let result = self.result_labels(
            &operands.iter().flat_map(|operand| operand.labels_where(|_| true)).collect::<Vec<_>>(),
        )?;

        let mut product: Option<Labelled> = None;
        let mut rest = operands.into_iter();
        while let Some(next) = rest.next() {
            let is_needed = |label| {
                result.contains(&label) || rest.as_slice().iter().any(|later| later.position(label).is_some())
            };
            let in_product =
                |label| product.as_ref().is_some_and(|product| product.position(label).is_some());
            let next =
                next.without_repeats(b).summed_except(|label| is_needed(label) || in_product(label), b);
            product = Some(match product {
                Some(product) => product.contracted(&next, is_needed, b),
                None => next,
            });
        }
        product.into_iter().for_each(|product| b.define(0, &b.cast(&product.arranged(&result, b), dtype)));
        Ok(())
    }
}
