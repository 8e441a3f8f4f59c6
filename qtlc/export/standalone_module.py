"""Exports a checkpoint as one Python module that contains its weights and predicts without qtlc."""

import base64
import io
import json
import re
from collections.abc import Callable, Iterator
from pprint import pformat

import numpy as np

from qtlc.data.input_conversion import (
    parse_pixel_range,
    prepare_images,
    prepare_table,
    read_array,
    read_image,
    read_table,
)
from qtlc.data.series.conversion import prepare_sequences, read_sequences
from qtlc.export.consent import check_export_consent
from qtlc.export.deployment import check_deployable
from qtlc.export.inlining import inline_functions
from qtlc.export.pipeline import ExportPipeline
from qtlc.ir.base.component import Arrays
from qtlc.store.checkpoint import Checkpoint
from qtlc.store.results_table import FORMULA_PATTERN
from qtlc.targets.notation import MAX_LINE_LENGTH, format_float, wrap_list
from qtlc.targets.python_source import ModuleExtension, generate_python_source
from qtlc.targets.templating import render_template

_TEMPLATE_PACKAGE = "qtlc.export"
_TEMPLATE_MODULES = ("base64", "csv", "io", "math", "re", "sys")  # imported only if the rendered code uses them
# The functions that convert samples in memory and in a file, where they are not those of a table.
_READERS_BY_KIND: dict[str, tuple[Callable[..., object], Callable[..., object]]] = {
    "image": (prepare_images, read_image),
    "sequence": (prepare_sequences, read_sequences),
}


def generate_standalone_module(checkpoint: Checkpoint, sdk: str, include_training_data: bool = False) -> str:
    """Return the source of a module that predicts as `checkpoint` does.

    The module needs NumPy and the SDK. It also needs Pillow to read image files, and timm for a backbone.

    Args:
        checkpoint: A trained model with a head.
        sdk: The name of the SDK that runs its circuits.
        include_training_data: Consent to export the training samples that a kernel head stores.

    Raises:
        UserError: If the checkpoint is not trained, or the export needs consent.
    """
    model = checkpoint.model
    schema = check_deployable(checkpoint)
    check_export_consent(checkpoint, include_training_data)
    pipeline = ExportPipeline(checkpoint)
    readers = _READERS_BY_KIND.get(schema.kind, (prepare_table, read_table))
    inlined_source = inline_functions([*pipeline.functions, parse_pixel_range, read_array, *readers])
    components = (*model.features, *model.stages)
    shared_values = {
        "is_regression": checkpoint.target_kind.is_regression,
        "is_image": schema.kind == "image",
    }
    code = render_template(
        "module.py.jinja",
        _TEMPLATE_PACKAGE,
        **shared_values,
        prepare_function=readers[0].__name__,
        read_function=readers[1].__name__,
        wrap_list=wrap_list,
        target_names=[_quote_string(name) for name in checkpoint.classes],
        inlined_code=inlined_source.code,
        schema=pformat(schema, width=MAX_LINE_LENGTH - 10, compact=True),
        array_lines=list(_format_array_literals(pipeline.literal_arrays)),
        packed_arrays=_pack_arrays(pipeline.packed_arrays),
        pipeline_lines=pipeline.lines,
        accepts_any_image_size=bool(components) and components[0].accepts_any_image_size,
        formula_pattern=FORMULA_PATTERN.pattern,
        threshold=None if pipeline.threshold is None else format_float(pipeline.threshold),
    )
    description = render_template("description.txt.jinja", _TEMPLATE_PACKAGE, **shared_values).strip()
    used_modules = [module for module in _TEMPLATE_MODULES if re.search(rf"(?<![.\w]){module}\.", code)]
    imports = inlined_source.imports | {f"import {module}" for module in used_modules}
    sorted_imports = tuple(sorted(imports, key=lambda line: (line.startswith("from"), line)))
    extension = ModuleExtension(description, sorted_imports, code)
    return generate_python_source(pipeline.circuits, sdk, model.name, extension)


def _quote_string(text: str) -> str:
    text = str(text)  # a NumPy string has another repr
    return json.dumps(text, ensure_ascii=False) if text.isprintable() else ascii(text)


def _format_array_literals(arrays: Arrays) -> Iterator[str]:
    """Yield the lines of a dictionary entry for each of `arrays`, with the fewest digits that its dtype needs."""
    for name, array in arrays.items():
        key = _quote_string(name)
        elements = [str(element) for element in array.ravel()]
        if array.ndim == 0:
            yield f"{key}: {elements[0]},"
        else:
            closing = "])," if array.ndim == 1 else f"]).reshape{array.shape},"
            yield from wrap_list(f"{key}: np.array([", elements, closing, MAX_LINE_LENGTH - 4)


def _pack_arrays(arrays: Arrays) -> str:
    """Return `arrays` as a base64-encoded NumPy archive, or an empty string if there are none."""
    if not arrays:
        return ""
    archive = io.BytesIO()
    np.savez(archive, allow_pickle=False, **arrays)
    return base64.encodebytes(archive.getvalue()).decode()
