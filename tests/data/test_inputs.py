"""Converting new samples to the input schema of a fitted model."""

import numpy as np
import pytest
from PIL import Image

from qtlc.data import create_training_splits, read_inputs
from qtlc.data.images.pixels import UINT8_PIXELS
from qtlc.diagnostics import UserError
from qtlc.ir.data import InputSchema, PixelScale

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 8, 6, 3), np.uint8)
COLOR = InputSchema("image", (3, 8, 6), pixels=UINT8_PIXELS)
GRAY = InputSchema("image", (1, 8, 6), pixels=UINT8_PIXELS)
TABLE = InputSchema("table", (2,), ("a", "b"))


def test_image_files_are_converted_to_the_training_channel_count(tmp_path):
    for number in (10, 2):
        Image.fromarray(PIXELS[number % 3]).save(tmp_path / f"{number}.png")
    names, split = read_inputs([tmp_path], COLOR)
    assert names == [str(tmp_path / "2.png"), str(tmp_path / "10.png")]
    np.testing.assert_allclose(split.to_array(), PIXELS[[2, 1]].transpose(0, 3, 1, 2) / 255, atol=1e-7)
    _, gray = read_inputs([tmp_path / "2.png"], GRAY)
    np.testing.assert_allclose(255 * gray.to_array()[0, 0], Image.fromarray(PIXELS[2]).convert("L"), atol=0.51)
    assert gray.compute_sample_keys() != split.compute_sample_keys()[:1]


@pytest.mark.parametrize(
    ("values", "schema", "count"),
    [
        (PIXELS, COLOR, 4),
        (PIXELS[0], COLOR, 1),
        (PIXELS[0].transpose(2, 0, 1) / 255, COLOR, 1),
        (PIXELS[..., 0], COLOR, 4),
        (PIXELS[0, ..., 0], GRAY, 1),
        (PIXELS[..., 0].reshape(4, 48), GRAY, 4),
    ],
)
def test_array_may_hold_one_image_or_a_batch(tmp_path, values, schema, count):
    np.save(tmp_path / "new.npy", values)
    names, split = read_inputs([tmp_path / "new.npy"], schema)
    assert (len(names), split.to_array().shape) == (count, (count, *schema.shape))
    np.testing.assert_allclose(split.to_array()[0, 0], PIXELS[0, ..., 0] / 255, atol=1e-7)


def test_dark_images_use_the_training_pixel_scale(tmp_path):
    bright_images = PIXELS.astype(np.uint16) * 200
    schema = create_training_splits(bright_images, [0] * 4, (), PixelScale("range", 65535)).train.schema
    dark_images = PIXELS.astype(np.uint16)
    np.savez(tmp_path / "new.npz", x_train=bright_images, x_test=dark_images)
    for split in (read_inputs([tmp_path / "new.npz"], schema)[1], read_inputs(dark_images, schema)[1]):
        np.testing.assert_allclose(split.to_array(), dark_images.transpose(0, 3, 1, 2) / 65535, atol=1e-9)


def test_digits_are_accepted_in_each_common_pixel_scale(load_data):
    test_split = load_data("digits", test=10).test
    pixels = test_split.to_array()
    for values in (pixels, pixels * 16, (pixels * 16).astype(np.uint8), (pixels * 255).round().astype(np.uint8)):
        np.testing.assert_allclose(read_inputs(values, test_split.schema)[1].to_array(), pixels, atol=0.002)


def test_csv_columns_are_matched_by_name(tmp_path):
    path = tmp_path / "new.csv"
    path.write_text("New plants\nremark;B;a\nfine;1,5;2\n\nwilted;3;4\n")
    names, split = read_inputs([path], TABLE)
    assert (list(names), split.to_array().tolist()) == ([f"{path}:3", f"{path}:5"], [[2, 1.5], [4, 3]])


@pytest.mark.parametrize(
    ("name", "schema", "message"),
    [
        ("new.csv", TABLE, "lacks columns that the model was trained on: `b`"),
        ("bare.csv", InputSchema("table", (2,)), "has no header"),
        ("new.npy", TABLE, "has 3 columns, and the model takes 2"),
        ("new.png", TABLE, "trained on a table"),
        ("absent.png", GRAY, "No such file"),
        ("absent.npy", GRAY, "No such file"),
    ],
)
def test_inputs_that_do_not_fit_the_schema_are_rejected(tmp_path, name, schema, message):
    (tmp_path / "new.csv").write_text("a,c\n1,2\n")
    (tmp_path / "bare.csv").write_text("1,2\n3,4\n")
    np.save(tmp_path / "new.npy", np.eye(3))
    with pytest.raises(UserError, match=f"{name}.*{message}"):
        read_inputs([tmp_path / name], schema)


@pytest.mark.parametrize("values", [PIXELS + 0.4, PIXELS.astype(int) * 2, (PIXELS > 100) * 1.0, PIXELS - 1.0])
def test_ambiguous_pixel_scale_requires_a_pixel_range(values):
    with pytest.raises(UserError, match="`pixels=`"):
        read_inputs(values, COLOR)
    images = read_inputs(values, COLOR, PixelScale("range", 510.0))[1].to_array()
    np.testing.assert_allclose(images, values.transpose(0, 3, 1, 2) / 510, atol=1e-6)
