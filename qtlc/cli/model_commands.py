"""The commands that work on one model: `draw`, `compile`, `import`, `predict` and `strip`. Docstrings are help."""

import shutil
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from qtlc.cli.file_output import check_output_path, write_result
from qtlc.cli.options import (
    BackendOption,
    OverridesOption,
    parse_coupling,
    parse_numbers,
    parse_overrides,
    parse_sheet,
)
from qtlc.diagnostics import UserError

_DIAGRAM_FORMATS = {".txt": "text", ".svg": "svg", ".png": "png"}
_DEFAULT_DIAGRAM_WIDTH = 160  # in characters

ModelFileArgument = Annotated[
    Path, typer.Argument(metavar="SPEC_OR_CHECKPOINT", help="A .qtl or a .safetensors file.", show_default=False)
]
CheckpointArgument = Annotated[
    Path, typer.Argument(metavar="CHECKPOINT", help="A .safetensors file.", show_default=False)
]
ModelOption = Annotated[
    str | None, typer.Option("--model", metavar="M", help='The model as a spec would write it, such as "qcnn(n=4)".')
]
OutputOption = Annotated[
    Path | None, typer.Option("--output", "-o", metavar="FILE", help="The file to write instead of standard output.")
]


def draw_circuit(
    path: ModelFileArgument,
    model: ModelOption = None,
    overrides: OverridesOption = None,
    output_path: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="The .txt, .svg or .png file to write.")
    ] = None,
    width: Annotated[int | None, typer.Option(min=20, metavar="N", help="The line width in characters.")] = None,
) -> None:
    """Draw a model's circuit, with blocks folded and layers labelled."""
    from qtlc.api.compile import draw_model, select_model

    output_format = _DIAGRAM_FORMATS.get(output_path.suffix.lower()) if output_path else "text"
    if output_format is None:
        raise UserError(f"{output_path}: a drawing's name ends in .txt, .svg or .png")
    check_output_path(output_path, [path])
    if width is None:
        terminal_width = shutil.get_terminal_size(fallback=(_DEFAULT_DIAGRAM_WIDTH, 0)).columns
        width = _DEFAULT_DIAGRAM_WIDTH if output_path else terminal_width
    selected = select_model(path, model, parse_overrides(overrides))
    write_result(draw_model(selected, output_format, width), output_path)


def compile_source(
    path: ModelFileArgument,
    target: Annotated[
        str, typer.Option("--to", metavar="TARGET", help="pennylane, qiskit, pytket, qasm2, qasm3 or qtl.")
    ],
    model: ModelOption = None,
    overrides: OverridesOption = None,
    weights: Annotated[str | None, typer.Option(metavar="W,...", help="Constant values for the weights.")] = None,
    inputs: Annotated[
        str | None, typer.Option(metavar="X,...", help="Constant values for the circuit's inputs.")
    ] = None,
    deferred: Annotated[
        bool, typer.Option("--deferred", help="Replace mid-circuit measurements with controlled gates.")
    ] = False,
    include_training_data: Annotated[
        bool,
        typer.Option("--include-training-data", help="Allow training samples, such as support vectors, in the source."),
    ] = False,
    output_path: OutputOption = None,
) -> None:
    """Write a model as source code that needs only its SDK. A checkpoint gives a module that predicts."""
    from qtlc.api.compile import compile_model, select_model
    from qtlc.store.output_files import check_replaceable

    check_output_path(output_path, [path])
    if output_path is not None:
        check_replaceable(output_path)
    selected = select_model(path, model, parse_overrides(overrides))
    if deferred:
        selected = selected.defer_measurements()
    weight_values = parse_numbers(weights, "--weights")
    input_values = parse_numbers(inputs, "--inputs")
    source = compile_model(selected, target.lower(), weight_values, input_values, include_training_data)
    write_result(source, output_path)


def import_circuit(
    path: Annotated[Path, typer.Argument(metavar="FILE", help="An OpenQASM or QPY file.", show_default=False)],
    inputs: Annotated[
        str | None,
        typer.Option(metavar="NAME,...", help="The parameters that are inputs; `x` selects x0, x_1, x[2] and so on."),
    ] = None,
    observables: Annotated[
        str | None, typer.Option(metavar="WORD,...", help='Pauli words, such as "Z0,X0 X1". The default is each Z.')
    ] = None,
    output_path: OutputOption = None,
) -> None:
    """Convert an OpenQASM 2, OpenQASM 3 or QPY circuit to a spec. Parameters that are not inputs become weights."""
    from qtlc.api.importing import convert_file_to_spec
    from qtlc.store.output_files import check_replaceable

    check_output_path(output_path, [path])
    if output_path is not None:
        check_replaceable(output_path)
    input_names = [name.strip() for name in inputs.split(",")] if inputs else []
    words = observables.split(",") if observables else None
    write_result(
        convert_file_to_spec(path, input_names[0] if len(input_names) == 1 else input_names, words), output_path
    )


def predict_inputs(
    checkpoint_path: CheckpointArgument,
    input_paths: Annotated[
        list[Path] | None, typer.Argument(metavar="INPUT...", help="Images, image directories, NumPy files or tables.")
    ] = None,
    pixels: Annotated[
        str | None, typer.Option(metavar="LOW,HIGH", help="The values of black and white in the inputs.")
    ] = None,
    backend: BackendOption = "native",
    device: Annotated[
        str | None, typer.Option(metavar="D", help="The device to emulate, such as H2-1LE, heavy-hex or fake_fez.")
    ] = None,
    coupling: Annotated[str, typer.Option(metavar="0-1,1-2", help="The coupling map of a custom device.")] = "",
    shots: Annotated[
        int | None, typer.Option(metavar="N", help="Shots for each circuit. The default on a device is 1,000.")
    ] = None,
    noise: Annotated[bool, typer.Option(help="Emulate the device's errors.")] = True,
    mitigation: Annotated[
        str, typer.Option(metavar="METHODS", help='Mitigate the errors of a device, as in "readout, zne".')
    ] = "",
    optimization_level: Annotated[
        int | None, typer.Option(metavar="N", help="The level of the vendor's compiler, from 0 to 3. The default is 2.")
    ] = None,
    window: Annotated[
        int | None, typer.Option(metavar="N", help="Use the `truncated` simulator with this window.")
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="The seed of the shots.")] = 0,
    bundle: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write a job for hardware instead of running it.")
    ] = None,
    counts: Annotated[Path | None, typer.Option(metavar="DIR", help="Predict from a bundle's measured counts.")] = None,
    include_training_data: Annotated[
        bool, typer.Option("--include-training-data", help="Let a fidelity kernel's bundle encode training samples.")
    ] = False,
    separator: Annotated[str | None, typer.Option(metavar="C", help="The field separator of a text table.")] = None,
    encoding: Annotated[str, typer.Option(metavar="NAME", help="The character encoding of a text table.")] = "utf-8",
    sheet: Annotated[
        str, typer.Option(metavar="NAME", help="The name of a workbook's sheet, or its index from 0.")
    ] = "0",
    allow_unknown_categories: Annotated[
        bool, typer.Option("--allow-unknown-categories", help="Encode a category that training never saw as none.")
    ] = False,
    output_path: OutputOption = None,
) -> None:
    """Predict labels or regression targets for new samples as CSV, on a simulator or a device."""
    from qtlc.api.bundles import predict_from_counts, write_job_bundle
    from qtlc.api.predict import PredictionInputs, predict_samples, resolve_device
    from qtlc.data.input_conversion import InputOptions
    from qtlc.store.checkpoint import load_checkpoint
    from qtlc.store.results_table import format_csv

    log_message = partial(typer.echo, err=True)
    input_paths = input_paths or []
    check_output_path(output_path, [checkpoint_path, *input_paths])
    input_options = InputOptions(separator, encoding, parse_sheet(sheet), allow_unknown_categories)
    inputs = PredictionInputs(input_paths, parse_numbers(pixels, "--pixels"), input_options)
    checkpoint = load_checkpoint(checkpoint_path)
    run_on = resolve_device(device, parse_coupling(coupling), shots, noise, window, mitigation, optimization_level)
    if bundle:
        if output_path:
            raise UserError("--bundle only writes the job; leave out -o until it has run")
        log_message(write_job_bundle(checkpoint, inputs, run_on, bundle, counts, include_training_data))
        return
    if counts:
        if mitigation:
            raise UserError("--counts applies the mitigation that the bundle was written with; leave out --mitigation")
        table = predict_from_counts(checkpoint, counts, inputs)
    else:
        table = predict_samples(checkpoint, inputs, backend, run_on, seed, log_message)
    chunks = (format_csv(rows).replace("\r\n", "\n") for rows in table.iterate_row_chunks())
    # Encoding each chunk avoids a second copy of a large file's content.
    write_result(b"".join(map(str.encode, chunks)) if output_path else "".join(chunks), output_path)


def strip_checkpoint(
    checkpoint_path: CheckpointArgument,
    output_path: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The checkpoint to write.")],
) -> None:
    """Copy a checkpoint without the fingerprints of its training samples, which move to a separate file."""
    from qtlc.runtime.heads import describe_private_samples
    from qtlc.store.checkpoint import load_checkpoint
    from qtlc.store.fingerprint_file import strip_fingerprints

    check_output_path(output_path, [checkpoint_path])
    if output_path.exists():
        raise UserError(f"{output_path} exists; delete it, or choose another name")
    fingerprint_path = strip_fingerprints(checkpoint_path, output_path)
    typer.echo(f"Wrote {output_path}, which holds no fingerprints.")
    if fingerprint_path is not None:
        typer.echo(f"They are in {fingerprint_path}. Keep that file as private as the data.")
    if warning := describe_private_samples(load_checkpoint(output_path)):
        typer.echo(f"warning: {output_path} {warning}", err=True)
