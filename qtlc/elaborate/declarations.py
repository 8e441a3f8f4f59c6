"""Instantiates the declarations `data`, `model`, `hamiltonian`, `block` and `part`."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from qtlc.checker import CheckedModel
from qtlc.diagnostics import Diagnostic, Span
from qtlc.elaborate.builder import Elaborator
from qtlc.elaborate.calls import CallArgument, CallSite
from qtlc.elaborate.circuit_builder import BlockBuilder
from qtlc.elaborate.errors import AlreadyReportedError, SemanticError
from qtlc.elaborate.expression_cache import ExpressionCache
from qtlc.elaborate.hamiltonian_builder import build_hamiltonian
from qtlc.elaborate.labels import get_element
from qtlc.elaborate.limits import CALL_COST, STATEMENT_COST, check_depth
from qtlc.elaborate.model_builder import ModelBuilder
from qtlc.elaborate.scope import DeclaredValue, FailedValue, Namespace
from qtlc.elaborate.values import (
    ListValue,
    ObjectValue,
    ResolvedGate,
    Value,
    ValueType,
    describe_value,
    format_value,
    get_label,
    has_type,
    make_equality_key,
)
from qtlc.ir.data import Data
from qtlc.ir.model import Model
from qtlc.syntax import nodes

LIBRARY_FILE = "<standard library>"


class Instantiator:
    """Evaluates declarations and caches the results, so that equal arguments give the same object.

    Attributes:
        instances: The results, by declaration and arguments. An entry is `FailedValue` while it is being built, and
            stays so if building fails.
        models: Every model that has been built, for the checker.
        block_findings: The warnings from the elaboration of blocks.
    """

    def __init__(self, interpreter: Elaborator) -> None:
        self.interpreter = interpreter
        self.instances: dict[Hashable, Value] = {}
        self.models: list[CheckedModel] = []
        self.block_findings: list[Diagnostic] = []
        self._call_stack: list[DeclaredValue] = []
        self._min_step_counts: dict[DeclaredValue, int] = {}
        self._hamiltonian_statements = ExpressionCache()

    def instantiate(self, declaration: DeclaredValue, call: CallSite, arguments: Sequence[CallArgument]) -> ObjectValue:
        """Return the data set, model or Hamiltonian that `declaration` defines for `arguments`."""
        if declaration.value_type is ValueType.PART:
            message = f"part `{declaration.name}` is a statement, not a value"
            raise SemanticError(message, call.span, "give it a line of its own")
        scope, argument_values = self.bind_parameters(declaration, call, arguments)
        parameter_values = ListValue(list(scope.values.values()), call.span)
        self.interpreter.budget.add_steps(parameter_values.size, call.span)
        labels = tuple((name, element.label) for name, element in scope.elements.items())
        key = (declaration, make_equality_key(parameter_values), labels)
        result = ObjectValue(declaration.value_type, declaration.name, None, argument_values)
        if key not in self.instances:
            call_text = format_value(result)
            with self._enter_declaration(declaration, call.span, call_text if arguments else None):
                self.instances[key] = FailedValue
                if declaration.value_type is ValueType.DATA:
                    self.instances[key] = self._build_data(declaration.node, scope)
                elif declaration.value_type is ValueType.HAMILTONIAN:
                    self.instances[key] = build_hamiltonian(
                        self.interpreter, declaration.node, scope, self._hamiltonian_statements
                    )
                else:
                    self.instances[key] = self._build_model(declaration.node, scope, call_text)
        result.value = self._get_instance(key, declaration, call.span)
        return result

    def instantiate_block(self, block: DeclaredValue, span: Span) -> ResolvedGate:
        """Return the gate that `block`, which is used at `span`, defines."""
        if block not in self.instances:
            builder = BlockBuilder(block.node, self.interpreter.budget)
            with self._enter_declaration(block, span, None):
                self.instances[block] = FailedValue
                self.instances[block] = self._run_builder(builder, Namespace(block.scope, builder.get_wire_values()))
            self.block_findings += builder.findings
        return self._get_instance(block, block, span)

    def expand_part(self, part: DeclaredValue, call: CallSite, arguments: Sequence[CallArgument]) -> None:
        """Run the body of `part` with `arguments`, in the current builder."""
        scope, argument_values = self.bind_parameters(part, call, arguments)
        self.interpreter.budget.check_forecast(self._estimate_min_steps(part), call.span)
        call_text = format_value(ObjectValue(ValueType.PART, part.name, None, argument_values), max_depth=1)
        with self._enter_declaration(part, call.span, call_text):
            self.interpreter.run_nested_body(part.node.body, scope, call.span)

    def bind_parameters(
        self, declaration: DeclaredValue, call: CallSite, arguments: Sequence[CallArgument]
    ) -> tuple[Namespace, ListValue]:
        """Evaluate `arguments`, and the defaults of the other parameters of `declaration`.

        Returns:
            A new scope that holds every parameter, and the values of `arguments` labelled with their names.
        """
        parameters = declaration.node.parameters
        parameter_names = [parameter.target.name for parameter in parameters]
        call.bind_arguments(declaration.name, parameter_names, arguments)
        values = {name: call.evaluate_argument(argument) for name, argument in call.arguments.items()}
        argument_values = ListValue(list(values.values()), call.span, tuple(argument.name for argument in arguments))
        scope = Namespace(declaration.scope)
        for (name, _), default in parameters:
            if name in values:
                scope.values[name] = values[name]
                element = get_element(call.arguments[name].expression, call.scope)
                if element and element.label != get_label(values[name]):
                    scope.elements[name] = element._replace(is_complete=False)  # Other calls may pass other values.
            elif default is None:
                hint = f"write `{declaration.name}({', '.join(parameter_names)})`"
                raise SemanticError(f"`{declaration.name}` needs a value for `{name}`", call.span, hint)
            else:
                with self._push_call(declaration, call.span):
                    scope.values[name] = self.interpreter.evaluate(default, scope)
        return scope, argument_values

    def clear_failures(self) -> None:
        """Remove the failed instances from the cache, so that the next request for one reports its errors again."""
        self.instances = {key: instance for key, instance in self.instances.items() if instance is not FailedValue}

    def _estimate_min_steps(self, part: DeclaredValue) -> int:
        """Return a lower bound on the steps that `part` takes, which rejects exponentially nested parts early."""
        if part not in self._min_step_counts:
            self._min_step_counts[part] = 0  # Ends the recursion for a cycle, which is reported when it runs.
            step_count = CALL_COST + STATEMENT_COST * len(part.node.body)
            for statement in part.node.body:
                verb = part.scope.find_verb(statement.verb.name) if isinstance(statement, nodes.Command) else None
                if verb and verb.value_type is ValueType.PART:
                    step_count += self._estimate_min_steps(verb)
            self._min_step_counts[part] = step_count
        return self._min_step_counts[part]

    def _get_instance(self, key: Hashable, declaration: DeclaredValue, span: Span) -> Value:
        if self.instances[key] is FailedValue:
            self._check_no_cycle(declaration, span)
            raise AlreadyReportedError
        return self.instances[key]

    def _build_data(self, node: nodes.Declaration, scope: Namespace) -> Data:
        assert node.value is not None
        with self.interpreter.collect_errors(node.span):
            value = self.interpreter.evaluate(node.value, scope)
            if not has_type(value, ValueType.DATA):
                hint = "name a source such as `digits`, `mnist` or `folder(path)`; `let` names other values"
                raise SemanticError(f"`data` needs a data set, not {describe_value(value)}", node.value.span, hint)
            return replace(self.interpreter.instantiate_value(value, node.value.span).value, name=node.name)
        raise AlreadyReportedError

    def _build_model(self, node: nodes.Declaration, scope: Namespace, call_text: str) -> Model:
        builder = ModelBuilder(node, self.interpreter.budget)
        model = self._run_builder(builder, scope)
        self.models.append(CheckedModel(model, call_text, builder.suppressed_codes, builder.findings))
        return model

    def _run_builder(self, builder: BlockBuilder | ModelBuilder, scope: Namespace) -> Value:
        """Run the body of the builder's declaration in `scope`, and return the gate or the model."""
        interpreter = self.interpreter
        with interpreter.use_builder(builder), interpreter.budget.count_gates_separately():
            interpreter.run_body(builder.node.body, scope)
            with interpreter.collect_errors(builder.node.span):
                if not builder.error_count:
                    return builder.finish()
        raise AlreadyReportedError

    @contextmanager
    def _enter_declaration(self, declaration: DeclaredValue, span: Span, call_text: str | None) -> Iterator[None]:
        """Enter `declaration`, which is used at `span`.

        Errors inside the context get a note that quotes `call_text`. Those in a part or a Hamiltonian of the standard
        library are reported at `span`.
        """
        interpreter = self.interpreter
        interpreter.budget.add_steps(CALL_COST, span)
        outer_notes = interpreter.notes
        outer_library_span = interpreter.library_call_span
        declaration_file = declaration.node.span.file
        is_library = declaration_file == LIBRARY_FILE
        with self._push_call(declaration, span):
            if call_text and not outer_library_span:
                location = f"line {span.line}" if span.file == declaration_file else f"{span.file}:{span.line}"
                note = f"in `{call_text}`" if is_library else f"in `{call_text}`, from {location}"
                interpreter.notes = [*outer_notes, note]
            has_parameters = declaration.value_type in (ValueType.PART, ValueType.HAMILTONIAN)
            interpreter.library_call_span = span if is_library and has_parameters else None
            try:
                yield
            finally:
                interpreter.notes = outer_notes
                interpreter.library_call_span = outer_library_span

    @contextmanager
    def _push_call(self, declaration: DeclaredValue, span: Span) -> Iterator[None]:
        self._check_no_cycle(declaration, span)
        check_depth(len(self._call_stack) + 1, span)
        self._call_stack.append(declaration)
        try:
            yield
        finally:
            self._call_stack.pop()

    def _check_no_cycle(self, declaration: DeclaredValue, span: Span) -> None:
        if declaration in self._call_stack:
            cycle = [*self._call_stack[self._call_stack.index(declaration) :], declaration]
            message = f"`{declaration.name}` uses itself: {' → '.join(caller.name for caller in cycle)}"
            raise SemanticError(message, span, "a spec has no recursion; use a `for` loop")
