"""Downloading and loading models of the Hugging Face hub with `transformers`. Exported modules copy this code.

Only configuration, tokenizer and safetensors files are downloaded, so no remote code runs and no pickle is opened.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from qtlc.diagnostics import UserError

_HUB_FILE_PATTERNS = ("*.json", "*.txt", "*.model", "model.safetensors", "model-*-of-*.safetensors")
_HUB_IGNORED_PATTERNS = ("onnx/*", "openvino/*")
_POOLER_PREFIX = "pooler."


@cache
def download_hub_model(name: str, revision: str | None) -> Path:
    """Return the directory of the hub model `name` at `revision`, which is named after its commit.

    Files that the local hub cache lacks are downloaded. Without a network, the cached files are used.

    Raises:
        UserError: If the model cannot be fetched, or has no safetensors weights.
    """
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import disable_progress_bars

    try:
        with disable_progress_bars():
            directory = snapshot_download(
                name,
                revision=revision,
                allow_patterns=list(_HUB_FILE_PATTERNS),
                ignore_patterns=list(_HUB_IGNORED_PATTERNS),
            )
    except Exception as error:  # the client propagates the exceptions of its HTTP library too
        raise UserError(
            f"cannot fetch `{name}` from the Hugging Face hub: {_summarize_error(error)}; check the name, and connect "
            "to huggingface.co once or set HF_HOME to a directory that has the model"
        ) from error
    if not any(Path(directory).glob("model*.safetensors")):
        raise UserError(
            f"`{name}` has no safetensors weights, and pickled weights are never loaded because they can run code; "
            "choose another model, or a `revision=` that has them"
        )
    return Path(directory)


def read_hub_config(path: Path) -> Any:
    """Return the content of the JSON file at `path`, or an empty dictionary if the model has no such file."""
    return json.loads(path.read_bytes()) if path.is_file() else {}


@contextmanager
def load_with_transformers(name: str) -> Iterator[None]:
    """Silence `transformers` while the block loads the model `name`, and convert its errors to a `UserError`."""
    import torch

    try:
        from transformers.utils import logging
    except ImportError as error:
        raise UserError(f"`{name}` needs the transformers library; run `pip install 'qtlc[transformers]'`") from error
    verbosity = logging.get_verbosity()
    shows_progress = logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        with torch.random.fork_rng([]):  # building a model draws from torch's global generator
            yield
    except UserError:
        raise
    except Exception as error:  # each architecture raises its own types
        if "trust_remote_code" in str(error):
            raise UserError(f"`{name}` needs its own Python code, which is never run; choose another model") from error
        raise UserError(f"cannot load `{name}`: {_summarize_error(error)}; choose another model") from error
    finally:
        logging.set_verbosity(verbosity)
        if shows_progress:
            logging.enable_progress_bar()


def load_hub_network(name: str, directory: Path) -> tuple[Any, bool]:
    """Load the float32 network of the model `name` from `directory`, without any task head.

    Returns:
        The network in evaluation mode, and whether its pooling layer, if it has one, is pretrained.

    Raises:
        UserError: If any other weight would be left random.
    """
    import torch
    from transformers import AutoModel

    network, report = AutoModel.from_pretrained(
        directory, trust_remote_code=False, use_safetensors=True, dtype=torch.float32, output_loading_info=True
    )
    missing_keys = sorted(key for key in report["missing_keys"] if not key.endswith("num_batches_tracked"))
    for key in missing_keys:
        if not key.startswith(_POOLER_PREFIX):
            raise UserError(
                f"`{name}` has no weights for `{key}`, so its features would be random; choose another model"
            )
    return network.eval(), not missing_keys


def _summarize_error(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:200].rstrip(".")
