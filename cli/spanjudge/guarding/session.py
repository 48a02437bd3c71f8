"""One conversation's questions to the guard, and what it remembers between them."""

import asyncio
import functools
import heapq
import inspect
import json
import threading
from annotationlib import Format
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import aclosing, contextmanager
from dataclasses import replace
from typing import Any, cast

from spanjudge.guarding.decision import Blocked, Decision
from spanjudge.guarding.json_text import as_json
from spanjudge_storage.errors import SpanjudgeError

_RESULT_CHARACTERS = 2000
_ARGUMENT_CHARACTERS = 2_000_000
_MESSAGES_KEPT = 20


class Session:
    """Sends the conversation so far with each request, since its spans may not have reached the server yet."""

    def __init__(self, ask: Callable[..., Decision], names: Mapping[str, str | None]) -> None:
        self._ask, self._names = ask, names
        self._lock = threading.Lock()
        self._input: str | None = None
        self._output: str | None = None
        self._calls: list[dict[str, Any]] = []
        self._earlier_calls: list[dict[str, Any]] = []
        self._history: list[dict[str, str]] = []
        self._sizes: list[tuple[int, int, dict[str, Any]]] = []
        self._characters = 0

    def next_turn(self, text: str | None = None) -> None:
        """The user has spoken again. `check_input` does this too."""
        with self._lock:
            said = (("user", self._input), ("assistant", self._output))
            self._history += [{"role": role, "text": text} for role, text in said if text is not None]
            del self._history[:-_MESSAGES_KEPT]
            self._earlier_calls += self._calls
            self._input, self._output, self._calls = text, None, []

    def check_input(self, text: str, *, wait: bool = True) -> Decision:
        self.next_turn(text)
        return self._ask({**self._names, "input": text, "history": list(self._history)}, wait=wait)

    def check_output(self, text: str, *, context: Sequence[str] = (), wait: bool = True) -> Decision:
        with self._lock:
            self._output = text
            request = {**self._so_far(), "output": text, "context": list(context)}
        return self._ask(request, wait=wait)

    def check_call(self, name: str, arguments: Any = None, *, agent: str | None = None, wait: bool = True) -> Decision:
        """The call counts toward limits from now on. It meets a prerequisite only once it has `finished`."""
        copied = json.loads(written := as_json({} if arguments is None else arguments), parse_constant=str)
        proposed = {"name": name, "arguments": copied, "agent": agent}
        call = {**proposed, "executed": False}
        with self._lock:
            request = {**self._so_far(), "tool_call": proposed}
            self._calls.append(call)
            self._remember(call, len(written))
        decision = self._ask(request, wait=wait)
        if decision.status == "refused":
            # Whatever was wrong with it would have every later request refused too.
            with self._lock:
                self._calls = [each for each in self._calls if each is not call]
        return replace(decision, _call=call)

    def finished(self, decision: Decision, result: Any = None, *, failed: bool = False) -> None:
        """The call that `check_call` allowed has run."""
        if decision._call is None:
            raise SpanjudgeError("finished() takes a decision that check_call() gave")
        text = result if result is None or isinstance(result, str) else as_json(result)
        with self._lock:
            decision._call.update(executed=True, failed=failed, result=text and text[:_RESULT_CHARACTERS])

    def tool[Tool: Callable[..., Any]](self, function: Tool) -> Tool:
        """A decorator: the function runs only when allowed, or raises `Blocked`. A generator finishes at its end."""
        signature = inspect.signature(function, annotation_format=Format.FORWARDREF)

        def permit(args: Sequence[Any], keywords: Mapping[str, Any]) -> Decision:
            bound = signature.bind(*args, **keywords)
            bound.apply_defaults()
            named = dict(bound.arguments)
            for name, parameter in signature.parameters.items():
                if parameter.kind is parameter.VAR_KEYWORD:
                    named |= named.pop(name)
            if not (decision := self.check_call(function.__name__, named)):
                raise Blocked(decision)
            return decision

        @contextmanager
        def running(decision: Decision) -> Iterator[None]:
            try:
                yield
            except Exception as error:
                self.finished(decision, str(error), failed=True)
                raise

        def guarded(*args: Any, **keywords: Any) -> Any:
            with running(decision := permit(args, keywords)):
                result = function(*args, **keywords)
            self.finished(decision, result)
            return result

        async def guarded_async(*args: Any, **keywords: Any) -> Any:
            with running(decision := await asyncio.to_thread(permit, args, keywords)):
                result = await function(*args, **keywords)
            self.finished(decision, result)
            return result

        def guarded_generator(*args: Any, **keywords: Any) -> Any:
            with running(decision := permit(args, keywords)):
                result = yield from function(*args, **keywords)
            self.finished(decision, result)
            return result

        async def guarded_async_generator(*args: Any, **keywords: Any) -> Any:
            with running(decision := await asyncio.to_thread(permit, args, keywords)):
                async with aclosing(function(*args, **keywords)) as items:
                    async for item in items:
                        yield item
            self.finished(decision)

        wrappers: dict[Callable[..., bool], Callable[..., Any]] = {
            inspect.iscoroutinefunction: guarded_async,
            inspect.isgeneratorfunction: guarded_generator,
            inspect.isasyncgenfunction: guarded_async_generator,
        }
        fitting = next((wrapper for fits, wrapper in wrappers.items() if fits(function)), guarded)
        return cast(Tool, functools.wraps(function)(fitting))

    def _remember(self, call: dict[str, Any], size: int) -> None:
        """The longest arguments are given up first. They then count as not captured, which never meets a rule."""
        heapq.heappush(self._sizes, (-size, id(call), call))
        self._characters += size
        while self._characters > _ARGUMENT_CHARACTERS:
            negated, _, longest = heapq.heappop(self._sizes)
            longest["arguments"], self._characters = None, self._characters + negated

    def _so_far(self) -> dict[str, Any]:
        return {
            **self._names,
            "input": self._input,
            "history": list(self._history),
            "calls": [dict(call) for call in self._calls],
            "earlier_calls": [{**call, "result": None} for call in self._earlier_calls],
        }
