//! Computing less than all that a model offers: some of its outputs, or their last token.

use std::sync::Arc;

use sardonyx_ir::model::{DeclaredDim, Graph, Initializer, Node, Type};
use sardonyx_ir::{LATEST_OPSET, Name, Result, ensure, unknown_name};
use sardonyx_tensor::{Tensor, Value};

use super::{Outputs, Session};

/// This many subsets of the outputs get plans of their own. Any further one is picked from a run for all outputs, so
/// that fetching hundreds of values one at a time does not plan hundreds of times.
const MAX_PLANNED_SUBSETS: usize = 4;

/// The outputs that a run asks for.
pub(super) struct Selection {
    names: Arc<[Name]>,
    /// The model's outputs that the plan computes, in the model's order; `None` for all.
    pub planned: Option<Arc<[usize]>>,
    /// Where each of `names` is among the plan's outputs.
    pub positions: Vec<usize>,
}

impl Selection {
    /// The asked-for outputs among those of the plan.
    pub fn pick(self, values: Vec<Value>) -> Outputs {
        Outputs { names: self.names, values: self.positions.iter().map(|&at| values[at].clone()).collect() }
    }
}

impl Session {
    pub(super) fn select(&self, names: &Arc<[Name]>) -> Result<Selection> {
        let in_order = |order: usize, name: &Name| self.output_names.get(order) == Some(name);
        let position =
            |(order, name)| if in_order(order, name) { Ok(order) } else { self.output_index(name) };
        let mut positions: Vec<usize> = names.iter().enumerate().map(position).collect::<Result<_>>()?;
        let mut subset = positions.clone();
        subset.sort_unstable();
        subset.dedup();
        let planned =
            (subset.len() < self.output_names.len()).then(|| self.planned_subset(&subset)).flatten();
        if planned.is_some() {
            positions.iter_mut().for_each(|at| *at = subset.partition_point(|other| other < at));
        }
        Ok(Selection { names: names.clone(), planned, positions })
    }

    fn planned_subset(&self, subset: &[usize]) -> Option<Arc<[usize]>> {
        let mut known = self.output_subsets.lock();
        if known.len() < MAX_PLANNED_SUBSETS && known.iter().all(|own| **own != *subset) {
            known.push(subset.into());
        }
        known.iter().find(|own| ***own == *subset).cloned()
    }
}

/// Cuts the output `name` down to the last position on its last axis but one.
pub(super) fn keep_last_token(graph: &mut Graph, name: &Name) -> Result<()> {
    let names = || graph.outputs.iter().map(|output| output.name.as_str());
    let position =
        names().position(|own| own == name.as_str()).ok_or_else(|| unknown_name("output", name, names()))?;
    let mut output = graph.outputs[position].clone();
    if let Some(Type::Tensor(tensor)) = &mut output.r#type
        && let Some(shape) = &mut tensor.shape
    {
        let rank = shape.len();
        ensure!(rank >= 2, InvalidInput, "output `{name}` has rank {rank}, so it has no axis of tokens");
        shape[rank - 2] = DeclaredDim::Size(1);
    }
    let is_computed = graph.nodes.iter().any(|node| node.outputs.contains(name));
    ensure!(is_computed, InvalidInput, "output `{name}` is not computed, so none of it can be left out");
    let [whole, start, end, axis] =
        ["all", "start", "end", "axis"].map(|role| Name::from(format!("{name}·{role}")));
    graph.rename([(name.clone(), whole.clone())]);
    for (bound, value) in [(&start, -1), (&end, i64::MAX), (&axis, -2)] {
        graph.initializers.push(Initializer::new(bound, Tensor::new(&[1], vec![value])?));
    }
    let mut slice = Node::new("Slice", [&whole, &start, &end, &axis], [name]);
    slice.opset = Some(LATEST_OPSET);
    graph.nodes.push(slice);
    graph.outputs[position] = output;
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::tools::from_text;
    use crate::{RunOptions, Session, SessionOptions, Tensor};

    fn load(options: SessionOptions, graph: &str) -> crate::Result<Session> {
        options.load_model(from_text(&format!(r#"<opset_import: ["": 21]> g {graph}"#), None).unwrap())
    }

    #[test]
    fn outputs_that_are_not_asked_for_are_not_computed() {
        let graph = "(float[n] x, int64[1] i) => (a, b, c) { a = Neg(x)  b = Gather(x, i)  c = Abs(x) }";
        let session = load(SessionOptions::new(), graph).unwrap();
        let (x, beyond) = (Tensor::new(&[1], vec![-2.0f32]).unwrap(), Tensor::new(&[1], vec![7i64]).unwrap());
        let run = |names: &[&str]| {
            session.run_with([("x", &x), ("i", &beyond)], &RunOptions::new().outputs(names.iter().copied()))
        };
        let outputs = run(&["c", "a", "c"]).unwrap();
        assert_eq!(Vec::from_iter(outputs.iter().map(|(name, _)| name)), ["c", "a", "c"]);
        assert_eq!(outputs.tensor("a").unwrap().as_slice::<f32>().unwrap(), [2.0]);
        assert!(run(&["b"]).is_err());
        assert!(run(&["d"]).unwrap_err().to_string().contains("no output `d`"));
    }

    #[test]
    fn many_subsets_share_the_plan_for_all_outputs() {
        let names = Vec::from_iter((0..9).map(|index| format!("y{index}")));
        let nodes = names.iter().zip(0..).map(|(name, k)| format!("{name} = LeakyRelu<alpha = {k}.0>(x) "));
        let graph = format!("(float[1] x) => ({}) {{ {} }}", names.join(", "), String::from_iter(nodes));
        let (session, x) =
            (load(SessionOptions::new(), &graph).unwrap(), Tensor::new(&[1], vec![-1.0f32]).unwrap());
        for (name, k) in names.iter().zip(0u8..) {
            let outputs = session.run_with([("x", &x)], &RunOptions::new().outputs([name.as_str()])).unwrap();
            assert_eq!(outputs.tensor(name).unwrap().as_slice::<f32>().unwrap(), [-f32::from(k)]);
        }
        assert_eq!(session.output_subsets.lock().len(), super::MAX_PLANNED_SUBSETS);
    }

    #[test]
    fn only_the_last_token_is_computed_on_request() {
        let graph = "(float[1, n, 2] x) => (float[1, n, 2] y, z) <float[2, 2] w = {1, 0, 0, 2}> {
            y = MatMul(x, w)  z = Neg(x)
        }";
        let session = load(SessionOptions::new().last_token_only(["y"]), graph).unwrap();
        let x = Tensor::new(&[1, 3, 2], vec![1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0]).unwrap();
        let outputs = session.run([("x", &x)]).unwrap();
        assert_eq!(outputs.tensor("y").unwrap(), &Tensor::new(&[1, 1, 2], vec![5.0f32, 12.0]).unwrap());
        assert_eq!(outputs.tensor("z").unwrap().shape(), [1, 3, 2]);
        assert!(load(SessionOptions::new().last_token_only(["w"]), graph).is_err());
    }
}
