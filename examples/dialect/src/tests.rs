//! The dialect, and the parts of a context that it can show from outside.

use std::sync::{Arc, Mutex};

use sardonyx::attributes::{Attr, Signedness, TypeKind};
use sardonyx::{ActionKind, Session, tools};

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
    assert_eq!(operators(&SessionOptions::new().load_model(model()).unwrap()), ["Relu", "Mul"]);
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
    let difference = find(sardonyx::context().rewrite(wrong).build()).unwrap();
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
    assert_ne!(own.distinct(Attr::Unit), own.distinct(Attr::Unit));
    assert_ne!(own.distinct(Attr::Unit), own.unit());
}
