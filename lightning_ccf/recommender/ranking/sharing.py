"""Lets rankers that are scored on the same users do their common work once."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])
_results: ContextVar[dict[Any, Any] | None] = ContextVar("shared results", default=None)


@contextmanager
def sharing_results() -> Iterator[None]:
    before = _results.set({})
    try:
        yield
    finally:
        _results.reset(before)


def shared(function: Function) -> Function:
    """Within `sharing_results`, the very same arguments get the same result, which nobody may change."""

    @wraps(function)
    def once(*arguments: Any) -> Any:
        if (results := _results.get()) is None:
            return function(*arguments)
        key = function, *(each if isinstance(each, int) else (id(each),) for each in arguments)
        if key not in results:
            # The arguments are held, so that no other object gets their id.
            results[key] = function(*arguments), arguments
        return results[key][0]

    return cast(Function, once)
