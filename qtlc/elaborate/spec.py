"""Loads a spec, and gives access to its models, studies and warnings."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from html import escape
from numbers import Integral, Real
from os import PathLike
from pathlib import Path

from qtlc.checker import CheckedStudy, ValidationPredicate, run_checks
from qtlc.diagnostics import (
    Diagnostic,
    SpecError,
    UserError,
    format_count,
    format_names,
    render_diagnostic,
    suggest_name,
)
from qtlc.elaborate.builtins.components import register_plug_ins
from qtlc.elaborate.calls import CallArgument, CallSite
from qtlc.elaborate.errors import ElaborationAbortedError, SemanticError
from qtlc.elaborate.file_builder import FileBuilder, FileSet
from qtlc.elaborate.interpreter import Interpreter
from qtlc.elaborate.limits import check_size
from qtlc.elaborate.operators import compute_number
from qtlc.elaborate.scope import DeclaredValue
from qtlc.elaborate.study_builder import BuiltStudy, StudyBuilder
from qtlc.elaborate.unreachable_code import UnreachableNameChecker
from qtlc.elaborate.values import ListValue, Value, ValueType, describe_value, has_type
from qtlc.ir.base.arguments import MAX_LIST_LENGTH
from qtlc.ir.model import Model, ModelOrigin
from qtlc.ir.study import Study
from qtlc.syntax import parse_expression, parse_spec, read_spec


def load(path: str | PathLike[str], overrides: Mapping[str, str] | None = None) -> Spec:
    """Read and elaborate a spec file. No data are read.

    Args:
        path: The path of a `.qtl` file. Relative paths inside the spec start at the file's directory.
        overrides: QTL source text that replaces the value of a top-level `let`, by name, as `--set` does.

    Returns:
        The loaded spec.

    Raises:
        SpecError: If the file cannot be read or has errors. It holds a diagnostic for each error.
        UserError: If `path` is a checkpoint.

    Examples:
        >>> import pathlib, qtlc
        >>> _ = pathlib.Path("small.qtl").write_text("let n = 2; model m { qubits n; encode angle; measure Z(live) }")
        >>> qtlc.load("small.qtl", overrides={"n": "4"}).model("m").circuit.num_qubits
        4
    """
    if Path(path).suffix.lower() == ".safetensors":
        raise UserError(f"{path} is a checkpoint, not a spec; in Python, `qtlc.load_model` opens it")
    return loads(read_spec(Path(path)), overrides, path)


def loads(text: str, overrides: Mapping[str, str] | None = None, path: str | PathLike[str] | None = None) -> Spec:
    """Elaborate a spec from a string. No data are read.

    Args:
        text: The QTL source.
        overrides: QTL source text that replaces the value of a top-level `let`, by name, as `--set` does.
        path: The file name to show in messages. Relative paths inside the spec start at its directory or, by default,
            at the current working directory. The file need not exist.

    Returns:
        The loaded spec.

    Raises:
        SpecError: If `text` has errors. It holds a diagnostic for each error.

    Examples:
        >>> import qtlc
        >>> qtlc.loads("model baseline { dense 8, relu; head linear }").model_names
        ('baseline',)
    """
    spec_path = None if path is None else Path(path)
    spec_overrides = dict(overrides or {})
    try:
        return Spec(text, spec_path, spec_overrides)
    except SpecError:
        # Discovering plug-ins is slow, so it is deferred until an error could be due to an unknown keyword.
        if not register_plug_ins():
            raise
    return Spec(text, spec_path, spec_overrides)


class Spec:
    """A loaded spec, which `load` and `loads` return.

    Its studies and blocks, and the data sets and models that need no arguments, have been elaborated without errors.

    Attributes:
        text: The QTL source.
        path: The spec's path, or None if it was loaded from a string without one.
        overrides: The QTL text that replaced each overridden top-level `let`, by name.
        directory: The absolute directory at which relative paths in the spec start.
    """

    def __init__(self, text: str, path: Path | None, overrides: dict[str, str]) -> None:
        self.text = text
        self.path = path
        self.overrides = overrides
        self.directory = path.absolute().parent if path else Path.cwd()
        self._name = str(path or "<spec>")
        self._studies: dict[str, BuiltStudy] = {}
        self._file = FileBuilder(path.parent if path else Path(), FileSet(overrides))
        self._interpreter = Interpreter(self._file)
        self._interpreter.scope = self._file.scope
        self._run_interpreter(self._elaborate_file)
        self._models = tuple(self._interpreter.instantiator.models)

    @property
    def study_names(self) -> tuple[str, ...]:
        """The names of the spec's studies, in source order."""
        return tuple(self._studies)

    @property
    def model_names(self) -> tuple[str, ...]:
        """The names of the models in this file, followed by those in the files that it imports with `use`."""
        return tuple(self._get_declared_models())

    @property
    def used_files(self) -> dict[Path, str]:
        """The text of each directly or indirectly imported file at the time of loading, by absolute path."""
        return dict(self._file.file_set.imported_texts)

    def study(self, name: str) -> Study:
        """Return a study, expanded into its cells.

        Args:
            name: The study's name in the spec.

        Returns:
            The study's axes, cells, seeds and reports.

        Raises:
            SpecError: If the spec has no such study.
        """
        if name not in self._studies:
            raise self._make_not_found_error("study", name, self.study_names)
        return self._studies[name].study

    def model(self, name: str, /, **arguments: object) -> Model:
        """Instantiate a model declaration.

        Args:
            name: The model's name in the spec.
            **arguments: Values for the model's parameters: numbers, strings, booleans, None, lists, arrays, or dicts,
                which become labelled lists. A string can name a gate or a block.

        Returns:
            The model's structure, without trained weights. If it has one circuit, that is its `circuit` attribute.

        Raises:
            SpecError: If the spec has no such model, or the model has an error with these arguments.

        Examples:
            >>> import qtlc
            >>> spec = qtlc.loads("model m(n=2, gate=ry) { qubits n; encode angle; apply gate; measure Z(live) }")
            >>> spec.model("m", n=4, gate="u3").circuit.num_weights
            12
        """
        declaration = self._get_declared_models().get(name)
        if declaration is None:
            raise self._make_not_found_error("model", name, self.model_names)
        span = declaration.node.span

        def instantiate_model() -> Model:
            call_arguments = [
                CallArgument(parameter, span, value=_convert_python_value(value))
                for parameter, value in arguments.items()
            ]
            call = CallSite(self._interpreter, self._file.scope, span)
            return self._interpreter.call_value(declaration, call, call_arguments).value

        origin = ModelOrigin(self.text, self.overrides, None if self.path is None else str(self.path), arguments)
        return replace(self._run_interpreter(instantiate_model), origin=origin)

    def evaluate_model_expression(self, text: str) -> Model:
        """Instantiate a model from a QTL expression, as the `--model` option does.

        Args:
            text: An expression in the spec's top-level scope, such as `"qcnn(n=4)"`.

        Returns:
            The model's structure, without trained weights.

        Raises:
            SpecError: If `text` has an error or does not evaluate to a model.
        """
        if text in self._get_declared_models():
            return self.model(text)
        expression = parse_expression(text, "--model")

        def instantiate_model() -> Model:
            value = self._interpreter.evaluate(expression, self._file.scope)
            if has_type(value, ValueType.MODEL):
                model = self._interpreter.instantiate_value(value, expression.span).value
                if isinstance(model, Model):  # `saved(...)` has the same value type.
                    return model
            hint = f"its models are {format_names(self.model_names, 'and')}"
            raise SemanticError(f"{describe_value(value)} is not a model of {self._name}", expression.span, hint)

        return self._run_interpreter(instantiate_model)

    def warnings(self, is_validated: ValidationPredicate | None = None) -> tuple[Diagnostic, ...]:
        """Run the checker, as `qtlc check` does.

        Args:
            is_validated: A function that says whether a data set from the user's files has a validation split, which
                the spec alone does not show. Without it, `test_selection` is not reported for such data.

        Returns:
            The warnings that the spec does not `acknowledge`, in source order. Each has a `code`, a `message`, a `hint`
            and a `span`.

        Examples:
            >>> import qtlc
            >>> spec = qtlc.loads("model m { qubits 1; encode angle(ry); measure Y(0) }")
            >>> "zero_outputs" in [warning.code for warning in spec.warnings()]
            True
        """
        studies = [CheckedStudy(built.without_controls, built.suppressed_codes) for built in self._studies.values()]
        suppressed_codes = self._file.suppressed_codes
        warnings = run_checks(self._models, studies, suppressed_codes, is_validated)
        block_findings = self._interpreter.instantiator.block_findings
        warnings += [finding for finding in block_findings if finding.code not in suppressed_codes]
        return tuple(sorted(warnings, key=_get_location))

    def __str__(self) -> str:
        summaries = [format_count(len(self.model_names), "model")]
        for study in map(self.study, self.study_names):
            size = f"{format_count(len(study.cells), 'cell')}, {format_count(study.seeds, 'seed')}"
            summaries.append(f"study {study.name} ({size})")
        return f"{self._name}: {', '.join(summaries)}"

    def __repr__(self) -> str:
        return f"<Spec {self}>"

    def _repr_html_(self) -> str:
        """Render a summary, the highlighted source and the warnings, for a notebook."""
        from qtlc.syntax.highlighting import highlight_as_html  # Pygments is slow to import.

        warnings = "".join(f"<pre>{escape(render_diagnostic(warning))}</pre>" for warning in self.warnings())
        return f"<p><b>{escape(str(self))}</b></p>{highlight_as_html(self.text)}{warnings}"

    def _elaborate_file(self) -> None:
        """Run the file's top level, elaborate its declarations, and check the names in the code that did not run."""
        interpreter = self._interpreter
        file_set = self._file.file_set
        if self.path:
            file_set.import_stack.append(self.path.resolve())
        self._file.run_file(interpreter, parse_spec(self.text, self._name))
        for name in self.overrides.keys() - file_set.overridable_lets.keys():
            known_names = tuple(file_set.overridable_lets)
            interpreter.record_error(self._make_not_found_error("top-level `let`", name, known_names))
        for declaration in self._file.declarations:
            with interpreter.collect_errors(declaration.node.span):
                self._elaborate_declaration(declaration)
        lines_with_errors = {(span.file, span.line) for span in interpreter.errors if span}
        for declaration in self._file.declarations:
            with interpreter.collect_errors(declaration.node.span):
                for error in UnreachableNameChecker(interpreter, declaration).find_errors():
                    file, line, _ = _get_location(error.diagnostics[0])
                    if (file, line) not in lines_with_errors:
                        interpreter.record_error(error)

    def _elaborate_declaration(self, declaration: DeclaredValue) -> None:
        """Elaborate `declaration`, unless it is a part or needs arguments."""
        node = declaration.node
        if node.kind == "study":
            if built := StudyBuilder(declaration, self._interpreter).build():
                self._studies[node.name] = built
        elif node.kind == "block":
            self._interpreter.resolve_gate(declaration, node.span)
        elif node.kind != "part" and all(parameter.default for parameter in node.parameters):
            self._interpreter.instantiate_value(declaration, node.span)

    def _run_interpreter[T](self, action: Callable[[], T]) -> T:
        """Return the result of `action`, or raise one `SpecError` with all the errors that the interpreter records."""
        interpreter = self._interpreter
        interpreter.reset_state()
        with suppress(ElaborationAbortedError), interpreter.collect_errors(None):
            result = action()
        if interpreter.errors:
            raise SpecError(*sorted(interpreter.errors.values(), key=_get_location))
        return result

    def _get_declared_models(self) -> dict[str, DeclaredValue]:
        models: dict[str, DeclaredValue] = {}
        for value in (*self._file.declarations, *self._file.imports.values.values()):
            if isinstance(value, DeclaredValue) and value.value_type is ValueType.MODEL:
                models.setdefault(value.name, value)
        return models

    def _make_not_found_error(self, noun: str, name: str, known_names: tuple[str, ...]) -> SemanticError:
        hint = suggest_name(name, known_names) or f"it has {format_names(known_names, 'and')}"
        return SemanticError(f"{self._name} has no {noun} `{name}`", None, hint)


def _get_location(diagnostic: Diagnostic) -> tuple[str, int, int]:
    """Return the file, line and column of `diagnostic`. One without a span sorts first."""
    span = diagnostic.span
    return (span.file, span.line, span.column) if span else ("", 0, 0)


def _convert_python_value(value: object) -> Value:
    if hasattr(value, "tolist"):  # NumPy and torch scalars and arrays.
        value = value.tolist()
    if value is None or isinstance(value, bool | str):
        return value
    if isinstance(value, Real):
        return compute_number(int if isinstance(value, Integral) else float, None, value)
    if isinstance(value, Mapping):
        return ListValue([_convert_python_value(item) for item in value.values()], None, tuple(map(str, value)))
    if isinstance(value, list | tuple | range):
        check_size(len(value[: MAX_LIST_LENGTH + 1]), "list items", None)  # `len` overflows on a very long range.
        return ListValue([_convert_python_value(item) for item in value], None)
    hint = "pass numbers, strings, booleans, None, lists or dicts"
    raise SemanticError(f"a Python {type(value).__name__} cannot be converted to a QTL value", None, hint)
