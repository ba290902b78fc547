#!/usr/bin/env python3
"""Times classical pipelines, exported with the default options, beside ONNX Runtime: `pipelines.py [REGEX]`."""

import re
import statistics
import sys
from collections.abc import Iterator
from typing import Any

import lightgbm
import numpy as np
import onnxmltools
import op_race
import pandas as pd
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from skl2onnx import to_onnx
from sklearn import (
    cluster,
    compose,
    decomposition,
    ensemble,
    linear_model,
    neural_network,
    preprocessing,
    svm,
)
from sklearn.pipeline import make_pipeline

ROWS, TRAINING_ROWS, THREADS = 10_000, 1000, 2
Feed = dict[str, np.ndarray]


def pipelines() -> Iterator[tuple[str, Any, Feed]]:
    """Each pipeline's name, ONNX model and inputs."""
    rng = np.random.default_rng(0)
    np.random.seed(0)  # scikit-learn draws from this one
    doubles = rng.standard_normal((ROWS, 20))
    floats, target = (
        doubles.astype(np.float32),
        (np.sin(doubles).sum(1) + doubles[:, 0] * doubles[:, 1])[:TRAINING_ROWS],
    )
    classes = np.digitize(target, [-1.5, 1.5])
    scaled = preprocessing.StandardScaler
    plain = {
        "logistic regression": (floats, classes, [scaled(), linear_model.LogisticRegression()]),
        "random forest": (floats, classes, [ensemble.RandomForestClassifier(50, max_depth=10)]),
        "polynomial ridge": (floats, target, [preprocessing.PolynomialFeatures(2), linear_model.Ridge()]),
        "float64 network": (
            doubles,
            target,
            [scaled(), neural_network.MLPRegressor(hidden_layer_sizes=(64, 32), max_iter=20)],
        ),
        "float64 PCA and ridge": (doubles, target, [decomposition.PCA(8), linear_model.Ridge()]),
        "support vectors": (floats, target, [preprocessing.MinMaxScaler(), svm.SVR(epsilon=2.0)]),
        "k-means": (floats, classes, [cluster.KMeans(16, n_init=1)]),
    }
    for name, (x, y, steps) in plain.items():
        yield name, to_onnx(make_pipeline(*steps).fit(x[:TRAINING_ROWS], y), x[:1]), {"X": x}

    words = {
        f"text{index}": rng.choice([f"word{n}" for n in range(12)], ROWS).astype(object) for index in range(3)
    }
    table = pd.DataFrame({f"number{index}": floats[:, index] for index in range(4)} | words).astype(
        dict.fromkeys(words, object)
    )
    columns = compose.make_column_transformer(
        (preprocessing.OneHotEncoder(), list(words)), remainder=scaled()
    )
    fitted = make_pipeline(columns, linear_model.LogisticRegression()).fit(table[:TRAINING_ROWS], classes)
    yield "string columns", to_onnx(fitted, table[:1]), {name: table[[name]].to_numpy() for name in table}

    types = [("X", FloatTensorType([None, 20]))]
    booster = lightgbm.LGBMClassifier(n_estimators=50, verbose=-1).fit(floats[:TRAINING_ROWS], classes)
    yield "LightGBM", onnxmltools.convert_lightgbm(booster, initial_types=types), {"X": floats}
    regressor = xgboost.XGBRegressor(n_estimators=100).fit(floats[:TRAINING_ROWS], target)
    yield "XGBoost", onnxmltools.convert_xgboost(regressor, initial_types=types), {"X": floats}


def as_array(output: Any) -> np.ndarray:
    return np.array([list(row.values()) for row in output]) if isinstance(output, list) else output


def main() -> None:
    for name, model, feed in pipelines():
        if not re.search(sys.argv[1] if sys.argv[1:] else "", name):
            continue
        ours, theirs = (
            op_race.open_session(engine, model.SerializeToString(), THREADS)
            for engine in ("sardonyx", "onnxruntime")
        )
        for got, want in zip(ours.run(None, feed), theirs.run(None, feed), strict=True):
            assert op_race.agree(as_array(got), as_array(want)), f"{name}: the outputs differ"
        print(f"{name:24}", end="")
        for rows in (1, ROWS):
            part = {key: values[:rows] for key, values in feed.items()}
            speed_up = statistics.median(
                op_race.burst(theirs, part) / op_race.burst(ours, part) for _ in range(5)
            )
            print(f"{rows:8} rows {speed_up:5.2f}x", end="", flush=True)
        print()


if __name__ == "__main__":
    main()
