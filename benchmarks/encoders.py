"""Compare the features of qtlc's hub encoders with those of `transformers` and `sentence-transformers`.

Run `python -m benchmarks.encoders` after `pip install sentence-transformers`. It downloads about 1 GB of models, and
prints the largest absolute difference for each.
"""

import numpy as np
import torch
from PIL import Image
from sentence_transformers import SentenceTransformer
from sklearn.datasets import load_sample_images
from transformers import AutoImageProcessor, AutoModel

from qtlc.components.backbones.hub_models import download_hub_model
from qtlc.components.backbones.image_encoders import apply_image_encoder
from qtlc.components.backbones.text_encoders import apply_text_encoder

TEXTS = ["A fine film.", "Grüße aus Köln, 你好!", "word " * 280, "word " * 600]
PREFIXES_BY_TEXT_MODEL = {
    "sentence-transformers/all-MiniLM-L6-v2": None,
    "intfloat/e5-small-v2": "query: ",
    "distilbert/distilbert-base-uncased": None,
}
# The ViT is a classifier, which has no pretrained pooling layer, so its class token is the reference.
USES_POOLER_BY_IMAGE_MODEL = {
    "facebook/dinov2-small": True,
    "microsoft/resnet-50": True,
    "google/vit-base-patch16-224": False,
}


def measure_text_difference(name: str, prefix: str | None) -> float:
    """Return the largest difference from sentence-transformers in the embeddings of `TEXTS` by the model `name`."""
    expected = SentenceTransformer(str(download_hub_model(name, None)), device="cpu").encode(TEXTS, prompt=prefix)
    embeddings = apply_text_encoder(np.array(TEXTS, object)[:, None], {}, name, prefix=prefix)
    return float(np.abs(embeddings - expected).max())


def measure_image_difference(name: str, uses_pooler: bool) -> float:
    """Return the largest difference from transformers in the features of two photographs by the model `name`."""
    directory = download_hub_model(name, None)
    photographs = load_sample_images().images
    inputs = AutoImageProcessor.from_pretrained(directory)(list(map(Image.fromarray, photographs)), return_tensors="pt")
    with torch.no_grad():
        outputs = AutoModel.from_pretrained(directory)(**inputs)
    expected = outputs.pooler_output.flatten(1) if uses_pooler else outputs.last_hidden_state[:, 0]
    features = apply_image_encoder(np.stack(photographs).transpose(0, 3, 1, 2) / np.float32(255), {}, name)
    return float(np.abs(features - expected.numpy()).max())


def main() -> None:
    """Print the difference for each model."""
    for name, prefix in PREFIXES_BY_TEXT_MODEL.items():
        print(f"{name}: {measure_text_difference(name, prefix):.1e}")
    for name, uses_pooler in USES_POOLER_BY_IMAGE_MODEL.items():
        print(f"{name}: {measure_image_difference(name, uses_pooler):.1e}")


if __name__ == "__main__":
    main()
