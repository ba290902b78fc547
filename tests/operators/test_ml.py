"""The operators of ai.onnx.ml."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from support import assert_same, check, ints, ml, normal, run

MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
WORDS = np.array([["b", "z"], ["a", "b"]], object)


def floats(count, seed=0):
    return normal(count, seed=seed).tolist()


def forest(prefix, targets, trees=11, depth=11, lowest_weight=-1.0):
    """The attributes of random trees over six features, with whole thresholds so that samples meet them."""
    random, nodes, votes = np.random.default_rng(0), [], []
    for tree in range(trees):
        levels = [0]
        for node, level in enumerate(levels):
            if level == depth or random.random() < 0.3:
                nodes.append((tree, node, 0, "LEAF", 0.0, 0, 0, 0))
                votes += [(tree, node, target, random.uniform(lowest_weight, 1) / 6) for target in targets]
            else:
                test = random.integers(6), MODES[random.integers(6)], float(random.integers(-2, 3))
                nodes.append((tree, node, *test, len(levels), len(levels) + 1, random.integers(2)))
                levels += [level + 1] * 2
    names = "treeids nodeids featureids modes values truenodeids falsenodeids missing_value_tracks_true"
    keys = [f"nodes_{name}" for name in names.split()]
    keys += [f"{prefix}_{name}" for name in ["treeids", "nodeids", "ids", "weights"]]
    return dict(zip(keys, map(list, [*zip(*nodes, strict=True), *zip(*votes, strict=True)]), strict=True))


def features(rows, dtype=np.float32):
    x = (normal(rows, 6) * 2).round().astype(dtype)
    if x.dtype.kind == "f":
        x.flat[::7], x.flat[::31], x.flat[::37] = np.nan, np.inf, -np.inf
    return x


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
@pytest.mark.parametrize(("rows", "dtype"), [(1, np.float32), (1003, np.float32), (21, np.float64)])
def test_tree_regressor(aggregate, rows, dtype):
    attributes = forest("target", [0, 2, 1]) | {"n_targets": 3, "base_values": floats(3)}
    check(*ml("TreeEnsembleRegressor", features(rows, dtype), aggregate_function=aggregate, **attributes))


@pytest.mark.parametrize(
    ("labels", "targets", "lowest_weight", "extra"),
    [
        (["a", "b", "c"], [0, 1, 2], -1, {"post_transform": "SOFTMAX", "base_values": floats(3)}),
        ([5, 6, 7], [0, 1, 2], -1, {"post_transform": "SOFTMAX_ZERO"}),
        ([5, 6], [0], 0, {}),
        ([5, 6], [0], -1, {}),
        (["no", "yes"], [0], -1, {"post_transform": "LOGISTIC", "base_values": [0.1]}),
    ],
)
def test_tree_classifier(labels, targets, lowest_weight, extra):
    key = "classlabels_strings" if isinstance(labels[0], str) else "classlabels_int64s"
    attributes = forest("class", targets, 6, lowest_weight=lowest_weight) | extra | {key: labels}
    for dtype in [np.float32, np.int64]:
        check(*ml("TreeEnsembleClassifier", features(77, dtype), outputs=2, **attributes))


def stumps(thresholds, **changes):
    """Trees that each add 1 where the only feature is above their threshold."""
    trees, count = np.arange(len(thresholds)), len(thresholds)
    return {
        "nodes_treeids": trees.repeat(3).tolist(),
        "nodes_nodeids": [0, 1, 2] * count,
        "nodes_featureids": [0] * 3 * count,
        "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"] * count,
        "nodes_values_as_tensor": onnx.numpy_helper.from_array(np.repeat(thresholds, 3)),
        "nodes_truenodeids": [1, 0, 0] * count,
        "nodes_falsenodeids": [2, 0, 0] * count,
        "target_treeids": trees.tolist(),
        "target_nodeids": [2] * count,
        "target_ids": [0] * count,
        "target_weights": [1.0] * count,
        "n_targets": 1,
    } | changes


def test_thresholds_are_exact_however_many():
    thresholds = 1 + np.arange(66000) * 2.0**-52
    counts = np.array([[0], [1], [2], [999], [65534], [65535], [65536], [65999], [66000]])
    got = run(*ml("TreeEnsembleRegressor", 1 + counts * 2.0**-52, **stumps(thresholds)))
    assert_same(got, [counts.astype(np.float32)], 0, 0)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "cycle"),
        ({"nodes_truenodeids": [9, 0, 0]}, "no node 9"),
        ({"nodes_featureids": [4, 0, 0]}, "5 features"),
        ({"nodes_nodeids": [0, 1]}, "has 2 values"),
        ({"target_ids": [3]}, "target 3"),
    ],
)
def test_damaged_trees_are_refused(changes, message):
    with pytest.raises(Exception, match=message):
        run(*ml("TreeEnsembleRegressor", normal(2, 1), **stumps([0.0], **changes)))


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC", "SOFTMAX"])
def test_linear_models(transform):
    attributes = {"coefficients": floats(15), "intercepts": floats(3), "post_transform": transform}
    check(*ml("LinearClassifier", normal(9, 5), outputs=2, classlabels_strings=list("abc"), **attributes))
    check(*ml("LinearRegressor", normal(9, 5), targets=3, **attributes))


def test_probit():
    x = np.float32([[0.5], [0.975], [1e-9], [0], [1], [2]])
    want = np.float32([[0], [1.959964], [-5.997807], [-np.inf], [np.inf], [np.nan]])
    check(*ml("LinearRegressor", x, coefficients=[1.0], post_transform="PROBIT"), [want], 1e-6, 1e-7)


@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])
@pytest.mark.parametrize("counts", [[2, 4], [2, 1, 1, 2]])
def test_support_vector_machines(kernel, counts):
    x, classes = normal(20, 11), len(counts)
    pairs = classes * (classes - 1) // 2
    shared = {"kernel_type": kernel, "kernel_params": [0.1, 0.5, 3.0], "support_vectors": floats(66)}
    check(
        *ml(
            "SVMRegressor",
            x,
            n_supports=6,
            coefficients=floats(6),
            rho=[0.1],
            one_class=classes == 2,
            **shared,
        )
    )
    shared |= {"coefficients": floats(6 * (classes - 1)), "rho": floats(pairs), "vectors_per_class": counts}
    for calibration in [{}, {"prob_a": floats(pairs, 1), "prob_b": floats(pairs, 2)}]:
        check(
            *ml(
                "SVMClassifier", x, outputs=2, classlabels_ints=range(3, 3 + classes), **shared, **calibration
            )
        )


@pytest.mark.parametrize(("offset", "spread"), [(0, 1), (1000, 1), (0, 1000)])
def test_a_radial_kernel_keeps_its_digits_far_from_the_origin(offset, spread):
    vectors, weights = offset + spread * normal(300, 9), normal(300)
    x = vectors[:101] + normal(101, 9)
    x[5, 0] = np.inf
    distances = np.square(x.astype(np.float64)[:, None] - vectors).sum(axis=2)
    want = (np.exp(-0.125 * distances) @ weights + 0.5).astype(np.float32)[:, None]
    lists = {"support_vectors": vectors.ravel().tolist(), "coefficients": weights.tolist(), "rho": [0.5]}
    check(
        *ml("SVMRegressor", x, kernel_type="RBF", kernel_params=[0.125, 0, 0], n_supports=300, **lists),
        [want],
    )


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes"),
    [
        ("ArrayFeatureExtractor", [normal(4), ints(3, 0)], {}),
        ("ArrayFeatureExtractor", [WORDS, ints(1).reshape(1, 1)], {}),
        ("Binarizer", [normal(3, 4)], {"threshold": 0.2}),
        ("CategoryMapper", [WORDS], {"cats_strings": ["a", "b"], "cats_int64s": [4, 9]}),
        ("CategoryMapper", [ints(9, 1)], {"cats_strings": ["a", "b"], "cats_int64s": [4, 9]}),
        ("FeatureVectorizer", [normal(2, 3), normal(2, 2), normal(2, 4)], {"inputdimensions": [3, 4, 1]}),
        ("Imputer", [features(4)], {"imputed_value_floats": floats(6), "replaced_value_float": np.nan}),
        ("Imputer", [features(4, np.int64)], {"imputed_value_int64s": [9], "replaced_value_int64": 1}),
        ("Normalizer", [np.float32([[0, 0], [-3, 1]])], {"norm": "MAX"}),
        ("Normalizer", [normal(3, 4)], {"norm": "L1"}),
        ("Normalizer", [ints(3, -4)], {"norm": "L2"}),
        ("OneHotEncoder", [WORDS], {"cats_strings": ["a", "b"]}),
        ("OneHotEncoder", [np.float32([4, 1, 2])], {"cats_int64s": [1, 4]}),
        ("Scaler", [features(4, np.int64)], {"offset": floats(6), "scale": floats(6, 1)}),
        (
            "SVMRegressor",
            [normal(3, 4)],
            {"coefficients": floats(4), "rho": [1.0], "kernel_params": [0.0] * 3},
        ),
        ("ZipMap", [normal(3, 2)], {"classlabels_strings": ["a", "b"]}),
        ("ZipMap", [normal(2)], {"classlabels_int64s": [3, 8]}),
    ],
)
def test_preparation(op_type, inputs, attributes):
    check(*ml(op_type, *inputs, **attributes))


@pytest.mark.parametrize(
    ("op_type", "attributes", "want"),
    [
        ("DictVectorizer", {"int64_vocabulary": [3, 7, 1]}, np.float32([[2.5, 0, -1]])),
        ("CastMap", {}, np.float32([[-1, 2.5]])),
        ("CastMap", {"cast_to": "TO_INT64", "map_form": "SPARSE", "max_map": 5}, ints(0, -1, 0, 2, 0)[None]),
    ],
)
def test_maps_to_tensors(op_type, attributes, want):
    model, _ = ml(op_type, 0, **attributes)
    value = helper.make_tensor_type_proto(TensorProto.FLOAT, [])
    model.graph.input[0].type.CopyFrom(helper.make_map_type_proto(TensorProto.INT64, value))
    check(model, {"x0": {3: 2.5, 1: -1.0}}, [want])


def test_label_encoder_finds_nan():
    model, feed = ml(
        "LabelEncoder", np.float32([np.nan, 2, 3]), keys_floats=[2, np.nan], values_int64s=[1, 2]
    )
    check(model, feed, [ints(2, 1, -1)])


def test_a_target_without_votes_gets_its_base_value():
    attributes = stumps([0.0], base_values=[10.0], aggregate_function="MIN")
    check(*ml("TreeEnsembleRegressor", np.float32([[-1], [1]]), **attributes), [np.float32([[10], [11]])])
