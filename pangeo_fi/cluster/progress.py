"""Counting finished work, for whoever is watching."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


def track(items: Iterable[T], label: str, total: int) -> Iterator[T]:
    """Yield `items`, counting each under `label` on the progress display if one is open."""
    yield from items
