"""The tensors in whatever a model takes or returns: tuples, lists, mappings and dataclasses."""

import copy
import dataclasses
from collections.abc import Callable, Iterator, MutableMapping
from typing import Any

from torch import Tensor

from .. import compat


def tensors_in(tree: Any) -> list[Tensor]:
    return list(_walk(tree))


def with_tensors(tree: Any, tensors: list[Tensor]) -> Any:
    """A copy of `tree` that holds `tensors` in place of its own."""
    return _rebuild(tree, iter(tensors).__next__)


def map_tensors(function: Callable[[Tensor], Tensor], tree: Any) -> Any:
    """A tensor that it holds several times stays one: attention's fast path asks for that."""
    tensors = tensors_in(tree)
    mapped = {key: function(one) for key, one in {id(one): one for one in tensors}.items()}
    return with_tensors(tree, [mapped[id(one)] for one in tensors])


def _walk(tree: Any) -> Iterator[Tensor]:
    for leaf in compat.tree_flatten(tree)[0]:
        if isinstance(leaf, Tensor):
            yield leaf
        else:
            for child in _children(leaf).values():
                yield from _walk(child)


def _rebuild(tree: Any, take: Callable[[], Tensor]) -> Any:
    def rebuilt(leaf: Any) -> Any:
        if isinstance(leaf, Tensor):
            return take()
        if not (children := _children(leaf)):
            return leaf
        twin = copy.copy(leaf)
        for key, child in children.items():
            if isinstance(twin, MutableMapping):
                twin[key] = _rebuild(child, take)
            else:
                object.__setattr__(twin, key, _rebuild(child, take))  # it may be frozen
        return twin

    leaves, structure = compat.tree_flatten(tree)
    return compat.tree_unflatten([rebuilt(leaf) for leaf in leaves], structure)


def _children(leaf: Any) -> dict[Any, Any]:
    """Of the containers that torch takes for leaves."""
    if isinstance(leaf, MutableMapping):
        return dict(leaf)
    if dataclasses.is_dataclass(leaf) and not isinstance(leaf, type):
        return {field.name: getattr(leaf, field.name) for field in dataclasses.fields(leaf)}
    return {}
