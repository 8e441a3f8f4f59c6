"""The statements that import another spec, check arguments and suppress warnings."""

from typing import Annotated

from qtlc.diagnostics.records import WARNING_CODES
from qtlc.elaborate.argument_types import make_list_type
from qtlc.elaborate.calls import CallSite
from qtlc.elaborate.errors import SemanticError
from qtlc.elaborate.file_builder import FileBuilder
from qtlc.elaborate.registry import BuiltinCategory, register_statement
from qtlc.ir.base.arguments import Flag, Text, one_of

OTHER_STATEMENTS = BuiltinCategory("Other statements")

WarningCodesArgument = Annotated[tuple[str, ...], make_list_type(one_of(WARNING_CODES), "the code of a warning")]


@register_statement("use", OTHER_STATEMENTS, "file")
def import_file(call: CallSite, path: Text) -> None:
    """Import the declarations and `let`s of another spec, but not its studies. `path` is relative to this file."""
    call.get_builder(FileBuilder).import_file(call.interpreter, path, call.span)


@register_statement("require", OTHER_STATEMENTS, "file", "model", "study")
def check_condition(call: CallSite, condition: Flag, message: Text) -> None:
    """Report the error `message` unless `condition` is true. A part uses it to check its arguments."""
    if not condition:
        raise SemanticError(message, call.span)


@register_statement("acknowledge", OTHER_STATEMENTS, "file", "model", "study")
def suppress_warnings(call: CallSite, *warnings: WarningCodesArgument) -> None:
    """Suppress the checker's warnings with these codes, for the enclosing model, study or file."""
    call.interpreter.builder.suppressed_codes.update(code for group in warnings for code in group)
