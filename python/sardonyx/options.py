"""Options for making a session."""

from enum import IntEnum

from sardonyx.context import Context


class GraphOptimizationLevel(IntEnum):
    """How far a model is rewritten. Every level but the first turns on all rewrites."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class SessionOptions:
    """How to make an `InferenceSession`."""

    __slots__ = ("context", "graph_optimization_level", "intra_op_num_threads", "strict_dim_names")

    def __init__(self) -> None:
        self.intra_op_num_threads: int = 0
        """The threads that one run uses; 0 is as many as the process may use."""
        self.graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
        self.context: Context | None = None
        """Where operators come from, if not only the built-in ones."""
        self.strict_dim_names: bool = False
        """Whether it is an error, not a warning, for input axes of one name to differ in size."""
