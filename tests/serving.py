"""Many threads on one session, with requests of random shapes among bad ones and cancelled ones."""

import random
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from isolation import status_bytes

import sardonyx
from sardonyx import errors


def tokens(seed):
    """A request for a BERT-like model."""
    numbers = np.random.default_rng(seed)
    ids = numbers.integers(0, 30_000, (numbers.integers(1, 4), numbers.integers(1, 25)))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def spoilt(feed, pick):
    ids = feed["input_ids"]
    too_long = {name: np.resize(x, (1, 513)) for name, x in feed.items()}
    # Sizes of 1 would broadcast, and be legal.
    mismatched = {name: np.resize(x, (2, 30 + index)) for index, (name, x) in enumerate(feed.items())}
    wrong = [ids + 10**6, ids.astype(np.float32), ids[0]]
    return pick([too_long, mismatched, {"input_ids": ids}, *(feed | {"input_ids": x} for x in wrong)])


def serve(path, runs, threads=8, shapes=100):
    """Counts each outcome, and gives the resident memory after each tenth of the runs."""
    options = sardonyx.SessionOptions()
    options.intra_op_num_threads = 1
    serial, shared = sardonyx.InferenceSession(path, options), sardonyx.InferenceSession(path)
    expected = [serial.run(None, tokens(seed))[0].tobytes() for seed in range(shapes)]
    del serial

    def request(seed):
        chance, limits = random.Random(seed), sardonyx.RunOptions()
        feed = tokens(which := chance.randrange(shapes))
        match kind := chance.choice(["plain"] * 6 + ["bad", "timeout", "terminate", "memory"]):
            case "bad":
                feed = spoilt(feed, chance.choice)
            case "timeout":
                limits.timeout = chance.uniform(0, 0.01)
            case "terminate":
                threading.Timer(chance.uniform(0, 0.005), setattr, [limits, "terminate", True]).start()
            case "memory":
                limits.memory_limit = chance.randrange(500_000)
        try:
            result = shared.run(None, feed, limits)[0].tobytes()
        except errors.InvalidArgument:
            return "refused" if kind == "bad" else "wrong"
        except errors.Fail:
            return "wrong" if kind in ("plain", "bad") else "stopped"
        return "equal" if kind != "bad" and result == expected[which] else "wrong"

    outcomes, resident = Counter(), []
    with ThreadPoolExecutor(threads) as pool:
        for tenth in range(10):
            outcomes.update(pool.map(request, range(tenth, runs, 10)))
            resident.append(status_bytes("VmRSS"))
    return outcomes, resident
