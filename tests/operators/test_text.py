"""Operators on strings."""

import numpy as np
import pytest
from support import check, normal, one_node, run


def strings(*values):
    return np.array(values, object)


GRAMS = {
    "pool_strings": ["a", "b", "a", "b", "b", "a", "a", "b", "a"],
    "ngram_counts": [0, 2, 6],
    "ngram_indexes": [4, 0, 2, 1, 3],
    "weights": [1.0, 2.0, 3.0, 4.0, 5.0],
    "min_gram_length": 1,
    "max_gram_length": 3,
    "max_skip_count": 2,
}

CASES = [
    ("StringConcat", [strings(["a"], ["ü"]), strings("", "x", "y")], {}),
    ("StringSplit", [strings("  a b  c ", "d")], {"maxsplit": 1, "outputs": 2}),
    ("StringSplit", [strings("a--b----", "c")], {"delimiter": "--", "outputs": 2}),
    ("RegexFullMatch", [strings("12", "١٢", "a_", "ä", "12\n")], {"pattern": r"\d+|[\w]+"}),
    ("RegexFullMatch", [strings("a.b<", "axb<", "ab")], {"pattern": r"a|\Qa.b\E\<|ab"}),
    *[
        ("TfIdfVectorizer", [strings(list("abacabba"), list("bbbbcaab"))], GRAMS | {"mode": mode})
        for mode in ["TF", "IDF", "TFIDF"]
    ],
]


@pytest.mark.parametrize(("op_type", "inputs", "attributes"), CASES)
def test_agrees_with_onnxruntime(op_type, inputs, attributes):
    check(*one_node(op_type, *inputs, **attributes))


def test_stop_words_ignore_case_beyond_ascii():
    model, feed = one_node(
        "StringNormalizer", strings("ÜBER", "Öl"), stopwords=["über"], case_change_action="LOWER"
    )
    check(model, feed, [strings("öl")])


def test_errors():
    with pytest.raises(Exception, match="not a valid pattern"):
        run(*one_node("RegexFullMatch", strings("a"), pattern="a)(b"))
    with pytest.raises(Exception, match="cannot be float32"):
        run(*one_node("StringConcat", normal(1), normal(1)))
