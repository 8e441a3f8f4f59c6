"""Content hashes of samples.

A digest is 16 bytes, and a key is a uint64. Digests decide the hold-out and are part of the step keys, and keys are
stored in fingerprint files, so no result of this module may change between releases.
"""

import hashlib
from collections.abc import Iterable, Sequence

import numpy as np

from qtlc.data.images.pixels import UINT8_PIXELS, scale_images

DIGEST_DTYPE = np.dtype("V16")
_MAX_ROUNDING_ERROR = 1e-4  # in standard deviations of the column
_HASH_CHUNK_BYTES = 1 << 22
_SPLITMIX_INCREMENT = np.uint64(0x9E3779B97F4A7C15)


def encode_digest_prefix(shape: tuple[int, ...], dtype: np.dtype, white_level: float) -> bytes:
    """Encode a sample's `shape`, `dtype` and `white_level`, which are hashed before its bytes."""
    return f"{shape} {dtype.name} {white_level:g}".encode()


def compute_digest(prefix: bytes, content: bytes | memoryview) -> bytes:
    """Return the first 16 bytes of the SHA-256 hash of `prefix` followed by `content`."""
    hasher = hashlib.sha256(prefix)
    hasher.update(content)
    return hasher.digest()[: DIGEST_DTYPE.itemsize]


def pack_digests(digests: Iterable[bytes]) -> np.ndarray:
    """Concatenate the byte strings `digests` into an array of `DIGEST_DTYPE`."""
    return np.frombuffer(b"".join(digests), DIGEST_DTYPE)


def split_digests(digests: np.ndarray) -> np.ndarray:
    """View each of N `digests` as two independent uint64 keys, in an array of shape (N, 2)."""
    return np.ascontiguousarray(digests).view("<u8").reshape(-1, 2)


def hash_samples(samples: np.ndarray) -> Iterable[bytes]:
    """Return the digest of each of `samples`, which are scaled images (N, C, H, W) or state vectors (N, 2^n).

    An image whose pixels are all multiples of 1/255 gets the digest of its uint8 form.
    """
    samples = np.ascontiguousarray(_canonicalize_floats(samples))
    float_prefix = encode_digest_prefix(samples.shape[1:], samples.dtype, 1)
    if samples.ndim < 4:
        return [compute_digest(float_prefix, sample.data) for sample in samples]
    uint8_prefix = encode_digest_prefix(samples.shape[1:], np.dtype(np.uint8), 255)
    quantized = np.round(samples.clip(0, 1) * 255).astype(np.uint8)
    is_exact_pixel = np.abs(scale_images(quantized, UINT8_PIXELS) - samples) < 1e-6
    digests = []
    for index, is_exact in enumerate(is_exact_pixel.reshape(len(samples), -1).all(axis=1)):
        if is_exact:
            digests.append(compute_digest(uint8_prefix, quantized[index].data))
        else:
            digests.append(compute_digest(float_prefix, samples[index].data))
    return digests


def hash_table_rows(columns: Sequence[np.ndarray]) -> np.ndarray:
    """Return the SHA-256 digest of each row of the table with these `columns`.

    Rows are hashed as float32, so that a table and its float32 copy have equal digests. They are hashed as float64 if
    float32 cannot resolve the variation in some column.
    """
    dtype = np.dtype(np.float32 if all(map(_is_float32_sufficient, columns)) else np.float64)
    prefix = encode_digest_prefix((len(columns),), dtype, 1)
    message_dtype = np.dtype([("prefix", f"S{len(prefix)}"), ("row", dtype, (len(columns),))])
    # Mapping C functions over prebuilt messages avoids a Python-level call for each row.
    get_digest = type(hashlib.sha256()).digest
    rows_per_chunk = 1 + _HASH_CHUNK_BYTES // message_dtype.itemsize
    chunks = []
    for start in range(0, len(columns[0]), rows_per_chunk):
        rows = np.column_stack([column[start : start + rows_per_chunk] for column in columns]).astype(dtype)
        messages = np.empty(len(rows), message_dtype)
        messages["prefix"] = prefix
        messages["row"] = _canonicalize_floats(rows)
        hashers = map(hashlib.sha256, messages.view(f"V{message_dtype.itemsize}").tolist())
        # A SHA-256 hash fills two elements, of which the first is the digest.
        chunks.append(pack_digests(map(get_digest, hashers))[::2].copy())
    return np.concatenate(chunks) if chunks else np.empty(0, DIGEST_DTYPE)


def hash_columns(columns: Iterable[np.ndarray]) -> np.ndarray:
    """Return a digest of each row of `columns`, at full precision. The hash is vectorised, and not cryptographic."""
    state = np.zeros(1, np.uint64)
    for column in columns:
        values = _canonicalize_floats(column.astype(np.float64, copy=False))
        state = _advance_splitmix(state ^ values.view(np.uint64))
    return np.column_stack([state, _advance_splitmix(state)]).view(DIGEST_DTYPE).ravel()


def mix_bits(keys: np.ndarray) -> np.ndarray:
    """Hash each uint64 of `keys` with the two multiply-xorshift rounds of SplitMix64."""
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        keys = (keys ^ (keys >> shift)) * multiplier
    return keys


def combine_keys(keys: np.ndarray, integers: np.ndarray) -> np.ndarray:
    """Hash each uint64 of `keys` together with the corresponding element of `integers`."""
    return mix_bits(mix_bits(keys) + integers.astype(np.uint64) + np.uint64(1))


def _advance_splitmix(state: np.ndarray) -> np.ndarray:
    """Return the output of one SplitMix64 step from each uint64 of `state`."""
    mixed = mix_bits(state + _SPLITMIX_INCREMENT)
    mixed ^= mixed >> 31
    return mixed


def _canonicalize_floats(values: np.ndarray) -> np.ndarray:
    """Return a copy of `values` in which −0.0 is 0.0 and every NaN has the same bit pattern."""
    canonical = values + 0  # −0.0 + 0 is 0.0
    canonical[np.isnan(canonical)] = np.nan
    return canonical


def _is_float32_sufficient(column: np.ndarray) -> bool:
    """Return whether rounding `column` to float32 is negligible compared with its standard deviation."""
    values = column[~np.isnan(column)]
    if not len(values):
        return True
    std = values.std(dtype=np.float64)
    if not std or values.min() == values.max():
        return True
    return bool(np.abs(values - values.astype(np.float32)).max() <= _MAX_ROUNDING_ERROR * std)
