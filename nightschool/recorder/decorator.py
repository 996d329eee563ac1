"""Wrapping a function so that each of its calls is recorded."""

import functools
import inspect
from collections.abc import AsyncGenerator, Callable, Coroutine
from contextlib import AbstractContextManager, ExitStack, aclosing
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


def recorded(function: Function, call: Callable[[], AbstractContextManager[object]]) -> Function:
    """The wrapper is the same kind of function, because frameworks look at that. A call lasts until its work ends."""

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        with call():
            return await function(*args, **kwargs)

    def generator(*args: Any, **kwargs: Any) -> Any:
        with call():
            return (yield from function(*args, **kwargs))

    async def async_generator(*args: Any, **kwargs: Any) -> AsyncGenerator[Any]:
        with call():
            async with aclosing(function(*args, **kwargs)) as items:
                async for item in items:
                    yield item

    def plain(*args: Any, **kwargs: Any) -> Any:
        with ExitStack() as open_call:
            open_call.enter_context(call())
            result = function(*args, **kwargs)
            # Another decorator may have hidden an async function behind a plain one.
            return _finish(open_call.pop_all(), result) if inspect.iscoroutine(result) else result

    wrapper: Callable[..., Any] = plain
    if inspect.iscoroutinefunction(function):
        wrapper = coroutine
    elif inspect.isgeneratorfunction(function):
        wrapper = generator
    elif inspect.isasyncgenfunction(function):
        wrapper = async_generator
    return cast(Function, functools.wraps(function)(wrapper))


async def _finish(open_call: ExitStack, work: Coroutine[Any, Any, Any]) -> Any:
    with open_call:
        return await work
