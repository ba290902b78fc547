"""Hostile models meet a limit that the error names, and runs can be bounded and stopped.

Each test runs in a process of its own, under caps on memory and processor time.
"""

import functools
import itertools
import os
import resource
import signal
import threading
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from isolation import faults, status_bytes
from onnx.helper import make_function, make_node, make_opsetid
from support import assert_same, body, ints, make_model, normal, one_node, run, session

import sardonyx
from sardonyx import checker, errors, models
from sardonyx.shapes import ShapesContext

X = {"x": normal(2)}


def capped(test):
    @functools.wraps(test)
    def in_child(**arguments):
        found = faults(lambda _: test(**arguments), [0], seconds=20, memory=1 << 30)
        assert not found, found[0]

    return in_child


def within(**limits):
    vars(options := sardonyx.RunOptions()).update(limits)
    return options


def field(number, payload):
    """A length-delimited protobuf field, since `onnx` refuses to handle deep messages."""
    length = [len(payload) >> shift & 127 | 128 for shift in (0, 7, 14)]
    return bytes([number << 3 | 2, *length, 0]) + payload


def nested(depth, op_type):
    """Ifs or Loops within one another, which give `x`."""
    encoded = lambda message: message.SerializeToString()
    graph = field(1, encoded(make_node("Identity", ["x"], ["y0"])))
    for level in range(depth):
        inner, outer = f"y{level}", f"y{level + 1}"
        if op_type == "If":
            other = body([make_node("Identity", ["x"], ["z"])], [], ["z"])
            name, node, rest = (
                "then_branch",
                make_node("If", ["c"], [outer], else_branch=other),
                body([], [], [inner]),
            )
        else:
            name, node = "body", make_node("Loop", ["one", "", "x"], [outer])
            rest = body([], [f"i{level}", f"c{level}", f"v{level}"], [f"c{level}", inner])
        attribute = onnx.AttributeProto(name=name, type=onnx.AttributeProto.GRAPH)
        graph = field(1, encoded(node) + field(5, encoded(attribute) + field(6, graph + encoded(rest))))
    model = make_model([], X | {"c": np.array(True)}, [f"y{depth}"], {"one": np.int64(1)})
    graph += encoded(model.graph)
    model.ClearField("graph")
    return encoded(model) + field(7, graph)


def calling(count, calls, last="Relu"):
    """Functions of which each calls the next `calls` times."""
    imports = [make_opsetid("", 21), make_opsetid("local", 1)]
    names, functions = [*(f"f{index}" for index in range(count)), last], []
    for name, callee in itertools.pairwise(names):
        domain = "" if callee == "Relu" else "local"
        nodes = [make_node(callee, [f"v{call}"], [f"v{call + 1}"], domain=domain) for call in range(calls)]
        functions.append(make_function("local", name, ["v0"], [f"v{calls}"], nodes, imports))
    model = make_model([make_node("f0", ["x"], ["y"], domain="local")], X, ["y"], functions=functions)
    return model.SerializeToString()


def overstated():
    model, _ = one_node("Add", normal(1), normal(1), constant=[1])
    model.graph.initializer[0].dims[:] = [2**40, 2**40]
    return model.SerializeToString()


HOSTILE = {
    "messages": (lambda: nested(3000, "If"), "nest.* 64"),
    "subgraphs": (lambda: nested(55, "If"), "nest more than 48"),
    "functions": (lambda: calling(500, 1), "nest more than 48"),
    "recursion": (lambda: calling(3, 2, last="f0"), "`f0` calls itself"),
    "inlining": (lambda: calling(40, 2), "more than 1000000 nodes"),
    "rank": (
        lambda: one_node("Reshape", normal(1), ints(*[1] * 33), constant=[1])[0].SerializeToString(),
        "rank 33.* 32",
    ),
    "window": (
        lambda: long_kernel("MaxPool", (1, 1, 1, 1), kernel_shape=[10**5] * 2, pads=[10**5 // 2] * 4)[
            0
        ].SerializeToString(),
        "limit of 16777216",
    ),
    "size": (overstated, "too large"),
}


@pytest.mark.parametrize("case", HOSTILE)
@capped
def test_a_refusal_names_the_limit(case):
    make, message = HOSTILE[case]
    data = make()
    for tool in [
        sardonyx.InferenceSession,
        checker.check_model,
        ShapesContext().infer_model,
        models.optimize,
    ]:
        with pytest.raises(errors.SardonyxError, match=message):
            tool(data)


@pytest.mark.parametrize(
    "make", [lambda: nested(45, "If"), lambda: nested(45, "Loop"), lambda: calling(45, 1)]
)
@capped
def test_the_deepest_models_run_on_a_threads_stack(make):
    def work():
        loaded = sardonyx.InferenceSession(make())
        feed = {"x": np.ones(2, np.float32), "c": np.array(True)}
        results.extend(loaded.run(None, {x.name: feed[x.name] for x in loaded.get_inputs()}))

    results = []
    threading.stack_size(2 << 20)
    (thread := threading.Thread(target=work)).start()
    thread.join()
    assert_same(results, [np.ones(2, np.float32)])


@capped
def test_a_formula_that_outgrows_its_cap_is_left_to_the_run():
    nodes = [make_node("Shape", ["x"], ["v0"])]
    for index in range(150):
        nodes += [
            make_node("Mul", [f"v{index}"] * 2, [f"a{index}"]),
            make_node("Add", [f"a{index}", "three"], [f"b{index}"]),
            make_node("Mod", [f"b{index}", "prime"], [f"v{index + 1}"]),
        ]
    model = make_model(
        [*nodes, make_node("ConstantOfShape", ["v150"], ["y"])],
        X,
        ["y"],
        {"three": ints(3), "prime": ints(101)},
    )
    size = functools.reduce(lambda size, _: (size * size + 3) % 101, range(150), 2)
    assert run(model, X, "symbolic")[0].shape == (size,)


@pytest.mark.parametrize("case", ["many", "growing", "text"])
@capped
def test_folding_keeps_to_its_budget(case):
    """Folded in full, each model would take at least 8 GiB."""
    count, weights = 40, {"v0": normal(1024), "eight": ints(8)}
    if case == "many":
        count, weights = 512, {f"s{index}": ints((4 << 20) - index) for index in range(512)}
        nodes = [make_node("ConstantOfShape", [f"s{index}"], [f"v{index + 1}"]) for index in range(count)]
    elif case == "growing":
        count = 10
        nodes = [make_node("Tile", [f"v{index}", "eight"], [f"v{index + 1}"]) for index in range(count)]
    else:
        weights = {"v0": np.array(["text"], object)}
        nodes = [make_node("StringConcat", [f"v{index}"] * 2, [f"v{index + 1}"]) for index in range(count)]
    loaded = session(make_model(nodes, {}, [f"v{index + 1}" for index in range(count)], weights), threads=1)
    with pytest.raises(errors.Fail, match="memory limit"):
        loaded.run(None, {}, within(memory_limit=1 << 20))


def endless(step="Neg", stacks=False):
    """A Loop that goes on while `c` is true."""
    nodes = [
        make_node(step, ["v", "v"], ["w"], axis=0) if step == "Concat" else make_node(step, ["v"], ["w"])
    ]
    inner = body(nodes, ["i", "go", "v"], ["go", "v", "w"] if stacks else ["go", "w"])
    outputs = ["y", "all"][: 1 + stacks]
    loop = make_node("Loop", ["", "c", "x"], outputs, body=inner)
    return make_model([loop], feed := X | {"c": np.array(True)}, outputs), feed


def long_kernel(op_type, *inputs, dtype=np.float32, **attributes):
    """A tuple stands for ones of that shape."""
    return one_node(
        op_type, *(np.ones(x, dtype) if isinstance(x, tuple) else x for x in inputs), **attributes
    )


LONG = {
    "loop": endless,
    "convolution": lambda: long_kernel("Conv", (1, 8, 1000, 1000), (64, 8, 100, 100)),
    "pool": lambda: long_kernel("MaxPool", (1, 1, 6000, 6000), kernel_shape=[3000, 3000]),
    "plain product": lambda: long_kernel("MatMul", (6000, 3000), (3000, 6000), dtype=np.int32),
    "plain convolution": lambda: long_kernel("Conv", (1, 1, 900, 900), (1, 1, 300, 300), dtype=np.float64),
    "plain pool": lambda: long_kernel("MaxPool", (1, 1, 900, 900), kernel_shape=[300, 300], outputs=2),
    "determinant": lambda: one_node("Det", normal(2000, 2000)),
    "response": lambda: long_kernel("LRN", (1, 200_000, 1, 1), size=199_999),
    "suppression": lambda: long_kernel(
        "NonMaxSuppression",
        np.float32([[[0, i, 1, i + 1] for i in range(200_000)]]),
        (1, 1, 200_000),
        ints(200_000),
    ),
    "aligned regions": lambda: long_kernel(
        "RoiAlign", (1, 9, 8, 8), (1, 4), ints(0), sampling_ratio=200, output_height=300, output_width=300
    ),
    "pooled regions": lambda: long_kernel(
        "MaxRoiPool", (1, 1, 2000, 2000), np.float32([[0, 0, 0, 1999, 1999]] * 50_000), pooled_shape=[1, 1]
    ),
    "one bin of a region": lambda: one_node(
        "RoiAlign",
        np.ones((1, 1, 8, 8), np.float32),
        np.float32([[0, 0, 7, 7]]),
        np.int64([0]),
        sampling_ratio=65_536,
    ),
    "long transform": lambda: long_kernel("DFT", (8, 1, 1), np.int64(4_000_037), onesided=1),
    "pattern": lambda: one_node(
        "RegexFullMatch",
        np.array(["".join(np.random.default_rng(0).choice(["a", "b"], 1_000_000))], object),
        pattern="[ab]*a([ab]{1000}){9}",
    ),
    "n-grams": lambda: long_kernel(
        "TfIdfVectorizer",
        (200_000,),
        dtype=np.int64,
        mode="TF",
        min_gram_length=2,
        max_gram_length=2,
        max_skip_count=200_000,
        ngram_counts=[0, 0],
        ngram_indexes=[0],
        pool_int64s=[1, 1],
    ),
}


@pytest.mark.parametrize("case", LONG)
@capped
def test_a_timeout_ends_long_work(case):
    model, feed = LONG[case]()
    with pytest.raises(errors.Fail, match="deadline"):
        session(model).run(None, feed, within(timeout=0.2))


@capped
def test_a_timeout_ends_loading():
    options = sardonyx.SessionOptions()
    options.load_timeout = 0.2
    shapes = ints(1, 1, 2000, 2000), ints(1, 1, 1000, 1000)
    nodes = [make_node("ConstantOfShape", [name], [name.upper()]) for name in "xw"]
    model = make_model(
        [*nodes, make_node("Conv", ["X", "W"], ["y"])], {}, ["y"], dict(zip("xw", shapes, strict=True))
    )
    with pytest.raises(errors.Fail, match="deadline"):
        sardonyx.InferenceSession(model, options)


@pytest.mark.parametrize("case", ["loop", "convolution"])
@capped
def test_ctrl_c_reaches_python(case):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    model, feed = LONG[case]()
    loaded = session(model)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
        loaded.run(None, feed)
    if case == "loop":
        assert_same(loaded.run(None, feed | {"c": np.array(False)}), [feed["x"]])


@capped
def test_the_memory_limit_refuses_a_run_before_it_starts():
    # The first node would fail if it ran.
    nodes = [make_node("Gather", ["x", "i"], ["a"]), make_node("Add", ["a", "b"], ["y"])]
    feed = X | {"i": np.full((2000, 1), 9), "b": normal(2000)}
    loaded = session(make_model(nodes, feed, ["y"]))
    with pytest.raises(errors.Fail, match=r"needs at least 160\d{5} bytes.* limit of 16000000"):
        loaded.run(None, feed, within(memory_limit=16_000_000))
    assert loaded.run(None, feed | {"i": feed["i"] * 0}, within(memory_limit=16_100_000))[0].shape == (
        2000,
        2000,
    )


GREEDY = {
    "range": lambda: one_node("Range", np.int64(0), np.int64(1 << 40), np.int64(1)),
    "found": lambda: one_node("NonZero", np.ones([2] * 18, bool)),
    "transform": lambda: long_kernel("DFT", (1, 1, 1), np.int64(400_009), onesided=1),
    "stacked": lambda: endless(stacks=True),
    "listed": lambda: endless("Shape", stacks=True),
    "doubled": lambda: endless("Concat"),
    "text": lambda: one_node("Tile", np.array(["x" * 100_000], object), ints(100_000)),
}


@pytest.mark.parametrize("case", GREEDY)
@capped
def test_the_memory_limit_holds_for_sizes_that_depend_on_the_data(case):
    model, feed = GREEDY[case]()
    with pytest.raises(errors.Fail, match="memory limit"):
        session(model).run(None, feed, within(memory_limit=4 << 20))


@capped
def test_a_node_without_outputs_is_the_models_fault():
    model, _ = one_node("Mish", normal(2))
    (shapes := ShapesContext()).infer_model(model)
    with pytest.raises(errors.InvalidGraph, match="output 0 is required"):
        shapes.infer_node(make_node("Mish", ["x0"], [""]))


@capped
def test_failing_to_allocate_is_an_error_after_which_the_session_works():
    model, feed = one_node("Expand", np.float32(1), ints(1 << 32))
    loaded = session(model)
    with pytest.raises(errors.Fail, match="out of memory"):
        loaded.run(None, feed)
    assert_same(loaded.run(None, feed | {"x1": ints(3)}), [np.ones(3, np.float32)])


@pytest.mark.parametrize("change", ["overwrite a copy", "replace a mapping"])
@capped
def test_a_loaded_file_may_change(change, tmp_path):
    model, feed = one_node("Gather", table := normal(100_000), ints(99_999), constant=[0])
    onnx.save(model, path := tmp_path / "model.onnx")
    options = sardonyx.SessionOptions()
    options.copy_files = change == "overwrite a copy"
    loaded = sardonyx.InferenceSession(path, options)
    if not options.copy_files:
        path.unlink()
    path.write_bytes(b"other")
    assert_same(loaded.run(None, feed), [table[-1:]])


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("end", [signal.SIG_IGN, signal.SIG_DFL], ids=["full disk", "kill"])
def test_a_write_that_fails_leaves_the_old_files(end, external, tmp_path):
    def save(size):
        model = one_node("Add", normal(1), normal(size), constant=[1])[0]
        models.save(model, tmp_path / "model.onnx", save_as_external_data=external)

    def save_without_room(size):
        signal.signal(signal.SIGXFSZ, end)
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
        save(size)

    save(1000)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    [fault] = faults(save_without_room, [100_000]).values()
    assert ("File too large" if end == signal.SIG_IGN else f"exit status -{signal.SIGXFSZ:d}") in fault
    assert {path: path.read_bytes() for path in before} == before


def workers():
    return [
        task
        for task in Path("/proc/self/task").iterdir()
        if (task / "comm").read_text().startswith("sardonyx")
    ]


@capped
def test_the_default_threads_follow_the_affinity():
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    model, feed = one_node("Relu", normal(1 << 20))
    (loaded := session(model)).run(None, feed)
    assert len(list(Path("/proc/self/task").iterdir())) == 1, loaded


@capped
def test_idle_workers_sleep():
    model, feed = one_node("Relu", normal(1 << 20))
    (loaded := session(model, threads=3)).run(None, feed)
    for _ in range(1000):
        if ["sleeping" in (task / "status").read_text() for task in workers()] == [True, True]:
            return
        time.sleep(0.01)
    pytest.fail(f"the workers of {loaded} keep running")


@capped
def test_a_long_transform_keeps_no_memory():
    model, feed = long_kernel("DFT", (1, 1, 1), np.int64(300_007))
    loaded, before = session(model, threads=1), status_bytes("VmData")
    loaded.run(None, feed)
    loaded.release_memory()
    assert status_bytes("VmData") - before < 4 << 20


def with_internal_node(place):
    node = make_node("Gapped", ["x"], ["y"], domain="sardonyx")
    imports = [make_opsetid("", 21), make_opsetid("sardonyx", 1)]
    plain = make_node("Neg", ["x"], ["y"])
    functions = {
        "function": make_function("local", "f", ["x"], ["y"], [node], imports),
        "definition": make_function("sardonyx", "MatMul", ["x"], ["y"], [plain], imports),
    }
    nodes = {
        "graph": node,
        "subgraph": make_node(
            "If", ["c"], ["y"], **dict.fromkeys(["then_branch", "else_branch"], body([node], [], ["y"]))
        ),
        "function": make_node("f", ["x"], ["y"], domain="local"),
    }
    feed, own = {"x": ints(512, 512), "c": np.array(True)}, [functions[place]] if place in functions else []
    model = make_model([nodes.get(place, plain)], feed, ["y"], functions=own)
    model.opset_import.extend(imports[1:] * (place != "graph"))
    return model


@pytest.mark.parametrize("place", ["graph", "subgraph", "function", "definition"])
@pytest.mark.parametrize("tool", [sardonyx.InferenceSession, checker.check_model, models.optimize])
def test_a_file_cannot_name_the_internal_domain(place, tool):
    with pytest.raises(errors.SardonyxError, match="domain `sardonyx` is reserved"):
        tool(with_internal_node(place).SerializeToString())


def stalled_replanning():
    """A session, and an event that holds its thread in the middle of planning for an input of undeclared rank."""
    entered, release = threading.Event(), threading.Event()

    def handler(action):
        if threading.current_thread().name == "planner":
            entered.set()
            release.wait()
        action.perform()

    model, feed = one_node("Neg", normal(2))
    model.graph.input[0].type.tensor_type.ClearField("shape")
    options = sardonyx.SessionOptions()
    options.context = sardonyx.Context(action_handler=handler)
    loaded = sardonyx.InferenceSession(model, options)
    threading.Thread(target=loaded.run, args=(None, feed), name="planner", daemon=True).start()
    entered.wait()
    return loaded, feed, release


@capped
def test_a_timeout_ends_the_wait_for_another_threads_planning():
    loaded, feed, release = stalled_replanning()
    signal.alarm(60)
    with pytest.raises(errors.Fail, match="deadline"):
        loaded.run(None, feed, within(timeout=0.05))
    release.set()
    assert_same(loaded.run(None, feed), [-feed["x0"]])


def test_a_child_that_is_forked_during_planning_plans_for_itself():
    def in_child(_):
        signal.alarm(60)
        assert_same(loaded.run(None, feed), [-feed["x0"]])

    loaded, feed, release = stalled_replanning()
    found = faults(in_child, [0])
    release.set()
    assert not found
