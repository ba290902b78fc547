//! The dialect, and the parts of a context that it can show from outside.

use std::sync::{Arc, Mutex};

use sardonyx::attributes::{Attr, Signedness, TypeKind};
use sardonyx::ops::{Descriptor, Packed};
use sardonyx::{ActionKind, tools};

use super::*;

fn run(session: &Session) -> Vec<f32> {
    let outputs = session.run([("x", &Tensor::vector(vec![-1f32, 3.0]))]).unwrap();
    outputs.tensor("y").unwrap().as_slice().unwrap().to_vec()
}

fn operators(session: &Session) -> Vec<String> {
    session.planned_nodes().iter().map(Node::qualified_op_type).collect()
}

#[test]
fn the_rewrite_applies_only_in_its_own_context() {
    let own = SessionOptions::new().context(&context()).load_model(model()).unwrap();
    assert_eq!((operators(&own), run(&own)), (vec!["acme.SquaredRelu".into()], vec![0.0, 9.0]));
    assert_eq!(operators(&SessionOptions::new().load_model(model()).unwrap()), ["sardonyx.Chain"]);
}

#[test]
fn operators_and_types_are_found() {
    let context = context();
    let acme = context.dialect("acme").unwrap();
    assert_eq!(Vec::from_iter(acme.operators_of::<SquaredRelu>().map(Schema::name)), ["SquaredRelu"]);
    let has_gelu = |opset| context.dialect("").unwrap().operators_in(opset).any(|own| own.name() == "Gelu");
    assert_eq!([19, 20].map(has_gelu), [false, true]);

    let mut model = model();
    model.graph.inputs.push(ValueInfo::new("words", acme.opaque_type("Vocabulary").cloned()));
    let model = tools::load_bytes(tools::to_bytes(&model).unwrap().into(), None).unwrap();
    assert_eq!(tools::check(&model, &context), []);
    let problems = tools::check(&model, &sardonyx::context().build());
    assert_eq!(problems[0].message, "`words` has the unregistered type opaque acme.Vocabulary");
}

#[test]
fn a_handler_sees_every_action_and_can_skip_any() {
    let with_skipped = |skipped: Option<ActionKind>| {
        let seen = Arc::new(Mutex::new(Vec::new()));
        let log = seen.clone();
        let options = SessionOptions::new().context(&context()).action_handler(move |action| {
            if Some(action.kind()) != skipped {
                log.lock().unwrap().push(action.name().to_owned());
                action.perform();
            }
        });
        let outputs = run(&options.load_model(model()).unwrap());
        (outputs[1], seen.lock().unwrap().join(", "))
    };
    assert_eq!(with_skipped(None), (9.0, "custom rewrites, fusing a squared ReLU, fuse, SquaredRelu".into()));
    assert_eq!(with_skipped(Some(ActionKind::Pass)), (9.0, "Relu, Mul".into()));
    assert_eq!(with_skipped(Some(ActionKind::Rewrite)), (9.0, "custom rewrites, fuse, Relu, Mul".into()));
    assert_eq!(with_skipped(Some(ActionKind::Execution)).0, 0.0);
}

#[test]
fn bisection_names_a_wrong_rewrite() {
    let wrong = Rule("dropping a ReLU", |root, builder| {
        builder.define(0, root.only("Relu")?.input(0)?.name());
        Some(())
    });
    let x = Tensor::vector(vec![-1f32, 3.0]);
    let find = |context: Context| {
        tools::find_difference(&model(), &SessionOptions::new().context(&context), &[("x", (&x).into())])
            .unwrap()
    };
    assert_eq!(find(context()), None);
    let difference =
        find(sardonyx::context().dialect("wrong", 1, move |dialect| dialect.add_rewrite(wrong)).build())
            .unwrap();
    assert_eq!(difference.description, "output `y` has 1 instead of 0 at element 0");
    assert_eq!(difference.rewrite, Some(("dropping a ReLU".into(), "r".into())));
}

#[test]
fn sessions_take_the_contexts_threads_unless_they_have_their_own() {
    let options = SessionOptions::new().context(&sardonyx::context().threads(3).build());
    assert_eq!(options.load_model(model()).unwrap().threads(), 3);
    assert_eq!(options.threads(1).load_model(model()).unwrap().threads(), 1);
}

#[test]
fn diagnostics_carry_the_node_and_the_stack_on_request() {
    let (context, mut model) = (context(), model());
    model.graph.nodes[0].inputs[0] = "absent".into();
    assert_eq!(tools::check(&model, &context)[0].notes, [""; 0]);
    context.diagnostics().attach_node_text(true);
    context.diagnostics().attach_stack_trace(true);
    let notes = Arc::new(Mutex::new(Vec::new()));
    let log = notes.clone();
    let _guard = context.diagnostics().add_handler(move |diagnostic| {
        log.lock().unwrap().clone_from(&diagnostic.notes);
        true
    });
    context.diagnostics().emit(&tools::check(&model, &context)[0]);
    let notes = notes.lock().unwrap();
    assert_eq!(notes[0], "the node is r = Relu(absent)");
    assert!(notes[1].starts_with("reported from\n"));
}

#[test]
fn equal_types_and_attributes_are_one_handle_within_a_context() {
    let (own, other) = (context(), context());
    let (own, other) = (own.uniquer(), other.uniquer());
    let integer = |width| own.r#type(TypeKind::Integer(width, Signedness::Signed));
    assert_eq!(integer(8), own.element_type(DType::I8));
    assert_ne!(integer(8), other.element_type(DType::I8));
    assert_eq!(integer(7).to_dtype().unwrap_err().message(), "ONNX cannot express the type int7");

    let list = || own.attribute(Attr::Array(vec![own.attribute(Attr::Int(2))]));
    assert_eq!(list(), list());
    assert_eq!(list().to_onnx().unwrap(), vec![2i64].into());
    assert_eq!(own.attribute(Attr::Bool(true)), own.boolean(true));
    assert_eq!(own.attribute(Attr::String("".into())), own.empty_string());
    assert_eq!(own.attribute(Attr::Dictionary([].into())), own.empty_dictionary());
    assert_eq!(own.attribute(Attr::UnknownLocation), own.unknown_location());
    assert_ne!(own.distinct(Attr::Unit), own.distinct(Attr::Unit));
    assert_ne!(own.distinct(Attr::Unit), own.unit());
}

#[test]
fn a_graph_holds_handles_and_saving_refuses_those_that_onnx_lacks() {
    let context = context();
    let (uniquer, mut model) = (context.uniquer(), model());
    let slope = uniquer.attribute(Attr::Float(0.5f32.to_bits()));
    model.graph.nodes[0] = Node::new(uniquer.name("LeakyRelu"), ["x"], ["r"]).with("alpha", slope.clone());
    assert_eq!(model.graph.nodes[0].op_type.as_ptr(), uniquer.name("LeakyRelu").as_ptr());
    assert_eq!(run(&SessionOptions::new().load_model(model.clone()).unwrap()), [0.25, 9.0]);
    let saved = tools::load_bytes(tools::to_bytes(&model).unwrap().into(), None).unwrap();
    assert_eq!(uniquer.attribute_of(&saved.graph.nodes[0], "alpha"), Some(slope));

    let (tf32, mut marked) = (uniquer.r#type(TypeKind::Tf32), model.clone());
    marked.graph.nodes[1] =
        marked.graph.nodes[1].clone().with("in", uniquer.attribute(Attr::Type(tf32.clone())));
    assert_eq!(marked.graph.nodes[1].to_string(), "y = Mul(r, r, in=tf32)");
    let refusal = |model| tools::to_bytes(model).unwrap_err().to_string();
    assert_eq!(refusal(&marked), "node `y` (Mul): attribute `in`: ONNX cannot express the type tf32");
    model.graph.inputs[0].r#type = Some(Type::tensor_of(&tf32, ["n".into()]));
    assert_eq!(refusal(&model), "value `x`: ONNX cannot express the type tf32[n]");
}

#[test]
fn nodes_that_differ_in_a_distinct_attribute_are_not_merged() {
    let context = context();
    let count = |attribute: &dyn Fn() -> sardonyx::attributes::Uniqued<Attr>| {
        let mut model = model();
        let square =
            |name| Node::new("SquaredRelu", ["x"], [name]).in_domain("acme").with("tag", attribute());
        model.opsets.push(Opset::new("acme", 1));
        model.graph.nodes = vec![square("a"), square("b"), Node::new("Sub", ["a", "b"], ["y"])];
        operators(&SessionOptions::new().context(&context).load_model(model).unwrap()).len()
    };
    assert_eq!(count(&|| context.uniquer().unit()), 2);
    assert_eq!(count(&|| context.uniquer().distinct(Attr::Unit)), 3);
}

#[test]
fn optimize_applies_the_dialects_rewrite_and_imports_its_domain() {
    let smaller = tools::optimize(&model(), &tools::OptimizeOptions::new().context(&context())).unwrap();
    assert_eq!(smaller.rewrites["fusing a squared ReLU"], 1);
    assert_eq!(smaller.model.opsets, [Opset::new("", 21), Opset::new("acme", 1)]);
    assert_eq!(
        run(&SessionOptions::new().context(&context()).load_model(smaller.model).unwrap()),
        [0.0, 9.0]
    );
}

/// Makes a vocabulary of one word.
struct NewVocabulary;

impl Op for NewVocabulary {
    type Geometry = ();

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        cx.set(0, Descriptor::opaque("acme", "Vocabulary"));
        Ok(())
    }

    fn lower(&self, (): &(), cx: &mut Lower) -> Result<Lowered> {
        cx.kernel(|io| io.set(0, Opaque::new("acme", "Vocabulary", Vocabulary(vec!["glass"]))))
    }
}

#[test]
fn opaque_values_are_given_made_passed_on_and_returned() {
    let extra = |dialect: &mut Dialect| dialect.op(Schema::new("New").inputs(0..=0), |_| Ok(NewVocabulary));
    let context = sardonyx::context().dialect("acme", 1, register).dialect("acme", 1, extra).build();
    let (options, mut model) = (SessionOptions::new().context(&context), look_up_model(&context));
    let session = options.load_model(model.clone()).unwrap();
    let words = Opaque::new("acme", "Vocabulary", Vocabulary(vec!["red", "stone"]));
    assert_eq!(look_up(&session, &words).unwrap(), [1, -1]);
    let refusal = look_up(&session, &Opaque::new("acme", "Other", ())).unwrap_err();
    assert_eq!(refusal.message(), "input `words`: expected opaque acme.Vocabulary, found opaque acme.Other");
    assert!(look_up(&session, &Opaque::new("acme", "Vocabulary", ())).is_err());

    model.graph.inputs.remove(0);
    model.graph.nodes.push(Node::new("New", [""; 0], ["words"]).in_domain("acme"));
    model.graph.outputs.push(ValueInfo::new("words", None));
    let text = Tensor::vector(vec!["glass".to_owned()]);
    let outputs = options.load_model(model).unwrap().run([("text", &text)]).unwrap();
    assert_eq!(outputs.tensor("ids").unwrap().as_slice::<i64>().unwrap(), [0]);
    assert_eq!(look_up(&session, outputs.get("words").unwrap().view().opaque().unwrap()).unwrap(), [-1, 0]);
}

/// Gives the number of threads that it is packed with, and that it runs with.
struct Threads;

struct Count(usize);

impl Packed for Count {}

impl Op for Threads {
    type Geometry = ();

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        cx.output(0, DType::I64, [2]);
        Ok(())
    }

    fn lower(&self, (): &(), cx: &mut Lower) -> Result<Lowered> {
        let packed = cx.pack(&[], (), |packing| Ok(Count(packing.executor().threads())))?.unwrap();
        cx.kernel(move |io| io.set(0, Tensor::vector(vec![packed.0 as i64, io.executor().threads() as i64])))
    }
}

#[test]
fn packing_and_folding_use_the_contexts_pool() {
    let register = |own: &mut Dialect| own.op(Schema::new("Threads").inputs(0..=0), |_| Ok(Threads));
    let context = sardonyx::context().dialect("acme", 1, register).threads(3).build();
    let mut model = Model::default();
    model.opsets.push(Opset::new("acme", 1));
    model.graph.nodes.push(Node::new("Threads", [""; 0], ["y"]).in_domain("acme"));
    model.graph.outputs.push(ValueInfo::new("y", None));
    let threads = Tensor::vector(vec![3i64, 3]);

    let folded = tools::optimize(&model, &tools::OptimizeOptions::new().context(&context)).unwrap().model;
    assert_eq!(folded.graph.initializers[0].value.load().unwrap(), threads);
    let mut shapes = sardonyx::shapes::ShapesContext::with_operators(&context);
    shapes.infer_model(&model, Default::default()).unwrap();
    assert_eq!(shapes.get("y").unwrap().constant().unwrap().load().unwrap(), threads);
    let session = SessionOptions::new().context(&context).load_model(model).unwrap();
    assert_eq!(*session.run([("", &threads); 0]).unwrap().tensor("y").unwrap(), threads);
}

#[test]
fn a_check_warns_of_attributes_that_a_schema_does_not_list() {
    let register = |own: &mut Dialect| own.op(Schema::new("Relu").attributes(["mode"]), |_| Ok(SquaredRelu));
    let (context, mut model) = (sardonyx::context().dialect("", 1, register).build(), model());
    model.graph.nodes[0] = model.graph.nodes[0].clone().with("mode", 1).with("mood", 1);
    let messages = Vec::from_iter(tools::check(&model, &context).into_iter().map(|own| own.message));
    assert_eq!(messages, ["the operator has no attribute `mood` in this opset"]);
}
