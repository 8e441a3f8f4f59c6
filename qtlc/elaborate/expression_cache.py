"""Caches expressions across the cells of a study, since most statements depend on only some of its axes."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import fields, is_dataclass

from qtlc.elaborate.scope import Namespace
from qtlc.elaborate.values import Value
from qtlc.syntax import nodes


class ExpressionCache:
    """A cache that is keyed by a syntax node and the values and labels of the names in it.

    This is sound because an expression in a study depends on nothing else.
    """

    def __init__(self) -> None:
        self._names_by_node: dict[int, tuple[str, ...]] = {}
        self._results: dict[Hashable, tuple[Value, list[Value]]] = {}

    def get_or_compute[T](self, node: object, scope: Namespace, compute: Callable[[], T]) -> T:
        """Return the cached result of `node` in `scope`, and call `compute` if there is none."""
        if id(node) not in self._names_by_node:
            self._names_by_node[id(node)] = tuple(set(collect_names(node)))
        values = []
        labels = []
        for name in self._names_by_node[id(node)]:
            if defining_scope := scope.find_defining_scope(name):
                values.append(defining_scope.values[name])
                if name in defining_scope.elements:
                    labels.append(defining_scope.elements[name].label)
        key = (id(node), *map(id, values), *labels)
        if key not in self._results:
            self._results[key] = (compute(), values)  # The reference to `values` prevents reuse of their ids.
        return self._results[key][0]


def collect_names(node: object) -> Iterator[str]:
    """Yield every identifier in the syntax tree under `node`."""
    if isinstance(node, nodes.Name):
        yield node.name
    elif isinstance(node, tuple):
        for child in node:
            yield from collect_names(child)
    elif is_dataclass(node):
        for field in fields(node):
            yield from collect_names(getattr(node, field.name))
