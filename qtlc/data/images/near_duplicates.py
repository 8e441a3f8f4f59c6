"""Finding recompressed and resized copies of images by their lowest spatial frequencies.

A thumbnail is a vector of an image's 8 × 8 lowest cosine coefficients of luma, followed by its two mean chroma values.
Two images are near duplicates if their thumbnails are close, and much closer to each other than to their other
neighbours. The second condition keeps handwritten digits, and photographs from a fixed camera, from matching.
docs/data.md gives the detection rates.
"""

from functools import lru_cache

import numpy as np

_FREQUENCY_COUNT = 8
THUMBNAIL_LENGTH = _FREQUENCY_COUNT**2 + 2

# Distances are relative to the images' contrast. Each rule is a maximum distance after deblurring, and the factor by
# which the reference neighbour must be further away.
_MATCH_RULES = ((0.04, 3.0), (0.10, 8.0))
_MAX_RAW_DISTANCE = 0.25  # before deblurring
_REFERENCE_NEIGHBOR_RANK = 8
_MIN_RELATIVE_CONTRAST = 0.01  # of the mean luma
_SEARCH_AXIS_COUNT = 10  # the principal axes on which candidates are found
_SEARCH_RADIUS = 0.12
_MAX_DISTANCE_BLOCK_ELEMENTS = 2**23

# A slight blur shrinks each coefficient in proportion to its squared frequency, and leaves the chroma unchanged.
_SQUARED_FREQUENCIES = np.arange(_FREQUENCY_COUNT) ** 2
_BLUR_WEIGHTS = np.append(np.add.outer(_SQUARED_FREQUENCIES, _SQUARED_FREQUENCIES), [0, 0]).astype(np.float32)
_RGB_TO_LUMA_CHROMA = np.array([[0.299, 0.587, 0.114], [-0.084, -0.166, 0.25], [0.25, -0.209, -0.041]], np.float32)


def compute_thumbnails(images: np.ndarray) -> np.ndarray:
    """Return the thumbnails (N, `THUMBNAIL_LENGTH`) of `images` (N, C, H, W), which hardly depend on their size.

    Images with a side of fewer than 8 pixels get zeros, which match nothing.
    """
    image_count, channel_count, height, width = images.shape
    thumbnails = np.zeros((image_count, THUMBNAIL_LENGTH), np.float32)
    if min(height, width) < _FREQUENCY_COUNT:
        return thumbnails
    spectra = _compute_cosine_basis(height) @ images @ _compute_cosine_basis(width).T
    spectra = spectra.reshape(image_count, channel_count, -1)
    if channel_count == 3:
        luma_chroma = _RGB_TO_LUMA_CHROMA @ spectra
        thumbnails[:, :-2] = luma_chroma[:, 0]
        thumbnails[:, -2:] = luma_chroma[:, 1:, 0]
    else:
        thumbnails[:, :-2] = spectra.mean(axis=1)
    return thumbnails


def find_near_duplicates(thumbnails: np.ndarray, reference_thumbnails: np.ndarray | None = None) -> np.ndarray:
    """Find the pairs of images that are near duplicates.

    Args:
        thumbnails: The thumbnails of the images to look for.
        reference_thumbnails: The thumbnails of the images to search. With None, `thumbnails` is searched, and no image
            matches itself.

    Returns:
        Index pairs of shape (P, 2), each a row of `thumbnails` and a row of the searched thumbnails.
    """
    is_self_search = reference_thumbnails is None
    if reference_thumbnails is None:
        reference_thumbnails = thumbnails
    query_rows = np.flatnonzero(_has_contrast(thumbnails))
    reference_rows = np.flatnonzero(_has_contrast(reference_thumbnails))
    if not len(query_rows) or not len(reference_rows):
        return np.empty((0, 2), np.int64)
    queries = thumbnails[query_rows].astype(np.float32)
    references = reference_thumbnails[reference_rows].astype(np.float32)
    pairs = _find_candidate_pairs(queries, references)
    if is_self_search:
        pairs = pairs[pairs[:, 0] != pairs[:, 1]]
    pairs = pairs[_apply_match_rules(queries, references, pairs, is_self_search)]
    return np.column_stack([query_rows[pairs[:, 0]], reference_rows[pairs[:, 1]]])


def _find_candidate_pairs(queries: np.ndarray, references: np.ndarray) -> np.ndarray:
    """Return index pairs (P, 2) of each of `queries` and its nearest few `references`, by an approximate search."""
    from scipy.spatial import cKDTree

    query_points = _normalize_thumbnails(queries)
    reference_points = _normalize_thumbnails(references)
    covariance = np.atleast_2d(np.cov(np.vstack([query_points, reference_points]).T))
    principal_axes = np.linalg.eigh(covariance)[1][:, -_SEARCH_AXIS_COUNT:]
    _, neighbors = cKDTree(reference_points @ principal_axes).query(
        query_points @ principal_axes, _REFERENCE_NEIGHBOR_RANK + 1, eps=0.5, distance_upper_bound=1.5 * _SEARCH_RADIUS
    )
    is_found = neighbors < len(references)  # the tree marks a missing neighbour with its size
    return np.column_stack([np.nonzero(is_found)[0], neighbors[is_found]])


def _apply_match_rules(
    queries: np.ndarray, references: np.ndarray, pairs: np.ndarray, is_self_search: bool
) -> np.ndarray:
    """Return the indices of the candidate `pairs` of `queries` and `references` that satisfy one of `_MATCH_RULES`."""
    query_indices = pairs[:, 0]
    raw_distances, deblurred_distances = _compute_pair_distances(queries[query_indices], references[pairs[:, 1]])
    # For each pair, the distance beyond which the reference neighbour must lie, or infinity if no rule applies.
    required_distances = np.select(
        [deblurred_distances <= max_distance for max_distance, _ in _MATCH_RULES],
        [factor * deblurred_distances for _, factor in _MATCH_RULES],
        np.inf,
    )
    neighbor_rank = min(_REFERENCE_NEIGHBOR_RANK, max(2, len(references) // 8))

    # The candidates alone rule out most queries in dense regions, which leaves few for the exhaustive search.
    min_required_distances = np.full(len(queries), np.inf)
    np.minimum.at(min_required_distances, query_indices, required_distances)
    is_too_near = raw_distances < min_required_distances[query_indices]
    is_in_dense_region = np.bincount(query_indices, is_too_near, len(queries)) >= neighbor_rank
    remaining = np.flatnonzero(
        np.isfinite(required_distances) & (raw_distances <= _MAX_RAW_DISTANCE) & ~is_in_dense_region[query_indices]
    )

    if is_self_search:  # a query's nearest neighbour is itself
        neighbor_rank += 1
    distinct_queries, query_codes = np.unique(query_indices[remaining], return_inverse=True)
    neighbor_distances = _compute_neighbor_distances(queries[distinct_queries], references, neighbor_rank)
    return remaining[neighbor_distances[query_codes] >= required_distances[remaining]]


@lru_cache(maxsize=256)
def _compute_cosine_basis(pixel_count: int) -> np.ndarray:
    """Return the integral of each orthonormal cosine on [0, 1] over each of `pixel_count` equal intervals."""
    frequencies = np.arange(1, _FREQUENCY_COUNT)[:, None] * np.pi
    integrals = np.diff(np.sin(frequencies * np.linspace(0, 1, pixel_count + 1)), axis=1) / frequencies
    return np.vstack([np.full(pixel_count, 1 / pixel_count), np.sqrt(2) * integrals]).astype(np.float32)


def _compute_contrast(thumbnails: np.ndarray) -> np.ndarray:
    """Return the norm of the non-constant luma coefficients of each of `thumbnails`."""
    return np.linalg.norm(thumbnails[:, 1:-2].astype(np.float32), axis=1)


def _has_contrast(thumbnails: np.ndarray) -> np.ndarray:
    return _compute_contrast(thumbnails) > _MIN_RELATIVE_CONTRAST * np.abs(thumbnails[:, 0])


def _normalize_thumbnails(thumbnails: np.ndarray) -> np.ndarray:
    """Return the non-constant luma coefficients of `thumbnails` as unit vectors, which ignore brightness and colour."""
    return thumbnails[:, 1:-2] / _compute_contrast(thumbnails)[:, None]


def _compute_pair_distances(left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distances between corresponding thumbnails of `left` and `right`, relative to their contrast.

    Returns:
        The raw distances, and the distances after the blur that brings each pair closest, since resizing blurs.
    """
    midpoints = (left + right) / 2
    differences = left - right
    blur_directions = midpoints * _BLUR_WEIGHTS
    contrast = _compute_contrast(midpoints) + 1e-30
    squared_distances = (differences**2).sum(axis=1)
    squared_blur = (differences * blur_directions).sum(axis=1) ** 2 / ((blur_directions**2).sum(axis=1) + 1e-30)
    return np.sqrt(squared_distances) / contrast, np.sqrt(np.maximum(squared_distances - squared_blur, 0)) / contrast


def _compute_neighbor_distances(queries: np.ndarray, references: np.ndarray, rank: int) -> np.ndarray:
    """Return the contrast-relative distance from each of `queries` to the `rank`-th nearest of `references`."""
    if rank > len(references):
        return np.full(len(queries), np.inf)
    center = references.mean(axis=0)
    references = references - center
    squared_norms = (references**2).sum(axis=1)
    distances = [np.empty(0)]
    block_count = 1 + len(queries) * len(references) // _MAX_DISTANCE_BLOCK_ELEMENTS
    for block in np.array_split(queries - center, block_count):
        partial_distances = np.partition(squared_norms - 2 * block @ references.T, rank - 1, axis=1)[:, rank - 1]
        distances.append(np.sqrt(np.maximum(partial_distances + (block**2).sum(axis=1), 0)))
    return np.concatenate(distances) / _compute_contrast(queries)
