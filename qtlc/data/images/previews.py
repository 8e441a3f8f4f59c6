"""A strip of example images for a report."""

import io

import numpy as np

from qtlc.data.holdout import rank_within_class
from qtlc.data.splits import Split

_TILE_COUNT = 6
_TILE_SIZE = 112  # pixels
_TILE_SPACING = 4


def render_preview(split: Split) -> bytes:
    """Return a PNG file of the first few images of `split`, side by side and alternating between its classes.

    Images are resized by nearest-neighbour sampling, so that any corruption is not smoothed away.
    """
    from PIL import Image, ImageOps

    class_ranks = rank_within_class(split.labels, np.arange(len(split)))
    examples = split.select_samples(np.lexsort((split.labels, class_ranks))[:_TILE_COUNT])
    stride = _TILE_SIZE + _TILE_SPACING
    strip = Image.new("RGB", (len(examples) * stride - _TILE_SPACING, _TILE_SIZE), "white")
    for index, (image,) in enumerate(examples.iterate_batches(1)):
        rgb_image = image if len(image) == 3 else image[[0, 0, 0]]
        tile = Image.fromarray((255 * rgb_image.clip(0, 1)).round().astype(np.uint8).transpose(1, 2, 0))
        strip.paste(ImageOps.fit(tile, (_TILE_SIZE, _TILE_SIZE), Image.Resampling.NEAREST), (index * stride, 0))
    output = io.BytesIO()
    strip.save(output, "PNG")
    return output.getvalue()
