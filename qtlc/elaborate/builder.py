"""The two interfaces that elaboration is written against: the elaborator, and the builder of a declaration."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from qtlc.diagnostics import Diagnostic, Span, SpecError
from qtlc.elaborate.errors import AlreadyReportedError, SemanticError
from qtlc.elaborate.limits import EvaluationBudget, make_nesting_error
from qtlc.elaborate.registry import StatementContext
from qtlc.elaborate.scope import Namespace
from qtlc.elaborate.values import ObjectValue, ResolvedGate, Value
from qtlc.ir.base.arguments import NameResolution
from qtlc.syntax import nodes


class Elaborator(ABC):
    """The state of one elaboration, and the operations that built-ins and builders call. See `Interpreter`.

    Attributes:
        builder: The builder of the file, block, model or cell whose statements are running.
        scope: The top-level scope of the spec's main file.
        budget: The counts of evaluation steps and gates.
        notes: A description of each active call of a declaration, for error messages.
        library_call_span: While a part of the standard library runs, the location of the user's statement that uses it.
        has_overrides: Whether `--set` has replaced a top-level `let`.
        layer_names: The names of all `layer` statements in the files that have been read.
        let_lines: The line of the first `let` for each `(file, name)`, for the hints about unknown names.
    """

    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.scope = Namespace(None)
        self.budget = EvaluationBudget()
        self.notes: list[str] = []
        self.library_call_span: Span | None = None
        self.has_overrides = False
        self.layer_names: set[str] = set()
        self.let_lines: dict[tuple[str, str], int] = {}

    @abstractmethod
    def evaluate(self, node: nodes.Expression, scope: Namespace, resolution: NameResolution = "values") -> Value:
        """Return the value of the expression `node` in `scope`. `resolution` decides what a bare name refers to."""

    @abstractmethod
    def evaluate_call(self, callee: Value, node: nodes.Call, scope: Namespace) -> Value:
        """Call `callee` with the arguments of `node`, which are evaluated in `scope`, and return the result."""

    @abstractmethod
    def instantiate_value(self, value: Value, span: Span) -> ObjectValue:
        """Return `value` if it is an `ObjectValue`. Call a bare name, such as `adam` or `qcnn`, without arguments."""

    @abstractmethod
    def resolve_gate(self, value: Value, span: Span) -> ResolvedGate:
        """Return the gate for a `value` of type `ValueType.GATE`. A block is elaborated at its first use, `span`."""

    @abstractmethod
    def lookup_gate(self, name: str, span: Span) -> Value:
        """Return the gate or top-level block called `name`, or raise `SemanticError` at `span`."""

    @abstractmethod
    def run_body(self, body: nodes.Body, scope: Namespace) -> None:
        """Run each statement of `body` in `scope`. If a statement fails, record its error and run the next one."""

    @abstractmethod
    def run_nested_body(self, body: nodes.Body, scope: Namespace, span: Span) -> None:
        """Run `body`, which belongs to the statement at `span`, and count it towards the nesting limit."""

    @abstractmethod
    def record_error(self, error: SpecError | AlreadyReportedError) -> None:
        """Record `error` and mark the current builder as failed.

        Raises:
            ElaborationAbortedError: If `error` is a `LimitExceededError`, or there are too many errors.
        """

    @contextmanager
    def use_builder(self, builder: Builder) -> Iterator[Builder]:
        """Make `builder` the current builder inside the context."""
        outer_builder = self.builder
        self.builder = builder
        try:
            yield builder
        finally:
            self.builder = outer_builder

    @contextmanager
    def collect_errors(self, span: Span | None) -> Iterator[None]:
        """Record and suppress an error that is raised inside the context. A stack overflow is reported at `span`."""
        try:
            yield
        except (SpecError, AlreadyReportedError) as error:
            self.record_error(error)
        except RecursionError:
            self.record_error(make_nesting_error(span))


class Builder:
    """Accumulates the IR of a file, a block, a model or a study cell.

    Attributes:
        context: The kind of declaration, which decides the statements that are allowed.
        error_count: The number of statements that have failed.
        suppressed_codes: The warning codes that `acknowledge` has named.
        findings: The warnings whose cause is not visible in the finished IR, such as an empty pattern.
    """

    context: StatementContext

    def __init__(self) -> None:
        self.error_count = 0
        self.suppressed_codes: set[str] = set()
        self.findings: list[Diagnostic] = []

    def prepare_body(self, interpreter: Elaborator, body: nodes.Body, scope: Namespace) -> None:
        """Prepare `scope` before the statements of `body` run. The default does nothing."""

    def run_let(self, interpreter: Elaborator, statement: nodes.Let, scope: Namespace) -> None:
        """Evaluate the `let` statement and define its name in `scope`."""
        scope.define(statement.target.name, self.evaluate(interpreter, statement.value, scope))

    def run_sweep(self, interpreter: Elaborator, statement: nodes.Sweep, scope: Namespace) -> None:
        """Define the name of a `sweep` or `tune` statement in `scope`. Outside a study, this is an error."""
        keyword = "tune" if statement.is_tuned else "sweep"
        raise SemanticError(f"`{keyword}` belongs in a study", statement.span, "pass the swept value in as a parameter")

    def compute_cached[T](self, node: object, scope: Namespace, compute: Callable[[], T]) -> T:
        """Return `compute()`, which evaluates `node` in `scope`. A study caches the result across its cells."""
        return compute()

    def evaluate(self, interpreter: Elaborator, expression: nodes.Expression, scope: Namespace) -> Value:
        """Return the value of `expression` in `scope`, through this builder's cache."""
        return self.compute_cached(expression, scope, lambda: interpreter.evaluate(expression, scope))

    def should_run(self, command: nodes.Command) -> bool:
        """Return whether the built-in statement `command` must run in this builder."""
        return True

    def get_error_notes(self) -> tuple[str, ...]:
        """Return the notes to attach to an error in this builder."""
        return ()
