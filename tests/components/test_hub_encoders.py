"""Encoders of the Hugging Face hub, against `transformers` and `sentence-transformers`, and text on every route.

benchmarks/encoders.py compares more models, and imports `sentence-transformers` to do so.
"""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from huggingface_hub import snapshot_download
from PIL import Image

import qtlc
from qtlc.cli import main
from qtlc.components.backbones import hub_features, hub_models, text_encoders
from qtlc.components.features.pretrained import Pretrained
from qtlc.components.features.text_embedding import TextEmbedding
from qtlc.export.inlining import inline_functions
from qtlc.export.standalone_module import generate_standalone_module
from qtlc.ir.model import Selector
from qtlc.ir.steps import Start
from qtlc.runtime.context import RuntimeContext
from qtlc.store.checkpoint import load_checkpoint
from qtlc.training import start_model
from tests.study_helpers import run_spec_text
from tests.targets.routes import execute_source

pytestmark = pytest.mark.usefixtures("working_directory")
MINI_LM = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = ["A fine film.", "Grüße aus Köln, 你好!", "word " * 280]
TEXT_MODEL = f'model m {{ features text_embedding("{MINI_LM}"), standardize; head logistic }}'
ANIMALS = ["dog", "cat", "horse", "rabbit", "sheep", "goat", "cow", "duck", "mouse", "pig"]
VEHICLES = ["car", "bus", "truck", "train", "tram", "van", "taxi", "bicycle", "tractor", "ferry"]
REVIEWS = pd.DataFrame(
    {"review": [f'A "{noun}", I think' for noun in ANIMALS + VEHICLES], "label": ["animal"] * 10 + ["vehicle"] * 10}
)


def require_model(name):
    """Return the local directory of the hub model `name`, or skip the test if the hub is unreachable."""
    try:
        return hub_models.download_hub_model(name, None)
    except qtlc.UserError:
        try:
            snapshot_download(name, allow_patterns="config.json")
        except Exception as error:
            pytest.skip(f"cannot fetch {name}: {type(error).__name__}")
        raise


def test_text_embeddings_match_sentence_transformers():
    require_model(MINI_LM)
    # The first components of `SentenceTransformer(MINI_LM).encode(TEXTS)`, from sentence-transformers 6.4.
    expected = [
        [-0.04685, 0.002101, -0.008631, -0.024747],
        [0.021262, 0.0903, 0.061774, -0.008724],
        [-0.008124, -0.095586, -0.038673, 0.049662],
    ]
    embeddings = TextEmbedding(MINI_LM).transform_all(np.array(TEXTS, object)[:, None], "cpu")
    np.testing.assert_allclose(embeddings[:, :4], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("mode", "expected"),
    [("cls", 1), ("max", 6), ("mean", 3), ("mean_sqrt_len_tokens", 6), ("weightedmean", 3.3), ("lasttoken", 2)],
)
def test_pooling_modes_match_their_definitions(mode, expected):
    token_vectors = torch.tensor([[1.0], [3.0], [6.0], [2.0]])
    assert text_encoders._pool_tokens(token_vectors, mode).item() == pytest.approx(expected)


def test_image_features_match_transformers_at_another_size():
    from transformers import AutoImageProcessor, AutoModel

    name = "facebook/dinov2-small"
    directory = require_model(name)
    pixels = np.random.default_rng(0).integers(0, 256, (40, 50, 3), np.uint8)
    processor = AutoImageProcessor.from_pretrained(
        directory, size={"shortest_edge": 64}, crop_size={"height": 56, "width": 56}
    )
    with torch.no_grad():
        outputs = AutoModel.from_pretrained(directory)(**processor(Image.fromarray(pixels), return_tensors="pt"))
    images = pixels.transpose(2, 0, 1)[None] / np.float32(255)
    feature = Pretrained(name, size=56)
    np.testing.assert_allclose(feature.transform_all(images, "cpu"), outputs.pooler_output, atol=1e-4)
    call = feature.in_numpy()
    inlined_source = inline_functions([call.function])
    module = execute_source("\n".join(["import numpy as np", *inlined_source.imports, inlined_source.code]))
    exported_features = module[call.function.__name__](images.astype(float), {}, **call.settings)
    np.testing.assert_allclose(exported_features, outputs.pooler_output, atol=1e-4)


def test_text_is_accepted_by_studies_predict_estimators_and_exports(monkeypatch):
    require_model(MINI_LM)
    REVIEWS.to_csv("reviews.csv", index=False)
    data = 'data d = csv("reviews.csv", text="review")'
    results = run_spec_text(f"{data}\n{TEXT_MODEL}\nstudy s {{ start m; train d; test d }}")
    assert results.accuracy[0] == 1
    assert main(["plan", "spec.qtl"]) == 0
    checkpoint_path = results.checkpoint[0]
    texts = ["a donkey", "a lorry"]
    Path("new.txt").write_text("a donkey\n\na lorry\n")
    pd.DataFrame({"id": [7, 9], "Review": texts}).to_csv("new.csv", index=False)
    for inputs in (texts, "new.txt", Path("new.csv"), pd.read_csv("new.csv")):
        assert list(qtlc.predict(checkpoint_path, inputs).label) == ["animal", "vehicle"]
    module = execute_source(generate_standalone_module(load_checkpoint(checkpoint_path), "qiskit"))
    expected = qtlc.load_model(checkpoint_path).predict_proba(texts)
    np.testing.assert_allclose(module["predict_proba"](texts), expected, atol=1e-5)
    assert module["read_samples"]("new.csv")[1].ravel().tolist() == texts

    monkeypatch.delattr(text_encoders, "load_text_encoder")  # every embedding that follows is cached
    classifier = qtlc.Classifier(qtlc.loads(TEXT_MODEL).model("m")).fit(REVIEWS.review, REVIEWS.label)
    assert list(classifier.predict(texts)) == ["animal", "vehicle"]
    with pytest.raises(qtlc.UserError, match="takes texts"):
        classifier.to_torch()
    classifier.save("m.safetensors")
    REVIEWS.assign(review=REVIEWS.review.str.upper()).to_csv("reviews.csv", index=False)
    with pytest.raises(qtlc.SpecError, match="was trained on"):
        run_spec_text(f'{data}\nstudy s {{ start saved("m.safetensors"); test d }}')


def test_a_checkpoint_keeps_its_commit_when_the_hub_model_changes(monkeypatch):
    """The second commit negates every embedding, which would swap the predicted classes."""
    latest_commit = "first"

    def load_encoder(name, revision, device):
        sign = 1 if (revision or latest_commit) == "first" else -1
        return SimpleNamespace(
            encode_texts=lambda texts, prefix: sign * np.array([[text.split('"')[1] in ANIMALS] for (text,) in texts])
        )

    monkeypatch.setattr(hub_features, "download_hub_model", lambda name, revision: Path(revision or latest_commit))
    monkeypatch.setattr(text_encoders, "load_text_encoder", load_encoder)
    qtlc.Classifier(qtlc.loads(TEXT_MODEL).model("m")).fit(REVIEWS.review, REVIEWS.label).save("m.safetensors")
    latest_commit = "second"
    assert list(qtlc.predict("m.safetensors", list(REVIEWS.review)).label) == list(REVIEWS.label)

    model = qtlc.loads(TEXT_MODEL).model("m")
    keep_all = Start(model, keep=(Selector("all"),))
    saved = load_checkpoint(Path("m.safetensors"))
    assert start_model(keep_all, saved, RuntimeContext()).model.features[0].revision == "first"
    assert start_model(Start(model), saved, RuntimeContext()).model.features[0].revision == "second"


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"pytorch_model.bin": ""}, "pickled weights are never loaded"),
        (
            {
                "model.safetensors": "",
                "config.json": '{"model_type": "custom", "auto_map": {"AutoConfig": "code.C", "AutoModel": "code.M"}}',
                "code.py": "open('executed', 'w')",
            },
            "its own Python code, which is never run",
        ),
        ({"model.safetensors": "", "modules.json": '[{"type": "models.Dense"}]'}, "modules Dense"),
    ],
)
def test_unsafe_and_unsupported_models_are_rejected(working_directory, monkeypatch, files, message):
    for file_name, content in files.items():
        Path(file_name).write_text(content)
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *_, **__: str(working_directory))
    with pytest.raises(qtlc.SpecError, match=message):
        TextEmbedding(f"local/{working_directory.name}").check_available()
    assert not Path("executed").exists()


@pytest.mark.parametrize(
    ("body", "data", "message"),
    [
        ("head linear", 'csv("t.csv", text="review")', "these data are texts"),
        ('features text_embedding("a/b"); head linear', "digits", "these data are not texts"),
        ('features standardize, text_embedding("a/b"); head linear', "digits", "must be the first feature"),
        ('features pretrained("resnet18", size=64); head linear', "digits", "is a timm network"),
        ('features pretrained("a/b", weights="w"); head linear', "digits", "is a Hugging Face model"),
        ("head linear", 'csv("t.csv", text="review", keep="stars")', "no other column is a feature"),
        ('finetune "a/b"; head linear', "digits", "only timm networks can be fine-tuned"),
    ],
)
def test_mismatched_encoders_are_rejected_without_a_download(body, data, message):
    with pytest.raises(qtlc.SpecError, match=message):
        qtlc.loads(f"model m {{ {body} }}\nstudy s {{ start m; train {data} }}")
