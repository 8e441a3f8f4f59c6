"""Text encoders of the Hugging Face hub, with the pooling that each one declares. Exported modules copy this code."""

from functools import lru_cache
from pathlib import Path

import numpy as np
import torch

from qtlc.components.backbones.hub_models import (
    download_hub_model,
    load_hub_network,
    load_with_transformers,
    read_hub_config,
)
from qtlc.diagnostics import UserError
from qtlc.ir.base.component import Arrays

# The flags of older sentence-transformers pooling files, in the order in which their results are concatenated.
_POOLING_MODES_BY_FLAG = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
_SUPPORTED_MODULE_LISTS: tuple[list[str], ...] = (
    [],
    ["Transformer", "Pooling"],
    ["Transformer", "Pooling", "Normalize"],
)


class TextEncoder:
    """The hub model `name` at `revision` on the torch `device`, which maps a text to one vector.

    A sentence-transformers model supplies its pooling, normalisation, token limit and default prompt. For any other
    model, the token vectors are averaged, or the last is taken if the model is causal, as sentence-transformers does.
    """

    def __init__(self, name: str, revision: str | None, device: str) -> None:
        directory = download_hub_model(name, revision)
        modules = read_hub_config(directory / "modules.json")
        module_types = [module["type"].rpartition(".")[2] for module in modules]
        if module_types not in _SUPPORTED_MODULE_LISTS:
            raise UserError(
                f"`{name}` has the sentence-transformers modules {', '.join(module_types)}, and only Transformer, "
                "Pooling and Normalize are supported; choose another model"
            )
        with load_with_transformers(name):
            from transformers import AutoTokenizer

            network, _ = load_hub_network(name, directory)
            if not hasattr(network.config, "vocab_size"):
                raise UserError(f"`{name}` is not a text encoder; for an image model, use `pretrained`")
            self._tokenizer = AutoTokenizer.from_pretrained(directory, trust_remote_code=False)
        config = network.config
        self._network = (network.get_encoder() if config.is_encoder_decoder else network).to(device)
        self._device = device
        self._is_normalized = "Normalize" in module_types
        settings = read_hub_config(directory / "sentence_bert_config.json")
        self._is_lowercased = settings.get("do_lower_case", False)
        self._max_token_count = settings.get("max_seq_length") or self._tokenizer.model_max_length
        position_count = getattr(config, "max_position_embeddings", -1)
        if position_count > 0:
            self._max_token_count = min(self._max_token_count, position_count)
        prompt_settings = read_hub_config(directory / "config_sentence_transformers.json")
        self._default_prefix = prompt_settings.get("prompts", {}).get(prompt_settings.get("default_prompt_name"), "")
        if modules:
            self._pooling_modes = _read_pooling_modes(name, directory / modules[1]["path"] / "config.json")
        else:
            is_causal = (config.architectures or [""])[0].endswith("ForCausalLM") and getattr(config, "is_causal", True)
            self._pooling_modes = ["lasttoken" if is_causal else "mean"]

    def encode_texts(self, texts: np.ndarray, prefix: str | None) -> np.ndarray:
        """Return the float32 embeddings (N, features) of `texts` (N, 1), each after `prefix` or the default prompt.

        Each text runs alone and without padding, so its embedding does not depend on the other texts.
        """
        prefix = self._default_prefix if prefix is None else prefix
        with torch.inference_mode():
            return np.stack([self._encode_text(prefix + text) for (text,) in texts])

    def _encode_text(self, text: str) -> np.ndarray:
        # A tokenizer with no limit of its own reports a huge one, which its fast implementation rejects.
        max_length = min(self._max_token_count, 1 << 30)
        tokens = self._tokenizer(
            text.lower() if self._is_lowercased else text, truncation=True, max_length=max_length, return_tensors="pt"
        )
        (token_vectors,) = self._network(**tokens.to(self._device)).last_hidden_state
        embedding = torch.cat([_pool_tokens(token_vectors, mode) for mode in self._pooling_modes])
        if self._is_normalized:
            embedding = torch.nn.functional.normalize(embedding, dim=0)
        return embedding.numpy(force=True)


def _read_pooling_modes(name: str, config_path: Path) -> list[str]:
    """Return the pooling modes that the sentence-transformers file `config_path` of the model `name` selects."""
    config = read_hub_config(config_path)
    modes = config.get("pooling_mode") or [mode for flag, mode in _POOLING_MODES_BY_FLAG.items() if config.get(flag)]
    modes = [modes] if isinstance(modes, str) else modes
    if not modes or not set(modes) <= set(_POOLING_MODES_BY_FLAG.values()) or not config.get("include_prompt", True):
        raise UserError(f"the pooling of `{name}` is not supported ({config}); choose another model")
    return modes


def _pool_tokens(token_vectors: torch.Tensor, mode: str) -> torch.Tensor:
    """Reduce `token_vectors` (tokens, features) to one vector by the sentence-transformers pooling `mode`."""
    token_count = len(token_vectors)
    match mode:
        case "cls":
            return token_vectors[0]
        case "lasttoken":
            return token_vectors[-1]
        case "max":
            return token_vectors.amax(0)
        case "mean_sqrt_len_tokens":
            return token_vectors.sum(0) / token_count**0.5
        case "weightedmean":
            weights = torch.arange(1, token_count + 1).to(token_vectors)
            return weights @ token_vectors / weights.sum()
    return token_vectors.mean(0)


@lru_cache(maxsize=1)
def load_text_encoder(name: str, revision: str | None, device: str) -> TextEncoder:
    """Return the cached `TextEncoder` of the hub model `name` at `revision` on the torch `device`."""
    return TextEncoder(name, revision, device)


def apply_text_encoder(
    texts: np.ndarray, _: Arrays, name: str, revision: str | None = None, prefix: str | None = None
) -> np.ndarray:
    """Return the float64 embeddings of `texts` (N, 1), each after `prefix`, from the hub model `name` at `revision`."""
    return load_text_encoder(name, revision, "cpu").encode_texts(texts, prefix).astype(np.float64)
