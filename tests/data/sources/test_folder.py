"""The `folder` source: image encodings, directory layouts and streaming."""

import pickle
import shutil
import struct
import tracemalloc
import zlib

import numpy as np
import pytest
from PIL import Image

from qtlc.data import dataset
from qtlc.data.images import metadata_cache
from qtlc.data.images.decoding import decode_image
from qtlc.diagnostics import UserError

PIXELS = np.random.default_rng(0).integers(0, 256, (16, 8, 6, 3), np.uint8)
CLASSES = ["ants"] * 8 + ["bées"] * 8


def save_png(pixels, stem):
    Image.fromarray(pixels).save(f"{stem}.png")


def write_images(root, save=save_png, pixels=PIXELS, directories=CLASSES):
    for number, (image, directory) in enumerate(zip(pixels, directories, strict=True)):
        (root / directory).mkdir(parents=True, exist_ok=True)
        save(image, root / directory / f"photo {number}")
    return root


def save_with_exif_rotation(pixels, stem):
    exif = Image.Exif()
    exif[0x0112] = 6  # turn a quarter clockwise to view
    Image.fromarray(np.rot90(pixels)).save(f"{stem}.png", exif=exif)


def save_with_palette(pixels, stem):
    colors, indices = np.unique(pixels.reshape(-1, 3), axis=0, return_inverse=True)
    image = Image.fromarray(indices.reshape(pixels.shape[:2]).astype(np.uint8))
    image.putpalette(colors.tobytes())
    image.save(f"{stem}.png")


COLOR_ENCODERS = {
    "plain": save_png,
    "upper case": lambda pixels, stem: Image.fromarray(pixels).save(f"{stem}.BMP"),
    "RGBA": lambda pixels, stem: Image.fromarray(pixels).convert("RGBA").save(f"{stem}.png"),
    "CMYK": lambda pixels, stem: Image.fromarray(pixels).convert("CMYK").save(f"{stem}.tif"),
    "palette": save_with_palette,
    "wrong extension": lambda pixels, stem: Image.fromarray(pixels).save(f"{stem}.jpg", "PNG"),
    "EXIF rotation": save_with_exif_rotation,
}
GRAY_ENCODERS = {
    "plain": save_png,
    "as RGB": COLOR_ENCODERS["RGBA"],
    "with alpha": lambda pixels, stem: Image.fromarray(pixels).convert("LA").save(f"{stem}.png"),
    "16 bits": lambda pixels, stem: save_png(pixels.astype(np.uint16) * 257, stem),
}


@pytest.mark.parametrize(
    ("save", "pixels"),
    [pytest.param(save, PIXELS, id=name) for name, save in COLOR_ENCODERS.items()]
    + [pytest.param(save, PIXELS[..., 0], id=f"grey {name}") for name, save in GRAY_ENCODERS.items()],
)
def test_any_encoding_gives_the_same_pixels_and_key(load_data, tmp_path, save, pixels):
    write_images(tmp_path / "clean", save_png, pixels), write_images(tmp_path / "other", save, pixels)
    splits = load_data("folder", "other")
    assert splits.key == load_data("folder", "clean").key
    expected = pixels.reshape(16, 8, 6, -1).transpose(0, 3, 1, 2)[splits.train.indices] / np.float32(255)
    np.testing.assert_array_equal(splits.train.to_array(), expected)


def test_16_bit_transparent_and_cmyk_images_mix_with_rgb(load_data, tmp_path):
    root = write_images(tmp_path / "p", directories=["train/a", "train/b"] * 8) / "test" / "a"
    root.mkdir(parents=True)
    save_png(np.full((8, 6), 1000, np.uint16), root / "1")
    Image.new("RGBA", (6, 8), (9, 0, 0, 0)).save(root / "2.png")
    Image.new("RGB", (6, 8), (255, 0, 0)).convert("CMYK").save(root / "3.jpg", quality=100)
    corners = load_data("folder", "p").test.to_array()[:, :, 0, 0]
    np.testing.assert_allclose(corners[:2], [[1000 / 65535] * 3, [1, 1, 1]], atol=1e-7)
    np.testing.assert_allclose(corners[2], [1, 0, 0], atol=0.02)


def test_unpacked_archive_gives_the_same_splits_as_a_clean_directory(load_data, tmp_path):
    write_images(tmp_path / "clean")
    root = write_images(tmp_path / "zip" / "photos", directories=[name.replace("é", "e\u0301") for name in CLASSES])
    for system_file in ("../__MACOSX/photos/ants/._photo 0.png", ".DS_Store", "ants/Thumbs.db", "ants/.hidden/a.png"):
        (root / system_file).parent.mkdir(parents=True, exist_ok=True)
        (root / system_file).write_bytes(b"junk")
    splits = load_data("folder", "zip")
    assert (splits.key, splits.classes, splits.notes) == (load_data("folder", "clean").key, ("ants", "bées"), ())


@pytest.mark.parametrize("split_names", [("train", "val"), ("Train", "TEST"), ("training_set", "seg_test")])
def test_predefined_split_directories_are_used(load_data, tmp_path, split_names):
    write_images(tmp_path / "p", directories=[f"{split_names[index % 2]}/{name}" for index, name in enumerate(CLASSES)])
    np.testing.assert_allclose(
        load_data("folder", "p").test.to_array(), PIXELS[1::2].transpose(0, 3, 1, 2) / 255, atol=1e-7
    )


def test_class_may_be_named_train(load_data, tmp_path):
    write_images(tmp_path / "p", directories=["train", "bus"] * 8)
    assert load_data("folder", "p").classes == ("bus", "train")


def test_skipped_files_and_duplicates_in_another_format_get_notes(load_data, tmp_path):
    root = write_images(tmp_path / "p", directories=["train/a", "train/b", "test/a", "test/b"] * 4)
    Image.fromarray(PIXELS[2]).save(root / "train/a/copy.bmp")
    (root / "train/a/live.heic").touch()
    (root / "train/c").mkdir()
    splits = load_data("folder", "p")
    assert len(splits.train) == 8
    assert "skipped `train/a/live.heic`, `train/c/`" in splits.notes[0]
    assert "train/a/copy.bmp is the same as test/a/photo 2.png" in splits.notes[1]


def test_every_corrupt_image_is_reported_even_if_unselected(load_data, tmp_path):
    root = write_images(tmp_path / "p")
    (root / "ants/cut.png").write_bytes((root / "ants/photo 1.png").read_bytes()[:100])
    (root / "ants/empty.jpg").touch()
    with pytest.raises(UserError, match=r"(?s)cut\.png: .*truncated.*empty\.jpg: it is empty"):
        load_data("folder", "p", train=2, test=2)


@pytest.mark.parametrize(
    ("directories", "message"),
    [
        (["ants"] * 16, r"one class only \(`ants`\)"),
        (["."] * 16, "16 images in no class"),
        (["train", "test"] * 8, "16 images in no class"),
        (["a", "b", "a", "."] * 4, "4 images in no class"),
        (["train/a", "train/b", "test/a", "extra/b"] * 4, "`extra` lies beside the directories of a split"),
        (["a/train", "a/other", "b/train", "b/test"] * 4, "is a split inside a class"),
        (["a/images", "a/masks", "b/images", "b/masks"] * 4, r'`drop=\["masks"\]`'),
        (["a/ann", "a/bob", "b/cy", "b/di"] * 4, "`group=subfolders`"),
        (["traindata/a", "traindata/b", "testdata/a", "testdata/b"] * 4, "classes seem to be `testdata`, `traindata`"),
        (["train/a", "train/b", "test/a", "test/c"] * 4, "no training sample of `c`"),
        (["train/a", "train/b", "test/A", "test/b"] * 4, "differ only in case"),
    ],
)
def test_ambiguous_layouts_are_rejected(load_data, tmp_path, directories, message):
    write_images(tmp_path / "p", directories=directories)
    with pytest.raises(UserError, match=message):
        load_data("folder", "p")


def test_reloading_decodes_only_changed_files(load_data, tmp_path, monkeypatch):
    root = write_images(tmp_path / "p")
    original_key = load_data("folder", "p").key
    decoded_paths = []
    read_metadata = metadata_cache.read_image_metadata
    monkeypatch.setattr(
        metadata_cache, "read_image_metadata", lambda name: decoded_paths.append(name) or read_metadata(name)
    )
    dataset._load_cached_dataset.cache_clear()
    assert (load_data("folder", "p").key, decoded_paths) == (original_key, [])
    save_png(255 - PIXELS[3], root / "ants" / "photo 3")
    assert load_data("folder", "p").key != original_key
    assert decoded_paths == [str(root / "ants" / "photo 3.png")]


def test_images_of_different_sizes_are_batched_in_order(load_data, tmp_path):
    write_images(tmp_path / "p", pixels=[image[: 4 + index // 3 % 2] for index, image in enumerate(PIXELS)])
    split = load_data("folder", "p").train
    assert split.schema.shape == (3, None, None)
    images = [image for batch in split.iterate_batches(2) for image in batch]
    assert [image.shape[1] for image in images] == [4 + index // 3 % 2 for index in split.indices]
    with pytest.raises(UserError, match=r"differ in size .* resize\(height, width\)"):
        split.to_array()


def test_batch_iteration_holds_only_one_batch_in_memory(load_data, tmp_path):
    write_images(
        tmp_path / "p", pixels=[np.full((128, 128), index, np.uint8) for index in range(200)], directories="ab" * 100
    )
    split = load_data("folder", "p").train
    tracemalloc.start()
    count = sum(len(batch) for batch in split.iterate_batches(4))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == len(split) > 120
    assert peak < count * 128 * 128 / 2


def test_self_contained_split_needs_no_files(load_data, tmp_path):
    root = write_images(tmp_path / "p")
    split = load_data("folder", "p").test
    expected = split.to_array()
    serialized = pickle.dumps(split.to_self_contained())
    shutil.rmtree(root)
    np.testing.assert_array_equal(pickle.loads(serialized).select_samples([2, 0]).to_array(), expected[[2, 0]])


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("TrainData/{}", "TestData/{}"),
        ("seg_train/seg_train/{}", "seg_test/seg_test/{}"),
        ("{}/train_imgs", "{}/test_imgs"),
    ],
)
def test_alternative_split_layouts_are_recognized(load_data, tmp_path, train, test):
    write_images(
        tmp_path / "p",
        directories=[train.format("a"), train.format("b")] * 5 + [test.format("a"), test.format("b")] * 3,
    )
    splits = load_data("folder", "p")
    assert (splits.classes, len(splits.train), len(splits.test)) == (("a", "b"), 10, 6)
    assert all("test" in splits.test.get_sample_name(index).lower() for index in range(6))


def test_drop_excludes_directories(load_data, tmp_path):
    write_images(tmp_path / "p", directories=["a/images", "a/Masks", "b/images", "b/Masks"] * 4)
    splits = load_data("folder", "p", drop=("masks",))
    assert all("/images/" in name for name in splits.train.sample_names)
    with pytest.raises(UserError, match="no file or directory like `mask`"):
        load_data("folder", "p", drop=("mask",))


@pytest.mark.parametrize("channels", [3, 4])
def test_16_bit_color_is_decoded_losslessly(tmp_path, channels):
    pixels = np.random.default_rng(0).integers(0, 4096, (5, 4, channels)).astype(">u2")
    pixels[..., 3:] = 65535

    def create_chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    header = create_chunk(b"IHDR", struct.pack(">IIBBBBB", 4, 5, 16, {3: 2, 4: 6}[channels], 0, 0, 0))
    rows = create_chunk(b"IDAT", zlib.compress(b"".join(b"\0" + row.tobytes() for row in pixels)))
    (tmp_path / "deep.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + rows + create_chunk(b"IEND", b""))
    np.testing.assert_array_equal(decode_image(str(tmp_path / "deep.png")), pixels[..., :3].transpose(2, 0, 1))
