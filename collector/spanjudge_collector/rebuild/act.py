"""A step while it is being put together."""

from collections.abc import Sequence

from msgspec import Struct

from spanjudge_collector.dialects.reading import Call, Document, Result
from spanjudge_collector.rebuild.history import has_failed
from spanjudge_collector.rebuild.node import Node
from spanjudge_storage.trajectory import Step


class Act(Struct, eq=False):
    """A call has a `node` when a span shows it, and a `call` and `asker` when a model's reply shows it."""

    step: Step
    node: Node | None
    order: tuple[int, int, int]
    """Start, then the place of its model call among the nodes, then its place in that call's reply."""
    call: Call | None = None
    asker: Act | None = None
    parent: Act | None = None
    requests: Sequence[Act] = ()
    documents: list[Document] | None = None
    delegates: bool = False
    """A sub-agent was given one of its arguments as a request."""

    def answer(self, result: Result) -> None:
        """Take the result that a message shows. A span's own account comes first."""
        step = self.step
        if step.result is None:
            step.result = result.text
        if self.node is None:
            step.executed, step.failed = True, has_failed(result)
            if not step.failed and self.asker and self.asker.node and self.asker.node.reading.traces_tools:
                step.failed = None  # With no span it may have been refused, and the result need not say so.
        elif result.failed and step.executed:
            step.failed = True
        if step.failed and step.error is None:
            step.error = step.result
