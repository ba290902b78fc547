"""Loading and running a model."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from sardonyx import _native
from sardonyx.options import GraphOptimizationLevel, SessionOptions


class InferenceSession:
    """A model that is ready to run on inputs of any size, from any number of threads."""

    def __init__(
        self, path_or_bytes: str | os.PathLike[str] | bytes, sess_options: SessionOptions | None = None
    ) -> None:
        options = sess_options or SessionOptions()
        self._session = _native.Session(
            path_or_bytes,
            threads=max(options.intra_op_num_threads, 0),
            optimize=options.graph_optimization_level != GraphOptimizationLevel.ORT_DISABLE_ALL,
            strict=options.strict_dim_names,
            context=options.context._context if options.context else None,
        )

    def run(self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any]) -> list[Any]:
        """Computes the named outputs, or all of them.

        Contiguous arrays are read in place, and other Python threads run meanwhile.
        """
        return self._session.run(output_names, input_feed if type(input_feed) is dict else dict(input_feed))
