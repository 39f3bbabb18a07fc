"""Any channels, depth and shape, from the file to the export."""

import runpy
import sys
from dataclasses import replace

import imagecodecs
import numpy as np
import pytest
import tifffile
import timm
import torch
from helpers import QUICK, SAMPLES, picture, save, small_network, small_space, write_classes
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from nas import DataOptions, InputSpec, api
from nas.architecture.input import PixelFormat
from nas.data.augmentation.augment import Augmentation, augment
from nas.data.dataset import load
from nas.data.discovery import discover
from nas.data.pictures.decoding import open_picture
from nas.data.pictures.pixels import Shape, convert, frame_picture
from nas.models.build import build_model, timm_spec
from nas.models.pretrained import transfer_weights

RNG = np.random.default_rng(0)


def write(root, make, suffix=".tif", count=30, writer=tifffile.imwrite):
    for number in range(2 * count):
        (root / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        writer(root / "ab"[number % 2] / f"{number}{suffix}", make(number % 2))
    return root


def fifth_band(label):
    values = RNG.integers(500, 3000, (16, 16, 6)).astype(np.uint16)
    values[..., 4] += np.uint16(1500 * label)
    return values


def low_bits(label):
    return (40_000 + 6 * label + RNG.integers(0, 8, (16, 16))).astype(np.uint16)


def far_ends(label):
    values = RNG.integers(0, 80, (16, 128, 3), dtype=np.uint8)
    values[:, :12] += np.uint8(170 * label)
    return values


def floats_with_gaps(label):
    values = RNG.normal(0.15 + 0.2 * label, 0.02, (16, 16)).astype(np.float32)
    values[0, :3] = RNG.choice([0.99, 1.02]), np.nan, -9999
    return values


@pytest.mark.parametrize(
    ("make", "shape"),
    [(fifth_band, (6, 16, 16)), (low_bits, (1, 16, 16)), (far_ends, (3, 16, 128)), (floats_with_gaps, (1, 16, 16))],
)
def test_the_class_is_learned_wherever_it_shows_and_the_export_agrees(tmp_path, monkeypatch, make, shape):
    root = write(tmp_path / "d", make, count=60)
    model = api.train(small_network(), root, epochs=12, out=tmp_path / "m")
    assert model.input.shape == shape and model.record.test_accuracy > 0.9
    files = sorted(root.glob("*/1?.tif"))
    expected = api.predict(model, *files).predictions
    for preprocess in (False, True):
        found = api.predict(api.export(model, out=tmp_path / "a.onnx", preprocess=preprocess).path, *files).predictions
        assert [each.probability for each in found] == pytest.approx([each.probability for each in expected], abs=0.01)
        monkeypatch.setattr(sys, "argv", ["predict.py", str(files[0])])
        outputs = torch.tensor(runpy.run_path(str(tmp_path / "predict.py"), run_name="__main__")["model"](sys.argv[1]))
        assert outputs.softmax(0).max().item() == pytest.approx(expected[0].probability, abs=0.01)


def test_a_search_and_its_family_keep_the_bands_and_the_shape(nas, tmp_path):
    root = write(tmp_path / "d", lambda label: np.tile(fifth_band(label), (1, 3, 1)))
    run = api.search(root, space=small_space(), trials=1, channels="5,1", out=tmp_path / "run", **QUICK)
    assert run.winner.input.shape == (2, 16, 48) and run.best.accuracy > 0.9
    assert nas("describe", "run/family/L.json", "--resolution", 32)["input"]["width"] == 96
    assert nas("search", root, "--out", "run", "--trials", 2, "--device", "cpu")["input"]["channels"] == 2
    assert "throws away 67%" in str(nas("data", root, "--resolution", "16x16", "--fit", "crop")["warnings"])
    assert nas("data", root, "--resolution", "16x16", "--fit", "squash")["input"]["width"] == 16


@pytest.mark.parametrize(
    ("name", "writer"),
    [
        ("a.tif", lambda path, v: tifffile.imwrite(path, v, photometric="minisblack", planarconfig="contig")),
        (
            "a.tif",
            lambda path, v: tifffile.imwrite(
                path, v.transpose(2, 0, 1), photometric="minisblack", planarconfig="separate", compression="lzw"
            ),
        ),
        (
            "a.tif",
            lambda path, v: tifffile.imwrite(path, v.transpose(2, 0, 1), photometric="minisblack", byteorder=">"),
        ),
        ("a.npy", np.save),
        ("a.npy", lambda path, v: np.save(path, v.transpose(2, 0, 1))),
    ],
)
@pytest.mark.parametrize("bands", [3, 13])
def test_every_band_and_bit_is_read(tmp_path, name, writer, bands):
    values = RNG.integers(0, 65536, (20, 24, bands), dtype=np.uint16)
    writer(tmp_path / name, values)
    assert np.array_equal(open_picture(str(tmp_path / name)), values)


def test_deep_colour_pngs_and_turned_tiffs_are_read_whole(tmp_path):
    values = RNG.integers(0, 65536, (6, 9, 3), dtype=np.uint16)
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(values))
    assert np.array_equal(open_picture(str(tmp_path / "a.png")), values)
    for orientation in range(1, 9):
        image = Image.fromarray(values[..., 0])
        image.getexif()[274] = orientation
        tifffile.imwrite(tmp_path / "a.tif", values[..., 0], extratags=[(274, "H", 1, orientation)])
        assert np.array_equal(open_picture(str(tmp_path / "a.tif"))[..., 0], ImageOps.exif_transpose(image))


@pytest.mark.parametrize(
    ("fourth", "channels"),
    [(lambda: 255, 3), (lambda: 255 * (RNG.random((16, 16)) > 0.4), 3), (lambda: RNG.integers(0, 256, (16, 16)), 4)],
)
def test_a_fourth_channel_is_alpha_only_if_it_looks_like_it(tmp_path, fourth, channels):
    def make(_):
        values = RNG.integers(0, 256, (16, 16, 4), dtype=np.uint8)
        values[..., 3] = fourth()
        return values

    root = write(tmp_path, make, ".png", 5, lambda path, values: Image.fromarray(values).save(path))
    assert [api.inspect_data(root, channels=each).input.channels for each in (None, "rgb", "all")] == [channels, 3, 4]


def test_one_colour_picture_among_grey_ones_keeps_its_colour(tmp_path):
    write(tmp_path, lambda _: RNG.integers(0, 256, (8, 8), dtype=np.uint8), count=200)
    assert api.inspect_data(tmp_path).input.channels == 1
    save(picture("red", 0), tmp_path / "a" / "colour.png")
    assert api.inspect_data(tmp_path).input.channels == 3


def test_odd_pictures_are_skipped_with_a_reason_and_gaps_are_counted(tmp_path):
    write(tmp_path, fifth_band, count=5)
    tifffile.imwrite(tmp_path / "a/five.tif", fifth_band(0)[..., :5])
    save(picture("red", 0), tmp_path / "a/photo.png")
    gap = fifth_band(0)
    gap[:2] = 7
    tifffile.imwrite(tmp_path / "a/gap.tif", gap, extratags=[(42113, "s", 0, "7")])
    found = api.inspect_data(tmp_path)
    assert ["5 channel" in found.skipped[0].reason, "8 bits" in found.skipped[1].reason] == [True, True]
    assert found.missing_values == 2 * 16 * 6 and found.statistics.value_range[0] >= 500


def test_the_scaling_is_fitted_to_the_training_split_alone():
    pictures, labels = RNG.normal(-3, 2, (40, 8, 8)), np.arange(40) % 2
    source = {"train": (pictures, labels), "validation": (pictures + 1000, labels), "test": (pictures + 500, labels)}
    statistics = api.inspect_data(source).statistics
    assert (*statistics.mean, *statistics.std) == pytest.approx((-3, 2), abs=0.15)


def test_a_stack_of_npy_files_equals_the_arrays(tmp_path):
    pictures, labels = np.stack([fifth_band(n % 2) for n in range(12)]), np.arange(12) % 2
    np.save(tmp_path / "images.npy", pictures)
    np.save(tmp_path / "labels.npy", labels)
    assert (
        len({api.inspect_data(each).fingerprint for each in (tmp_path, tmp_path / "images.npy", (pictures, labels))})
        == 1
    )


def test_measurements_get_no_colour_augmentation():
    levels = torch.tensor([-40.0, 0.2, 3000.0])[None, :, None, None].expand(32, 3, 8, 24)
    settings = Augmentation(size=8, jitter=0.5, randaugment=15, cutout=0.5, min_area=0.5)
    torch.testing.assert_close(augment(levels, settings), levels, atol=1e-2, rtol=1e-4)


@given(st.integers(8, 60), st.integers(8, 60), st.sampled_from(["crop", "pad", "squash"]), st.integers(1, 5))
def test_any_picture_is_brought_to_the_shape(height, width, fit, channels):
    shape = Shape(8, fit, (1, 3), PixelFormat(channels, full_depth=True))
    fitted = frame_picture(convert(np.full((height, width, channels), 700, np.uint16), shape.pixels), shape)
    assert fitted.shape == (8, 24, channels) and fitted[3:5, 11:13].max() == pytest.approx(700)


@pytest.mark.parametrize("channels", [1, 5])
def test_a_pretrained_first_layer_is_adapted_as_timm_does(channels):
    spec = timm_spec("timm:test_resnet")
    source = build_model(spec, 2)
    model = transfer_weights(build_model(replace(spec, input=InputSpec(channels, 32, 32)), 2), source, "")
    first = [next(each.network.parameters()) for each in (model, source)]
    torch.testing.assert_close(first[0], timm.models.adapt_input_conv(channels, first[1].detach().clone()))


def test_a_version_1_model_reads_grey_and_deep_pictures_as_it_did(tmp_path):
    grey = picture("red", 0).convert("L")
    files = [grey.convert("RGB"), grey, Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)]
    paths = [save(image, tmp_path / f"{n}.png") for n, image in enumerate(files)]
    assert len({each.probability for each in api.predict(SAMPLES / "model-v1", *paths).predictions}) == 1


def test_grey_pictures_are_split_as_their_rgb_copies_are(tmp_path):
    write_classes(tmp_path)
    for path in tmp_path.glob("*/*.png"):
        Image.open(path).convert("L").save(path)
    grey, rgb = (load(discover(tmp_path, options), options) for options in (DataOptions(), DataOptions(channels="rgb")))
    assert (grey.pixels.channels, rgb.pixels.channels) == (1, 3) and grey.fingerprint == rgb.fingerprint


def test_infrared_is_never_taken_for_transparency(tmp_path):
    def write_png(path, values):
        Image.fromarray(values).save(path)

    root = write(tmp_path / "data", lambda _: RNG.integers(1, 255, (16, 16, 4), np.uint8), ".png", 12, write_png)
    save(picture("red", 0), root / "a/stray.png")
    for channels, kept in ((None, 4), ("rgb", 3)):
        data = load(discover(root, reading := DataOptions(channels=channels)), reading, Shape(16))
        stored = np.asarray(Image.open(data.catalog.pictures.name(data.splits["train"][0])))
        assert np.array_equal(data.examples("train", Shape(16)).read(np.arange(1))[0], stored[..., :kept])
        assert [each.path for each in data.skipped] == [str(root / "a/stray.png")]


def test_pictures_seen_in_another_pixel_format_are_still_recognised(tmp_path):
    root = write(tmp_path / "data", lambda _: RNG.integers(0, 60_000, (16, 16), np.uint16))
    first = api.train(small_network(), root, depth="8", epochs=1, out="first")
    second = api.train(small_network(), root, init=first, depth="full", epochs=1, out="second")
    assert any("by the model that this one starts or learns from" in leak for leak in second.record.data.leaks)
