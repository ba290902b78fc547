"""What models are loaded with."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from sardonyx import _native
from sardonyx._tools import Action, Graph, Node
from sardonyx.operators import Operator

__all__ = ["Action", "Context", "Diagnostic", "Graph", "Rewrite"]


@dataclass(frozen=True)
class Rewrite:
    """A rule of your own, which sessions and `optimize` apply before theirs."""

    domain: str
    """The dialect that it belongs to."""
    name: str
    root: str
    """The operator of the nodes that it looks at, such as `Mul` or `acme.Repeat`."""
    apply: Callable[[Node, Graph], Sequence[Node] | None]
    """Gives nodes, in order, that define the root's outputs anew; or `None` to leave it."""


@dataclass(frozen=True)
class Diagnostic:
    """A message about a model or a run."""

    severity: Literal["remark", "warning", "error"]
    message: str
    file: Path | None
    subgraphs: list[tuple[str, str]]
    """The enclosing control-flow nodes and their attributes, outermost first."""
    node: str | None
    source: str | None
    """The line of the exporter's source that made the node, where the file records it."""
    notes: list[str]


class Context:
    """The built-in operators, and any of your own. Sessions and threads can share one.

    If a rewrite or a handler raises, the load, run or `optimize` that called it fails.
    """

    def __init__(
        self,
        operators: Iterable[Operator] = (),
        *,
        rewrites: Iterable[Rewrite] = (),
        threads: int | None = None,
        allow_unregistered: bool = False,
        action_handler: Callable[[Action], object] | None = None,
        attach_node_text: bool = False,
        attach_stack_trace: bool = False,
    ) -> None:
        """With `threads`, the context has one pool that its sessions share; 1 switches threading off.

        With `allow_unregistered`, the tools carry unknown operators untouched. A session still refuses them.
        With an `action_handler`, a pass, rewrite or node execution happens only if that performs it.
        The last two add notes to diagnostics.
        """
        self._context = _native.Context(
            list(operators), list(rewrites), threads, allow_unregistered, action_handler
        )
        self._context.attach(attach_node_text, attach_stack_trace)

    def operators(self, domain: str = "", opset: int | None = None) -> list[str]:
        """The names of a domain's operators, sorted; with `opset`, only those that it has."""
        wanted = "" if domain == "ai.onnx" else domain
        rows = (row for row in self._context.operators() if row[0] == wanted)
        return [name for _, name, first, last in rows if opset is None or first <= opset <= last]

    @contextmanager
    def diagnostics(self, handler: Callable[[Diagnostic], object]) -> Iterator[None]:
        """Sends diagnostics to `handler` within a `with` block. It passes one on by returning `False`."""
        with closing(self._context.add_handler(handler)):
            yield
