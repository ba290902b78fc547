"""Text, and the operators of `ai.onnx.ml`."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from onnx import TensorProto, helper, load_from_string, numpy_helper
from op_race import Case, node

from .operands import f, rng


def classical(rows: int) -> Iterator[Case]:
    table, ml = f(10 * rows, 64), {"domain": "ai.onnx.ml"}
    words = np.array([f"some Word{i % 500}" for i in range(10 * rows)], object)
    yield node("Binarizer", table, **ml)
    yield node("Normalizer", table, norm="L2", **ml)
    yield node("Imputer", table, imputed_value_floats=[0.0], replaced_value_float=float("nan"), **ml)
    yield node("ArrayFeatureExtractor", table, [3, 9, 27, 40], **ml)
    yield node("FeatureVectorizer", table, table[::-1].copy(), inputdimensions=[64, 64], **ml)
    yield node("LinearRegressor", table, coefficients=f(64).tolist(), intercepts=[0.0], **ml)
    yield node("CategoryMapper", words, cats_strings=list(words[:500]), cats_int64s=list(range(500)), **ml)
    yield node("StringConcat", words, words[::-1].copy())
    yield node("StringSplit", words, outputs=2)
    yield node("RegexFullMatch", words, pattern=r"\w+ \w+1\d")
    yield node("StringNormalizer", words, case_change_action="LOWER", stopwords=["some word1"], locale="C")
    pool = {"pool_int64s": list(range(600)), "ngram_counts": [0, 200], "ngram_indexes": list(range(400))}
    grams = {"min_gram_length": 1, "max_gram_length": 2, "max_skip_count": 0, "mode": "TF"}
    yield node("TfIdfVectorizer", rng.integers(0, 600, (rows, 64)), **pool, **grams)


def with_map_input(case: Case, key_type: int, entries: dict[Any, float]) -> Case:
    model = load_from_string(case.model)
    value_type = helper.make_tensor_type_proto(TensorProto.FLOAT, None)
    model.graph.input[0].type.CopyFrom(helper.make_map_type_proto(key_type, value_type))
    return Case(case.name, model.SerializeToString(), {"x0": entries})


def maps(rows: int) -> Iterator[Case]:
    ml: dict[str, Any] = {"domain": "ai.onnx.ml"}
    names = [f"feature{i}" for i in range(rows)]
    yield node("ZipMap", f(rows, 10), classlabels_int64s=list(range(10)), **ml)
    vectorizer = node("DictVectorizer", f(1), string_vocabulary=names, **ml)
    yield with_map_input(vectorizer, TensorProto.STRING, dict.fromkeys(names[::4], 1.0))
    yield with_map_input(node("CastMap", f(1), **ml), TensorProto.INT64, dict.fromkeys(range(rows), 1.0))


def support_vectors(rows: int) -> Iterator[Case]:
    shared = {
        "kernel_type": "RBF",
        "kernel_params": [0.02, 0.0, 3.0],
        "support_vectors": f(300 * 64).tolist(),
    }
    shared |= {"coefficients": f(300).tolist(), "rho": [0.1], "domain": "ai.onnx.ml"}
    yield node("SVMRegressor", f(rows, 64), n_supports=300, **shared)
    yield node(
        "SVMClassifier",
        f(rows, 64),
        outputs=2,
        vectors_per_class=[150, 150],
        classlabels_ints=[0, 1],
        **shared,
    )


def forests(rows: int) -> Iterator[Case]:
    """Complete trees, whose nodes are numbered level by level."""
    table, trees, branches = f(4 * rows, 64), 100, 63
    tree, index = np.divmod(np.arange(trees * (2 * branches + 1)), 2 * branches + 1)
    is_leaf, features, splits = index >= branches, rng.integers(0, 64, index.size), f(index.size)
    weights = f(int(is_leaf.sum()))
    lists = {"treeids": tree, "nodeids": index, "featureids": features, "values": splits}
    lists |= {"truenodeids": ~is_leaf * (2 * index + 1), "falsenodeids": ~is_leaf * (2 * index + 2)}
    lists |= {"modes": np.where(is_leaf, "LEAF", "BRANCH_LEQ")}
    nodes = {f"nodes_{key}": value.tolist() for key, value in lists.items()} | {"domain": "ai.onnx.ml"}

    def leaves(prefix: str, targets: int) -> dict[str, Any]:
        own = {
            "treeids": tree[is_leaf],
            "nodeids": index[is_leaf],
            "ids": tree[is_leaf] % targets,
            "weights": weights,
        }
        return {f"{prefix}_{key}": value.tolist() for key, value in own.items()}

    yield node("TreeEnsembleRegressor", table, n_targets=1, **nodes, **leaves("target", 1))
    yield node(
        "TreeEnsembleClassifier",
        table,
        outputs=2,
        classlabels_int64s=[0, 1, 2],
        **nodes,
        **leaves("class", 3),
    )

    children = {}
    for side, step in (("true", 1), ("false", 2)):
        child = 2 * index[~is_leaf] + step
        place = np.where(
            child >= branches,
            tree[~is_leaf] * (branches + 1) + child - branches,
            tree[~is_leaf] * branches + child,
        )
        children |= {
            f"nodes_{side}nodeids": place.tolist(),
            f"nodes_{side}leafs": (child >= branches).astype(int).tolist(),
        }
    yield node(
        "TreeEnsemble",
        table,
        domain="ai.onnx.ml",
        domain_version=5,
        n_targets=1,
        tree_roots=list(range(0, trees * branches, branches)),
        nodes_featureids=features[~is_leaf].tolist(),
        nodes_splits=numpy_helper.from_array(splits[~is_leaf]),
        nodes_modes=numpy_helper.from_array(np.zeros(trees * branches, np.uint8)),
        leaf_targetids=[0] * weights.size,
        leaf_weights=numpy_helper.from_array(weights),
        **children,
    )
