"""Copies the source of functions and their dependencies, so that an exported module runs the same code as qtlc."""

import ast
import inspect
import re
import sys
from collections.abc import Callable, Iterable
from functools import cache
from importlib.util import resolve_name
from typing import NamedTuple

from qtlc.diagnostics import UserError

_RECORD_DECORATOR = "@dataclass(frozen=True)"
_NUMPY_IMPORT = "import numpy as np"  # every exported module has it already
# The top-level functions that the templates of an exported module define.
_TEMPLATE_NAMES = (
    "bind",
    "circuit",
    "compute_marginal",
    "compute_outputs",
    "escape_formula",
    "get_arrays",
    "normalize_amplitudes",
    "predict",
    "predict_proba",
    "predict_sample",
    "prepare_samples",
    "read_samples",
    "run",
    "simulate_state",
)


class InlinedSource(NamedTuple):
    """The `code` of some definitions, and the import statements that it needs."""

    imports: set[str]
    code: str


class _Definition(NamedTuple):
    statement: ast.stmt
    source: str


class _Import(NamedTuple):
    module_name: str
    original_name: str | None  # None if the statement imports the module itself
    statement: str


class _ParsedModule(NamedTuple):
    """The top-level statements of a module, by the name that each binds."""

    definitions: dict[str, _Definition]
    imports: dict[str, _Import]
    type_imports: dict[str, str]  # the statements under `if TYPE_CHECKING:`


def inline_functions(functions: Iterable[Callable[..., object]]) -> InlinedSource:
    """Return the source of `functions`, each after every definition that it uses from its own package or from qtlc.

    Raises:
        UserError: If two modules define the same top-level name.
    """
    inliner = _Inliner()
    for function in functions:
        inliner.add_name(function.__module__, function.__name__)
    return InlinedSource(inliner.imports, "\n\n\n".join(inliner.sources.values()))


class _Inliner:
    """Collects definitions in dependency order."""

    def __init__(self) -> None:
        self.imports: set[str] = set()
        self.sources: dict[ast.stmt | str, str] = {}  # by statement, because one statement may bind several names
        self._defining_modules = dict.fromkeys(_TEMPLATE_NAMES, "the exported module")

    def add_name(self, module_name: str, name: str) -> None:
        """Add whatever binds `name` at the top level of the module `module_name`. Built-in names add nothing."""
        module = _parse_module(module_name)
        if name in module.type_imports:
            statement = module.type_imports[name]
            self.imports.add("from typing import TYPE_CHECKING")
            self.sources[statement] = f"if TYPE_CHECKING:\n    {statement}"
        elif name in module.imports:
            self._add_import(module_name, name, module.imports[name])
        elif name in module.definitions:
            self._add_definition(module_name, name, module.definitions[name])

    def _add_import(self, module_name: str, name: str, imported: _Import) -> None:
        inlined_packages = ("qtlc", module_name.partition(".")[0])
        if imported.original_name == "record":
            self.imports.add("from dataclasses import dataclass")
        elif imported.original_name == name and imported.module_name.partition(".")[0] in inlined_packages:
            self.add_name(_resolve_reexport(imported.module_name, name), name)
        elif imported.statement != _NUMPY_IMPORT:
            self.imports.add(imported.statement)

    def _add_definition(self, module_name: str, name: str, definition: _Definition) -> None:
        if name in self._defining_modules:
            other_module_name = self._defining_modules[name]
            if other_module_name != module_name:
                raise UserError(
                    f"cannot export: {module_name} and {other_module_name} both define `{name}`; "
                    "rename it in the plug-in"
                )
            return
        self._defining_modules[name] = module_name
        for used_name in _list_global_names(definition.statement):
            self.add_name(module_name, used_name)
        self.sources[definition.statement] = re.sub(r"@record\(.*\)", _RECORD_DECORATOR, definition.source)


def _resolve_reexport(module_name: str, name: str) -> str:
    """Return the module that defines the attribute `name` of the module `module_name`, which may only re-export it."""
    defining_module_name = getattr(getattr(sys.modules[module_name], name), "__module__", None)
    if defining_module_name in sys.modules and name in _parse_module(defining_module_name).definitions:
        return defining_module_name
    return module_name


def _list_global_names(statement: ast.stmt) -> list[str]:
    """Return the names that `statement` reads and does not bind."""
    name_nodes = [node for node in ast.walk(statement) if isinstance(node, ast.Name)]
    local_names = {node.id for node in name_nodes if isinstance(node.ctx, ast.Store)}
    local_names |= {node.arg for node in ast.walk(statement) if isinstance(node, ast.arg)}
    return [node.id for node in name_nodes if node.id not in local_names]


@cache
def _parse_module(module_name: str) -> _ParsedModule:
    try:
        source = inspect.getsource(sys.modules[module_name])
    except OSError, TypeError:  # a built-in module has no source
        source = ""
    module = _ParsedModule({}, {}, {})
    lines = source.split("\n")
    for statement in ast.parse(source).body:
        first_line = min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ())))
        definition = _Definition(statement, "\n".join(lines[first_line - 1 : statement.end_lineno]))
        match statement:
            case ast.Import(aliases):
                for alias in aliases:
                    bound_name = alias.asname or alias.name.partition(".")[0]
                    module.imports[bound_name] = _Import(alias.name, None, f"import {ast.unparse(alias)}")
            case ast.ImportFrom(relative_name, aliases, level):
                origin = resolve_name("." * level + (relative_name or ""), sys.modules[module_name].__package__)
                for alias in aliases:
                    line = f"from {origin} import {ast.unparse(alias)}"
                    module.imports[alias.asname or alias.name] = _Import(origin, alias.name, line)
            case ast.If(ast.Name("TYPE_CHECKING"), body):
                for alias in (alias for child in body if isinstance(child, ast.Import) for alias in child.names):
                    module.type_imports[alias.asname or alias.name] = f"import {ast.unparse(alias)}"
            case ast.FunctionDef(name) | ast.ClassDef(name):
                module.definitions[name] = definition
            case ast.Assign([target, *_]) | ast.AnnAssign(target):
                names = (node.id for node in ast.walk(target) if isinstance(node, ast.Name))
                module.definitions.update(dict.fromkeys(names, definition))
    return module
