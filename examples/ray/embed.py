"""Embeds the `text` column of Parquet files with MiniLM, on every worker of a Ray cluster.

Needs `ray[data]`, `tokenizers` and `huggingface-hub`.
"""

import argparse
import os
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import sardonyx

REPOSITORY = "Xenova/all-MiniLM-L6-v2"


class Embedder:
    """Ray makes one of these in each worker, so the model is loaded once there."""

    def __init__(self, threads: int | None = None) -> None:
        options = sardonyx.SessionOptions()
        options.intra_op_num_threads = threads or allowed_cpus()
        self.session = sardonyx.InferenceSession(hf_hub_download(REPOSITORY, "onnx/model.onnx"), options)
        self.tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
        self.tokenizer.enable_padding()
        self.tokenizer.enable_truncation(256)

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        encodings = self.tokenizer.encode_batch(batch["text"].tolist())
        ids = np.array([encoding.ids for encoding in encodings], np.int64)
        mask = np.array([encoding.attention_mask for encoding in encodings], np.int64)
        [states] = self.session.run(
            None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
        )
        sums = (states * mask[:, :, None].astype(np.float32)).sum(axis=1)
        return batch | {"embedding": sums / np.linalg.norm(sums, axis=1, keepdims=True)}


def allowed_cpus() -> int:
    """The CPUs that Ray has set aside for this worker. It does not confine the process to them."""
    import ray

    return max(int(ray.get_runtime_context().get_assigned_resources().get("CPU", 1)), 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="a Parquet file or folder")
    parser.add_argument("target", help="the folder to write")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--cpus-per-worker", type=int, default=1)
    parser.add_argument("--local", action="store_true", help="start a cluster on this machine's loopback")
    arguments = parser.parse_args()

    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if arguments.local:
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # on any system, this keeps Ray to 127.0.0.1
    import ray

    if arguments.local:
        # One CPU more than the workers take is left for reading and writing.
        cpus = arguments.workers * arguments.cpus_per_worker + 1
        ray.init(address="local", num_cpus=cpus, include_dashboard=False, _node_ip_address="127.0.0.1")
    texts = ray.data.read_parquet(arguments.source).repartition(4 * arguments.workers)
    workers = ray.data.ActorPoolStrategy(size=arguments.workers)
    embedded = texts.map_batches(Embedder, batch_size=32, compute=workers, num_cpus=arguments.cpus_per_worker)
    embedded.write_parquet(arguments.target)


if __name__ == "__main__":
    main()
