use sardonyx_ir::model::{AttributeValue, DeclaredDim, Initializer, Model, Node, Opset, Type, ValueInfo};
use sardonyx_onnx::to_bytes;
use sardonyx_tensor::{DType, Tensor};

use crate::proto::*;

#[test]
fn an_unchanged_model_gives_the_same_bytes() {
    assert_eq!(to_bytes(&parse(&odd_model()).unwrap()).unwrap(), odd_model());
}

#[test]
fn fields_are_interpreted() {
    let model = parse(&odd_model()).unwrap();
    assert_eq!((model.ir_version, model.opsets[0].version), (99, 21));
    assert_eq!(model.extra.metadata(), [("licence".to_owned(), "MIT".to_owned())]);
    let dims = [0.into(), "n".into(), DeclaredDim::Unknown];
    assert_eq!(model.graph.inputs[0].r#type, Some(Type::tensor(DType::F32, dims)));
    assert_eq!(model.graph.inputs[2].r#type, None);
    assert_eq!(
        model.functions[0].nodes[0].attribute("alpha"),
        Some(&AttributeValue::Reference("beta".into()))
    );
    let node = &model.graph.nodes[0];
    for (name, value) in [
        ("a2", 0.into()),
        ("a7", vec![1i64, -2].into()),
        ("untyped", 5.into()),
        ("a77", AttributeValue::Undefined),
    ] {
        assert_eq!(node.attribute(name), Some(&value));
    }
    let Some(AttributeValue::Tensor(sparse)) = node.attribute("a11") else { panic!("not a tensor") };
    assert_eq!(sparse.load().unwrap(), Tensor::vector(vec![-1i64, 0, 300]));
}

#[test]
fn a_new_model_is_written_in_the_order_of_its_fields() {
    let mut built = Model::default();
    built.ir_version = 10;
    built.opsets.push(Opset::new("", 21));
    built.graph.nodes.push(Node::new("Op", ["x", ""], ["y"]).with("axis", 0).with("pads", Vec::<i64>::new()));
    built.graph.initializers.push(Initializer::new("w", Tensor::vector(vec![1u8, 2])));
    built.graph.inputs.push(ValueInfo::new("x", Type::tensor(DType::F32, [])));
    let attributes =
        [nest(5, &[bytes(1, "axis"), int(3, 0), int(20, 2)]), nest(5, &[bytes(1, "pads"), int(20, 7)])];
    let expected = model(&[
        nest(1, &[bytes(1, "x"), bytes(1, ""), bytes(2, "y"), bytes(4, "Op"), attributes.concat()]),
        bytes(5, tensor(DType::U8, &[2], bytes(9, [1, 2]))),
        nest(11, &[bytes(1, "x"), nest(2, &[nest(1, &[int(1, 1), bytes(2, "")])])]),
    ]);
    assert_eq!(to_bytes(&built).unwrap(), expected);
}

#[test]
fn an_edit_changes_only_what_was_edited() {
    let file = |node: Vec<u8>, dim: Vec<u8>, weight: Vec<u8>| {
        let r#type = nest(1, &[int(1, 1), nest(2, &[nest(1, &[dim, bytes(3, "BATCH")])])]);
        model(&[
            nest(1, &[node, int(99, 1)]),
            nest(5, &[weight, bytes(12, "doc")]),
            nest(11, &[bytes(2, r#type)]),
        ])
    };
    let node = [bytes(1, "a"), bytes(2, "y"), nest(5, &[bytes(1, "k"), int(3, 1), int(20, 2)])];
    let mut model =
        parse(&file(node.concat(), bytes(2, "n"), tensor(DType::I64, &[1], packed(7, &[5])))).unwrap();

    let node = &mut model.graph.nodes[0];
    node.inputs.extend(["b".into(), "c".into()]);
    node.outputs.clear();
    node.name = "named".into();
    node.attributes[0].value = 0.5.into();
    model.graph.inputs[0].r#type = Some(Type::tensor(DType::F32, [4.into()]));
    model.graph.initializers[0].value = Tensor::scalar(7u8).into();

    let attribute = nest(5, &[bytes(1, "k"), float(2, 0.5), int(20, 1)]);
    let node = [bytes(1, "a"), bytes(1, "b"), bytes(1, "c"), bytes(3, "named"), attribute];
    assert_eq!(
        to_bytes(&model).unwrap(),
        file(node.concat(), int(1, 4), tensor(DType::U8, &[], bytes(9, [7])))
    );
}

#[test]
fn what_is_taken_away_stays_away() {
    let mut model = parse(&odd_model()).unwrap();
    model.extra.metadata_mut().clear();
    model.graph.inputs[0].r#type = None;
    model.graph.nodes[0].attributes[0].value = AttributeValue::Undefined;
    model.functions[0].nodes[0].attributes[0].value = 0.0.into();
    let saved = parse(&to_bytes(&model).unwrap()).unwrap();
    assert_eq!(
        (&saved.extra, &saved.graph.inputs, &saved.functions),
        (&model.extra, &model.graph.inputs, &model.functions)
    );
    assert_eq!(saved.graph.nodes[0].attributes[0].value, AttributeValue::Undefined);
}

#[test]
fn an_extra_can_move_to_another_kind_of_message() {
    let mut model = parse(&odd_model()).unwrap();
    model.graph.inputs[0].extra = model.graph.nodes[0].extra.clone();
    assert_eq!(parse(&to_bytes(&model).unwrap()).unwrap().graph.inputs, model.graph.inputs);
}

#[test]
fn a_long_list_is_saved_as_it_was_read_or_as_it_was_edited() {
    let reloaded = |model: &Model| parse(&to_bytes(model).unwrap()).unwrap();
    let ints: Vec<i64> =
        (0..6000).map(|at| i64::MIN.wrapping_add(at % 2) >> (at % 64) ^ -(at % 3 / 2)).collect();
    let long_text = "x".repeat(200);
    let node = Node::new("Lists", [""; 0], ["y"])
        .with("floats", vec![0f32; 6000])
        .with("ints", ints)
        .with("strings", ["", "leaf", &long_text].repeat(2000));
    let mut model = Model::default();
    model.graph.nodes.push(node);
    let mut read = reloaded(&model);
    assert_eq!(to_bytes(&read).unwrap(), to_bytes(&model).unwrap());
    assert_eq!(read, model);

    let [floats, ints, strings] = &mut read.graph.nodes[0].attributes[..] else { panic!() };
    floats.value = vec![-0f32; 6000].into();
    ints.name = "renamed".into();
    strings.extra.set_doc("noted");
    let edited = reloaded(&read);
    assert_eq!(edited, read);
    assert!(
        matches!(&edited.graph.nodes[0].attributes[0].value, AttributeValue::Floats(all) if all[5999].is_sign_negative())
    );
}

#[test]
fn a_damaged_long_list_is_refused_at_load() {
    let mut model = Model::default();
    model.graph.nodes.push(Node::new("Lists", [""; 0], ["y"]).with("ints", vec![1i64; 20_000]));
    let mut bytes = to_bytes(&model).unwrap();
    bytes[20_000..20_012].fill(0xff);
    assert!(parse(&bytes).unwrap_err().message().contains("damaged"));
}
