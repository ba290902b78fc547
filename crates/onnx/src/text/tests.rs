use sardonyx_ir::ErrorKind;
use sardonyx_ir::model::AttributeValue;

use crate::{MAX_NESTING, from_text, to_bytes, to_text};

const EVERYTHING: &str = r#"
# A comment.
<ir_version: 10, opset_import: ["" : 21, "my.domain" : 1], doc_string: "a \"b\" \\", metadata_props: ["k" : "v"]>
"main graph" (float[n, ?, "a b", -1] x, int64 "float" = {-7}, seq(map(string, double[])) s, untyped)
    => (optional(sparse_tensor(float16[2])) y, opaque(a.b, c) z)
<uint4[3] nibbles = {33, 15}, string[2] words = {"", "é"}, complex64[1] c = {1e-7, -inf}, bool[0] none = {},
 uint64 large = {18446744073709551615}, int8[2] bytes = {-128, 127}, float[2] outside = ["location" : "w.bin"], float[n] noted>
{
    [first] y, "", z = my.domain.Op:variant <f = 1.5, whole: float = 2, list = [1.5, 2], i = -3, s = ["a"], none: ints = [],
        t = float[2] named {1, nan}, type = seq(float), body = g (a) => (a) {}> (x, , s,)
    = "odd domain"."odd op" () <late = inf>
}
<domain: "my.domain", overload: "variant", opset_import: ["" : 21]>
Op <bare, given: int = 3> (float[2] a) => (b) { b = Elu <alpha: float = @bare> (a) }
"#;

#[test]
fn every_construct_is_read_and_printed_back() {
    let model = from_text(EVERYTHING, None).unwrap();
    let (node, graph) = (&model.graph.nodes[0], &model.graph);
    assert_eq!((model.extra.doc(), node.qualified_op_type().as_str()), (r#"a "b" \"#, "my.domain.Op"));
    assert_eq!(
        [node.inputs.len(), node.outputs.len(), graph.initializers.len(), graph.value_info.len()],
        [3, 3, 8, 1]
    );
    assert_eq!(node.attribute("whole"), Some(&AttributeValue::Float(2.0)));
    assert_eq!(node.attribute("list"), Some(&vec![1.5f32, 2.0].into()));
    assert_eq!(graph.initializers[1].value.load().unwrap().as_bytes(), [1, 2, 15]);
    assert_eq!(graph.inputs[0].to_string(), "x: float32[n, ?, a b, ?]");

    let text = to_text(&model).unwrap();
    assert!(text.contains("alpha: float = @bare") && text.contains(r#""location" : "w.bin""#), "{text}");
    let again = from_text(&text, None).unwrap();
    assert_eq!(to_text(&again).unwrap(), text);
    assert_eq!(to_bytes(&from_text(&text.replace('\n', "\r\n"), None).unwrap()), to_bytes(&again));
}

#[test]
fn an_error_gives_its_line_and_column() {
    let cases = [
        ("", "line 1, column 1: expected a name, found the end of the text"),
        ("<opset: 3>", "line 1, column 2: expected one of ir_version,"),
        (
            "g (float32[2] x) => () {}",
            "line 1, column 4: expected a type such as `float` or `int64`, found `float32`",
        ),
        ("g () => () {\n  \"é\" = Relu(x y)\n}", "line 2, column 16: expected `,` or `)`, found `y`"),
        ("g () => () { y = Relu(x)", "line 1, column 25: expected a node or `}`"),
        ("g () => () { y = A(\"x) }", "line 1, column 20: this string has no closing quote"),
        (
            "g () => () <float[3] w = {1, 2}> {}",
            "line 1, column 26: float32[3] needs 3 values, but it has fewer",
        ),
        (
            "g () => () <float[n] w = {1}> {}",
            "line 1, column 26: a tensor's elements need a type with fixed sizes",
        ),
        ("g () => () <uint8 w = {256}> {}", "line 1, column 24: 256 is out of range for uint8"),
        ("g () => () <float w = {1e39}> {}", "line 1, column 24: this number is too large"),
        (
            "g () => () <float16 w = {0.5}> {}",
            "line 1, column 26: expected a whole number (the bits of the element)",
        ),
        (
            "g () => () <float w = [\"location\" : \"/w\"]> {}",
            "line 1, column 23: tensor `w`: the external data location",
        ),
        (
            "g () => () { y = A<k = [1, 2.5]>() }",
            "line 1, column 28: expected a value of type `int`, found `2.5`",
        ),
        ("g () => () { y = A<k: ints = 1>() }", "line 1, column 30: expected a value of type `ints`"),
        ("g () => () { y = A<k = []>() }", "line 1, column 24: an empty list needs a type"),
    ];
    for (text, message) in cases {
        let error = from_text(text, None).unwrap_err();
        assert!(error.message().starts_with(message), "{text}: {error}");
    }
}

#[test]
fn nesting_has_the_binary_readers_limit() {
    let types = |depth: usize| format!("g ({}float{} x) => () {{}}", "seq(".repeat(depth), ")".repeat(depth));
    let graphs = |depth: usize| {
        format!("{}g () => () {{}}{}", "g () => () { = A<b = ".repeat(depth), ">() }".repeat(depth))
    };
    for nested in [&types as &dyn Fn(usize) -> String, &graphs] {
        assert!(from_text(&nested(MAX_NESTING - 2), None).is_ok());
        let error = from_text(&nested(100_000), None).unwrap_err();
        assert!(error.kind() == ErrorKind::Limit && error.message().starts_with("line 1"), "{error}");
    }
}

#[test]
fn a_text_that_is_cut_anywhere_gives_a_model_or_an_error() {
    let is_read = |&(end, _): &(usize, char)| from_text(&EVERYTHING[..end], None).is_ok();
    // Only the cuts right after the graph or the function leave a model.
    assert_eq!(EVERYTHING.char_indices().filter(is_read).count(), 3);
}
