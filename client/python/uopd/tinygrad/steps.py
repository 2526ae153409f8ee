"""Recursion without Python's stack, which graphs can be deeper than.

A step is a generator. It yields a step whose result it needs, and is sent that result.
"""

from collections.abc import Generator, Iterable
from typing import Any, TypeAlias, TypeVar

T = TypeVar("T")
Step: TypeAlias = Generator[Any, Any, T]


def run(step: Step[T]) -> T:
    stack: list[Step[Any]] = [step]
    result: Any = None
    while stack:
        try:
            stack.append(stack[-1].send(result))
            result = None
        except StopIteration as stop:
            stack.pop()
            result = stop.value
    return result


def each(steps: Iterable[Step[T]]) -> Step[list[T]]:
    results = []
    for step in steps:
        results.append((yield from step))
    return results
