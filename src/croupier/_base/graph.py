"""Walking what a plan is made of. Plans nest to any depth, so nothing here recurses."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


def bottom_up(root: T, children: Callable[[T], Iterable[T]]) -> Iterator[T]:
    """Every node once, after all its children."""
    seen, path = set(), [(root, iter(children(root)))]
    while path:
        for child in path[-1][1]:
            if id(child) not in seen:
                seen.add(id(child))
                path.append((child, iter(children(child))))
                break
        else:
            yield path.pop()[0]


def leaves(root: T, children: Callable[[T], Iterable[T] | None]) -> Iterator[T]:
    """The nodes for which `children` is None, from left to right, as often as they occur."""
    path = [iter([root])]
    while path:
        for node in path[-1]:
            if (below := children(node)) is not None:
                path.append(iter(below))
                break
            yield node
        else:
            path.pop()
