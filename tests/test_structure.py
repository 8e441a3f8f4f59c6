"""Structural rules of the package: no import cycles, unique type names, and documented public definitions."""

import ast
import importlib.util
import inspect
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

import grimp

import qtlc


def test_import_graph_has_no_cycle():
    graph = grimp.build_graph("qtlc", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) - {"qtlc"} for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) == len(imports)  # it raises on a cycle


def test_type_names_are_unique():
    paths_by_name = defaultdict(list)
    for path in Path(qtlc.__file__).parent.rglob("*.py"):
        for statement in ast.parse(path.read_text()).body:
            match statement:
                case ast.ClassDef(name=name) | ast.Assign(targets=[ast.Name(id=name)]):
                    if name[0].isupper() and not name.isupper():
                        paths_by_name[name].append(path)
    assert {name for name, paths in paths_by_name.items() if len(paths) > 1} == set()


def test_public_signatures_can_be_inspected():
    public = [getattr(qtlc, name) for name in qtlc.__all__]
    methods = [method for member in public for name, method in inspect.getmembers(member) if not name.startswith("_")]
    signatures = map(inspect.signature, filter(inspect.isfunction, public + methods))  # bare lazy names would raise
    assert "Results" in {member.return_annotation for member in signatures}


def list_undocumented_names(module):
    """Return the public functions, classes and methods of `module` that neither have nor inherit a docstring."""
    names = []
    for node in ast.parse(inspect.getsource(module)).body:
        if not isinstance(node, ast.FunctionDef | ast.ClassDef) or node.name.startswith("_"):
            continue
        definition = getattr(module, node.name)
        if not ast.get_docstring(node) and not (isinstance(node, ast.FunctionDef) and definition.__doc__):
            names.append(node.name)
        for method in node.body if isinstance(node, ast.ClassDef) else ():
            if isinstance(method, ast.FunctionDef) and not method.name.startswith("_"):
                implementations = [
                    getattr(base, method.name) for base in definition.__mro__ if method.name in vars(base)
                ]
                if not any(implementation.__doc__ for implementation in implementations):
                    names.append(f"{node.name}.{method.name}")
    return [f"{module.__name__}.{name}" for name in names]


def test_public_definitions_have_docstrings():
    module_names = grimp.build_graph("qtlc", cache_dir=None).modules - {"qtlc.__main__"}
    if not importlib.util.find_spec("triton"):
        module_names = {name for name in module_names if not name.startswith("qtlc.engine.gpu")}
    modules = map(importlib.import_module, sorted(module_names))
    assert [name for module in modules for name in list_undocumented_names(module)] == []
