//! Testing a rule on a graph in ONNX's text syntax.
//!
//! ```text
//! rule("fusing an activation into a product")
//!     .turns("(float[4, 8] x, float[8, 8] W) => (y) { p = MatMul(x, W)  y = Relu(p) }")
//!     .into("MatMul")
//!     .but_not_with("(y)", "(y, p)");
//! ```
//!
//! An input whose name starts with a capital becomes a random constant. The others get random values in the run, with
//! 3 for each named size. Every graph, near misses too, must give what it gives without any rule.

use std::sync::{Arc, Mutex};

use sardonyx_cpu::Executor;
use sardonyx_exec::{Arena, Frame, Plan, Resources};
use sardonyx_ir::elements::to_floats;
use sardonyx_ir::model::{DeclaredDim, Initializer, Model, Type, ValueInfo};
use sardonyx_ir::{ActionKind, Assume, ContextBuilder, Inference, Scope, ShapedGraph};
use sardonyx_ops::fused::Carried;
use sardonyx_tensor::{BufferPool, DType, Tensor, Value, f16};

use crate::Padding;

const HEADER: &str =
    r#"<ir_version: 10, opset_import: ["": 23, "com.microsoft": 1, "com.microsoft.nchwc": 1]> test "#;

/// A rule, with a graph that it rewrites.
pub struct RuleTest {
    name: &'static str,
    saves: bool,
    graph: String,
}

/// Starts a test of one of the rules that sessions apply.
pub fn rule(name: &'static str) -> RuleTest {
    RuleTest { name, saves: false, graph: String::new() }
}

/// Starts a test of one of the rules that simplify a file.
pub fn file_rule(name: &'static str) -> RuleTest {
    RuleTest { saves: true, ..rule(name) }
}

impl RuleTest {
    /// Gives the graph, from its inputs on.
    pub fn turns(self, graph: &str) -> Self {
        Self { graph: graph.to_owned(), ..self }
    }

    /// Checks that the rule applies, and that these operators are left once all rules are done.
    #[track_caller]
    pub fn into(self, operators: &str) -> Self {
        let (applied, left) = self.rewrite(&self.graph);
        assert!(applied.iter().any(|name| name == self.name), "only {applied:?} applied, leaving {left}");
        assert_eq!(left, operators);
        self
    }

    /// Checks that the rule no longer applies once `old` in the graph's text is `new`.
    #[track_caller]
    pub fn but_not_with(self, old: &str, new: &str) -> Self {
        assert!(self.graph.contains(old), "the graph has no `{old}`");
        let (applied, left) = self.rewrite(&self.graph.replace(old, new));
        assert!(applied.iter().all(|name| name != self.name), "it applied with `{new}`, leaving {left}");
        self
    }

    /// The rules that applied, and the operators left.
    #[track_caller]
    fn rewrite(&self, graph: &str) -> (Vec<String>, String) {
        let applied = Arc::new(Mutex::new(Vec::new()));
        let log = applied.clone();
        let context = sardonyx_ops::register(ContextBuilder::default()).action_handler(move |action| {
            let name = (action.kind() == ActionKind::Rewrite).then(|| action.name().to_owned());
            if action.perform() {
                log.lock().unwrap().extend(name);
            }
        });
        let scope = Scope::new(&context.build(), Executor::serial());
        let (model, inputs) = with_random_values(graph);
        let expected = run(&plan(&model, &scope, crate::prune), &inputs);
        let (plan, left) = if self.saves {
            let simple =
                crate::simplify::simplify(model, scope.clone(), crate::simplify::Growth::Modest).unwrap();
            let left = Vec::from_iter(simple.graph.nodes.iter().map(|node| node.op_type.to_string()));
            (plan(&simple, &scope, crate::prune), left)
        } else {
            let plan = plan(&model, &scope, |graph| crate::fuse(graph, Padding::default()));
            let left = operators(&plan);
            (plan, left)
        };
        run(&plan, &inputs).iter().zip(&expected).for_each(|(ours, plain)| assert_close(ours, plain, graph));
        (applied.lock().unwrap().clone(), left.join(" "))
    }
}

fn operators(plan: &Plan) -> Vec<String> {
    plan.steps().iter().map(|step| step.node().op_type.to_string()).collect()
}

/// The operators that are left of a graph, its outputs for `inputs`, and those without any rule.
pub fn run_both_ways(graph: &str, padding: Padding, inputs: &[Tensor]) -> (String, Vec<Value>, Vec<Value>) {
    let scope = Scope::new(&sardonyx_ops::register(ContextBuilder::default()).build(), Executor::serial());
    let (model, _) = with_random_values(graph);
    let fused = plan(&model, &scope, |graph| crate::fuse(graph, padding));
    (operators(&fused).join(" "), run(&fused, inputs), run(&plan(&model, &scope, crate::prune), inputs))
}

/// The model with its capitalised inputs made constants, and values for the others.
fn with_random_values(graph: &str) -> (Model, Vec<Tensor>) {
    let mut model = sardonyx_onnx::from_text(&[HEADER, graph].concat(), None).unwrap();
    let (mut random, mut values) = (fastrand::Rng::with_seed(1), Vec::new());
    for input in std::mem::take(&mut model.graph.inputs) {
        let value = random_tensor(&input, &mut random);
        if input.name.starts_with(char::is_uppercase) {
            model.graph.initializers.push(Initializer::new(input.name, value));
        } else {
            values.push(value);
            model.graph.inputs.push(input);
        }
    }
    // No text can name an internal operator, so this one has a stand-in.
    for node in model.graph.nodes.iter_mut().filter(|node| node.op_type == "Carried") {
        *node =
            Carried { rounds: node.attribute("rounds").is_some() }.node(&node.inputs[0], &node.outputs[0]);
    }
    (model, values)
}

fn random_tensor(input: &ValueInfo, random: &mut fastrand::Rng) -> Tensor {
    let Some(Type::Tensor(declared)) = &input.r#type else { panic!("`{}` is no tensor", input.name) };
    let size = |dim: &DeclaredDim| if let DeclaredDim::Size(size) = dim { *size as usize } else { 3 };
    let shape = Vec::from_iter(declared.shape.iter().flatten().map(size));
    let numbers = (0..shape.iter().product()).map(|_| random.f32() * 2.0 - 1.0);
    match declared.dtype.unwrap() {
        DType::F32 => Tensor::new(&shape, Vec::from_iter(numbers)),
        DType::F16 => Tensor::new(&shape, Vec::from_iter(numbers.map(f16::from_f32))),
        DType::I8 => Tensor::new(&shape, Vec::from_iter(numbers.map(|x| (x * 127.0) as i8))),
        DType::U8 => Tensor::new(&shape, Vec::from_iter(numbers.map(|x| (x.abs() * 255.0) as u8))),
        DType::Bool => Tensor::new(&shape, Vec::from_iter(numbers.map(|x| x > -0.5))),
        other => panic!("there are no random values of type {other}"),
    }
    .unwrap()
}

fn plan(model: &Model, scope: &Scope, passes: impl Fn(ShapedGraph) -> ShapedGraph) -> Plan {
    let mut scope = scope.clone();
    scope.import(model);
    let mut shapes = Inference::new(&scope, Assume::Typical(Default::default()));
    shapes.declare_inputs(&model.graph.inputs).unwrap();
    let inputs = model.graph.inputs.iter().map(|input| input.name.clone()).collect();
    Plan::new(&passes(shapes.infer_graph(&model.graph, inputs, true).unwrap())).unwrap()
}

fn run(plan: &Plan, inputs: &[Tensor]) -> Vec<Value> {
    let (arena, pool) = (&mut Arena::default(), &BufferPool::default());
    let mut resources = Resources { arena, pool, executor: Executor::serial(), observer: None };
    let inputs = Vec::from_iter(inputs.iter().map(|input| input.view().into()));
    plan.run(&mut Frame::new(plan), &inputs, &mut resources).unwrap().expect("the plan suits its inputs")
}

/// Allows for another order of rounding, which can move a byte by one step.
#[track_caller]
pub fn assert_close(actual: &Value, expected: &Value, graph: &str) {
    let [actual, expected] = [actual, expected].map(|value| value.view().tensor().unwrap());
    assert_eq!((actual.dtype(), actual.shape()), (expected.dtype(), expected.shape()));
    let tolerance = |exact: f64| match expected.dtype() {
        DType::F32 => 2e-5 * (1.0 + exact.abs()),
        DType::F16 => 4e-3 * (1.0 + exact.abs()),
        DType::I8 | DType::U8 => 1.0,
        _ => 0.0,
    };
    for (ours, plain) in to_floats(actual).unwrap().into_iter().zip(to_floats(expected).unwrap()) {
        let agrees =
            ours == plain || (ours - plain).abs() <= tolerance(plain) || (ours.is_nan() && plain.is_nan());
        assert!(agrees, "{ours} should be {plain}, in {graph}");
    }
}

#[test]
fn every_rule_is_tested_where_it_is_declared() {
    let source = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let files = [source.join("simplify"), source].into_iter().flat_map(|folder| folder.read_dir().unwrap());
    let mut rules = 0;
    for path in
        files.map(|file| file.unwrap().path()).filter(|path| path.is_file() && !path.ends_with("testing.rs"))
    {
        let text = std::fs::read_to_string(&path).unwrap();
        for name in text.split("Rule(\"").skip(1).filter_map(|rest| rest.split('"').next()) {
            let test =
                text.split_once(&format!("rule(\"{name}\")")).and_then(|(_, rest)| rest.split(';').next());
            assert!(
                test.is_some_and(|test| test.contains(".but_not_with(")),
                "`{name}` has no test with a near miss"
            );
            rules += 1;
        }
    }
    assert!(rules > 40);
}
