"""The consent that exporting a head needs if it stores a user's training samples."""

from qtlc.diagnostics import UserError, format_count
from qtlc.runtime.heads import count_private_samples
from qtlc.store.checkpoint import Checkpoint


def check_export_consent(checkpoint: Checkpoint, include_training_data: bool) -> None:
    """Raise an error if exporting the head of `checkpoint` would disclose training samples without consent."""
    sample_count = count_private_samples(checkpoint)
    if sample_count and not include_training_data:
        samples = format_count(sample_count, "training sample")
        raise UserError(
            f"the head of `{checkpoint.model.name}` holds {samples} as its kernel's vectors, "
            "and anyone with the export could recover them; use a head without a kernel, or consent with "
            "--include-training-data (`include_training_data=True` in Python)"
        )
