"""Runs the top level of a spec file: its imports, `let`s and declarations."""

from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from pathlib import Path

from qtlc.diagnostics import Span, SpecError
from qtlc.elaborate.builder import Builder, Elaborator
from qtlc.elaborate.declarations import LIBRARY_FILE
from qtlc.elaborate.errors import ElaborationAbortedError, SemanticError
from qtlc.elaborate.limits import check_depth
from qtlc.elaborate.names import RESERVED_STATEMENTS
from qtlc.elaborate.scope import DeclaredValue, Namespace
from qtlc.syntax import nodes, parse_expression, parse_spec, read_spec

# A block cannot have one of these names: `reset 0` is also the syntax of a block on qubit 0, so it would be ambiguous.
_GATE_LIKE_STATEMENTS = ("reset", "barrier")


def read_library_source() -> str:
    """Return the QTL source of the standard library."""
    return files("qtlc.elaborate").joinpath("library.qtl").read_text(encoding="utf-8")


@cache
def parse_library() -> nodes.Body:
    """Return the declarations of the standard library."""
    return parse_spec(read_library_source(), LIBRARY_FILE)


class FileSet:
    """The state that a spec's main file and its imported files share.

    Attributes:
        overrides: The QTL text that replaces each overridden top-level `let`, by name.
        overridable_lets: The top-level `let`s. If several have one name, it holds the one that was read first.
        library_scope: The declarations of the standard library.
        imported_files: The builder of each imported file, by resolved path.
        imported_texts: The text of each imported file, by the absolute form of the path in its `use` statement.
        import_stack: The resolved paths of the files that are being read, for detecting cycles.
    """

    def __init__(self, overrides: Mapping[str, str]) -> None:
        self.overrides = overrides
        self.overridable_lets: dict[str, nodes.Let] = {}
        self.library_scope = Namespace(None)
        for node in parse_library():
            assert isinstance(node, nodes.Declaration)
            _bind_declaration(DeclaredValue(node, self.library_scope), self.library_scope)
        self.imported_files: dict[Path, FileBuilder] = {}
        self.imported_texts: dict[Path, str] = {}
        self.import_stack: list[Path] = []


class FileBuilder(Builder):
    """Collects the names that one file defines and imports.

    Attributes:
        directory: The directory that the paths in `use` statements are relative to.
        imports: The imported names. Its parent scope is the standard library.
        scope: The file's own names. Its parent scope is `imports`.
        declarations: The file's declarations, in source order.
        studies: The file's studies, which have their own namespace, by lower-case name.
    """

    context = "file"

    def __init__(self, directory: Path, file_set: FileSet) -> None:
        super().__init__()
        self.directory = directory
        self.file_set = file_set
        self.imports = Namespace(file_set.library_scope)
        self.scope = Namespace(self.imports)
        self.declarations: list[DeclaredValue] = []
        self.studies: dict[str, DeclaredValue] = {}

    def run_file(self, interpreter: Elaborator, body: nodes.Body) -> None:
        """Record the layer names and `let`s in the file's `body`, and then run its top-level statements."""
        for statement in nodes.flatten_statements(body):
            match statement:
                case nodes.Command(nodes.Name("layer"), _, [nodes.Argument(_, nodes.Name(name)), *_]):
                    interpreter.layer_names.add(name)
                case nodes.Let(nodes.Name(name, span)):
                    interpreter.let_lines.setdefault((span.file, name), span.line)
        for statement in body:
            if isinstance(statement, nodes.Let):
                self.file_set.overridable_lets.setdefault(statement.target.name, statement)
        with interpreter.use_builder(self):
            interpreter.run_body(body, self.scope)

    def prepare_body(self, interpreter: Elaborator, body: nodes.Body, scope: Namespace) -> None:
        """Define the declarations of `body` in `scope`, so that they can be used above their own lines."""
        for node in body:
            if isinstance(node, nodes.Declaration):
                with interpreter.collect_errors(node.span):
                    self._add_declaration(DeclaredValue(node, scope), scope)

    def run_let(self, interpreter: Elaborator, statement: nodes.Let, scope: Namespace) -> None:
        """Define a top-level name, with its overridden value if it has one."""
        name, span = statement.target
        existing_value = scope.values.get(name)
        is_verb = isinstance(existing_value, DeclaredValue) and existing_value is scope.verbs.get(name)
        if name in scope.binding_kinds and not is_verb:
            raise SemanticError(f"`{name}` is defined twice at the top level", span, "rename one of them")
        overrides = self.file_set.overrides
        if name in overrides and self.file_set.overridable_lets.get(name) is statement:
            interpreter.has_overrides = True
            statement = statement._replace(value=_parse_override(statement, overrides[name]))
        super().run_let(interpreter, statement, scope)

    def import_file(self, interpreter: Elaborator, relative_path: str, span: Span) -> None:
        """Import the names of the file at `relative_path`, for the `use` statement at `span`.

        Raises:
            ElaborationAbortedError: If the file cannot be read, since every use of its names would be another error.
        """
        try:
            imported = self._load_file(interpreter, self.directory / relative_path.replace("\\", "/"), span)
        except SpecError as error:
            diagnostic = error.diagnostics[0]
            interpreter.record_error(error if diagnostic.span else SemanticError(diagnostic.message, span))
            raise ElaborationAbortedError from None
        for imported_scope in (imported.imports, imported.scope):
            self.imports.values |= imported_scope.values
            self.imports.binding_kinds |= imported_scope.binding_kinds
            self.imports.verbs |= imported_scope.verbs

    def _load_file(self, interpreter: Elaborator, path: Path, span: Span) -> FileBuilder:
        """Return the builder of the file at `path`, whose top level runs only at its first import."""
        text = read_spec(path)
        resolved_path = path.resolve()
        file_set = self.file_set
        import_stack = file_set.import_stack
        file_set.imported_texts[path.absolute()] = text
        if resolved_path in import_stack:
            cycle = [*import_stack[import_stack.index(resolved_path) :], resolved_path]
            message = f"these files use each other: {' → '.join(file_path.name for file_path in cycle)}"
            raise SemanticError(message, span, "move what they share to a third file")
        if resolved_path not in file_set.imported_files:
            builder = FileBuilder(path.parent, file_set)
            file_set.imported_files[resolved_path] = builder
            import_stack.append(resolved_path)
            check_depth(len(import_stack), span)
            builder.run_file(interpreter, parse_spec(text, str(path)))
            import_stack.pop()
        return file_set.imported_files[resolved_path]

    def _add_declaration(self, declaration: DeclaredValue, scope: Namespace) -> None:
        node = declaration.node
        _check_declaration_header(node)
        if node.kind == "study":
            earlier = self.studies.get(node.name.lower())
        elif declaration.is_verb:
            earlier = scope.verbs.get(node.name)
        else:
            earlier = scope.values.get(node.name)
        if isinstance(earlier, DeclaredValue) and earlier.is_verb == declaration.is_verb:
            raise SemanticError(f"`{node.name}` is declared already, on line {earlier.node.span.line}", node.span)
        if node.kind == "study":
            self.studies[node.name.lower()] = declaration
        else:
            _bind_declaration(declaration, scope)
        self.declarations.append(declaration)


def _check_declaration_header(node: nodes.Declaration) -> None:
    reserved_names = {"part": RESERVED_STATEMENTS, "block": _GATE_LIKE_STATEMENTS}.get(node.kind, ())
    if node.name in reserved_names:
        raise SemanticError(f"`{node.name}` is a built-in statement", node.span, f"give the {node.kind} another name")
    if node.kind == "block" and (not node.parameters or any(wire.default for wire in node.parameters)):
        raise SemanticError("a block names its wires, with no defaults", node.span, f"write `block {node.name}(a, b)`")


def _bind_declaration(declaration: DeclaredValue, scope: Namespace) -> None:
    """Define `declaration` in `scope`. A block or a part is also a value, unless another value has its name."""
    if declaration.is_verb:
        scope.verbs[declaration.name] = declaration
    if not (declaration.is_verb and declaration.name in scope.values):
        scope.define(declaration.name, declaration)


def _parse_override(statement: nodes.Let, text: str) -> nodes.Expression:
    """Parse `text` as the new value of `statement`. A string needs no quotes, because a shell would remove them."""
    file = f"--set {statement.target.name}"
    is_string = isinstance(statement.value, nodes.Literal) and isinstance(statement.value.value, str)
    if is_string and not text.lstrip().startswith('"'):
        return nodes.Literal(text, Span(file, 1, 1, len(text) + 1, text))
    return parse_expression(text, file)
