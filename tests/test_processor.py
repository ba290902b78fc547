"""The processor descriptor, selectors, the kernel registry, the collector and tuning."""

import json
import shutil
import subprocess

import pytest
from support import normal, one_node, session
from test_cli import DIGITS, command

from sardonyx import cpu, profiling


@pytest.mark.skipif(not shutil.which("lscpu"), reason="needs lscpu")
def test_the_descriptor_agrees_with_lscpu():
    def lscpu(*options):
        return subprocess.check_output([shutil.which("lscpu"), *options], text=True, env={"LC_ALL": "C"})

    facts = {key.strip(): value.strip() for key, _, value in (x.partition(":") for x in lscpu().splitlines())}
    ours = cpu.Processor.current()
    cores = [line for line in lscpu("--parse=CORE,SOCKET").splitlines() if line[0] != "#"]
    assert ours.architecture == facts["Architecture"]
    assert (ours.logical_cores, ours.physical_cores) == (len(cores), len(set(cores)))
    if ours.architecture == "x86_64":
        identity = [int(facts[key]) for key in ("CPU family", "Model", "Stepping")]
        assert [ours.family, ours.model, ours.stepping] == identity
        assert set(ours.features) == set(facts["Flags"].replace("_", "").split()) & set(cpu.FEATURES)
        caches = dict(line.split() for line in lscpu("--bytes", "--caches=NAME,ONE-SIZE").splitlines()[1:])
        sizes = {"L1d": ours.l1_data_bytes, "L2": ours.l2_bytes, "L3": ours.l3_bytes}
        assert all(sizes[name] == int(size) for name, size in caches.items() if name in sizes)


def test_the_command_prints_the_descriptor():
    assert cpu.Processor.from_json(command("cpu", "--json").stdout) == cpu.Processor.detect()
    assert [line.split()[0] for line in command("cpu").stdout.splitlines()] == list(vars(cpu.Processor()))


def test_feature_sets():
    features = cpu.FeatureSet(["sse2"])
    features.add("avx")
    assert (features.bits, list(features), features.has("avx")) == (0b1001, ["sse2", "avx"], True)
    assert features.intersects(["avx", "neon"]) and not features.contains_all(["avx", "neon"])
    with pytest.raises(ValueError, match="unknown feature `avx3`"):
        features.has("avx3")


def test_selectors():
    zen = cpu.Processor(vendor="amd", model=1, features=cpu.FeatureSet(["avx2"]))
    narrow = cpu.Selector(vendor="amd", models=[1, 8], required_features=["avx2"], min_threads=2)
    assert [narrow.matches(zen, threads) for threads in (None, 1, 2)] == [False, False, True]
    assert cpu.Selector().matches(zen) and not cpu.Selector(excluded_features=["avx2"]).matches(zen)
    assert narrow.specificity > cpu.Selector(vendor="amd").specificity
    assert not cpu.Selector(vendor="acme").matches(zen)


def test_the_registry_counts_launches_on_request():
    model, feed = one_node("MatMul", normal(4, 8), normal(8, 2))
    loaded, was_counting = session(model), cpu.counting()
    [gemm] = [own for own in cpu.kernels() if own.chosen and own.name.startswith("f32_gemm")]
    for on in (True, False, True):
        cpu.set_counting(on)
        loaded.run(None, feed)
    cpu.set_counting(was_counting)
    after = cpu.kernels()[gemm.id]
    assert (after.launches - gemm.launches, after.work_items - gemm.work_items) == (2, 2 * 128)
    assert gemm.selector.matches(cpu.Processor.current())


def test_the_command_marks_the_chosen_kernels(monkeypatch):
    monkeypatch.setenv("SARDONYX_MAX_ISA", "scalar")
    marked = [line.split()[2] for line in command("kernels").stdout.splitlines() if line[0] == "*"]
    assert marked == [own["name"] for own in json.loads(command("kernels", "--json").stdout) if own["chosen"]]
    assert marked and all(name.endswith("_portable") for name in marked)


def test_regions_are_collected_up_to_the_capacity():
    model, feed = one_node("Relu", normal(1 << 18))
    loaded = session(model, threads=2)
    [region], dropped = cpu.collect_regions(lambda: [loaded.run(None, feed) for _ in range(3)], capacity=1)
    assert (region.requested_threads, region.admitted_threads, region.nested_inline) == (2, 2, False)
    assert dropped == 2


def test_tuning_stores_an_entry_for_each_thread_count(tmp_path):
    path = tmp_path / "tuning.json"
    path.write_text("damaged")
    found = json.loads(command("tune", DIGITS / "digits.onnx", "--threads", 1, "-o", path, "--json").stdout)
    model, feed = one_node("Relu", normal(64))
    tuned = profiling.tune_model(session(model, threads=2), feed, path=path)
    assert [name for name, _, _ in tuned.settings] == list(found["settings"])
    assert [entry["selector"]["max_threads"] for entry in json.loads(path.read_text())["profiles"]] == [1, 2]


def test_the_tuning_file_divides_work_and_changes_no_result(tmp_path, monkeypatch):
    path, arguments = tmp_path / "tuning.json", [DIGITS / "digits.onnx", "-i", DIGITS / "seven.npy", "--json"]
    monkeypatch.setenv("SARDONYX_TUNING", str(path))

    def observed():
        regions = json.loads(command("profile", *arguments, "--threads", 2).stdout)["regions"]
        return [region["grain_size"] for region in regions], command("run", *arguments, "--threads", 2).stdout

    grains, outputs = observed()
    values = {"parallel_products": 1, "parallel_elements": 0, "depth_block": 0}
    path.write_text(json.dumps({"version": 1, "profiles": [{"selector": {}, "values": values}]}))
    tuned_grains, tuned_outputs = observed()
    assert tuned_grains != grains and tuned_outputs == outputs
    path.write_text(path.read_text()[:-3])
    assert observed() == (grains, outputs)
