import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import CLASSES, QUICK, picture, save, small_space, write_classes
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from nas import DataOptions, api
from nas.architecture.input import PixelFormat
from nas.data import catalog
from nas.data.batches import Batches
from nas.data.dataset import load
from nas.data.discovery import discover
from nas.data.pictures import cache, decoding
from nas.data.pictures.decoding import open_picture
from nas.data.pictures.pixels import Shape, convert, frame_picture
from nas.data.pictures.survey import Survey
from nas.data.splits import complete_splits, inseparable_units, stratified_subset

SMOOTH = picture("red", 0, 4).resize((48, 32), Image.Resampling.BICUBIC)
GREY16 = Image.fromarray(np.asarray(SMOOTH.convert("L")).astype(np.uint16) * 257)
SIDEWAYS = Image.Exif()
SIDEWAYS[0x0112] = 6


def loaded(source, shape=Shape(16), **options):  # noqa: B008
    return load(discover(source, DataOptions(**options)), DataOptions(**options), shape)


@pytest.mark.parametrize(
    ("stored", "name", "options", "shown"),
    [
        (SMOOTH.convert("CMYK"), "a.jpg", {"quality": 98}, SMOOTH),
        (SMOOTH.rotate(90, expand=True), "a.jpg", {"quality": 98, "exif": SIDEWAYS}, SMOOTH),
        (SMOOTH.rotate(90, expand=True), "a.tif", {"exif": SIDEWAYS}, SMOOTH),
        (SMOOTH.quantize(256), "a.png", {}, SMOOTH),
        (SMOOTH, "a.jpg", {"format": "PNG"}, SMOOTH),
        (GREY16, "a.png", {}, SMOOTH.convert("L")),
        (GREY16, "a.tif", {}, SMOOTH.convert("L")),
        (Image.new("RGBA", (48, 32), (0, 0, 0, 0)), "a.png", {}, Image.new("RGB", (48, 32), "white")),
        (Image.new("P", (48, 32)), "a.gif", {"transparency": 0}, Image.new("RGB", (48, 32), "white")),
    ],
)
def test_pictures_decode_to_what_a_viewer_shows(tmp_path, stored, name, options, shown):
    decoded = convert(open_picture(str(save(stored, tmp_path / name, **options))), PixelFormat())
    assert np.abs(np.asarray(decoded, float) - np.asarray(shown.convert("RGB"))).mean() < 4


def test_crop_pad_and_squash():
    bands = Image.fromarray(np.repeat(np.array([[50, 150, 250]], np.uint8), 30, axis=1).repeat(30, axis=0)).convert(
        "RGB"
    )
    crop, pad, squash = (frame_picture(np.asarray(bands), Shape(30, fit))[:, :, 0] for fit in ("crop", "pad", "squash"))
    assert (crop[15, [4, 15, 25]].tolist(), squash[2, [4, 15, 25]].tolist()) == ([150] * 3, [50, 150, 250])
    assert (pad[15, [4, 15, 25]].tolist(), pad[:9].max()) == ([50, 150, 250], 0)


def test_damaged_and_oversized_files_are_listed_or_stop_a_strict_run(nas, tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "MAX_PIXELS", 10_000)
    root = write_classes(tmp_path / "d")
    cut = save(picture("red", 0, 90), root / "red" / "cut.jpg")
    cut.write_bytes(cut.read_bytes()[:1500])
    (root / "red" / "empty.jpg").touch()
    save(picture("red", 0, 101), root / "red" / "huge.png")
    for _ in ("decoded", "cached"):
        found = nas("data", root)
        assert found["classes"] == dict.fromkeys(CLASSES, 8)
        assert [entry["path"] for entry in found["skipped"]] == [
            str(root / "red" / n) for n in ("cut.jpg", "empty.jpg", "huge.png")
        ]
    assert "over the limit" in found["skipped"][2]["reason"]
    assert "cut.jpg" in nas.error("data", root, "--strict")


def test_duplicates_across_splits_and_classes_are_reported(nas, tmp_path):
    write_classes(tmp_path / "train")
    write_classes(tmp_path / "test", start=7)
    save(picture("red", 0), tmp_path / "train" / "blue" / "wrong.bmp")
    found = nas("data", ".")
    assert sum("test" in entry["splits"] and len(entry["splits"]) == 2 for entry in found["duplicates"]) == 3
    assert [entry["classes"] for entry in found["duplicates"] if len(entry["classes"]) > 1] == [["blue", "red"]]
    assert "wrong.bmp" in nas.text("data", ".")


@pytest.fixture
def opened(monkeypatch):
    paths = []
    monkeypatch.setattr(catalog, "open_picture", lambda path: paths.append(path) or open_picture(path))
    monkeypatch.setattr(catalog.Catalog, "survey", Survey.of([np.zeros((16, 16, 3), np.uint8)]))
    return paths


def test_the_cache_decodes_once_and_notices_a_change(tmp_path, opened):
    root = write_classes(tmp_path / "d")
    first = loaded(root, cache_dir=tmp_path / "cache").fingerprint
    assert loaded(root, cache_dir=tmp_path / "cache").fingerprint == first and len(opened) == 24
    save(picture("red", 99), root / "red" / "0.png")
    assert loaded(root, cache_dir=tmp_path / "cache").fingerprint != first
    assert len(list((tmp_path / "cache").glob("*/pixels.npy"))) == 1


def test_an_interrupted_decode_carries_on(tmp_path, monkeypatch, opened):
    root = write_classes(tmp_path / "d")
    monkeypatch.setattr(cache, "_CHUNK", 10)

    def interrupted(image, shape):
        if len(opened) > 15:
            raise KeyboardInterrupt
        return frame_picture(image, shape)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(cache, "frame_picture", interrupted)
        loaded(root)
    opened.clear()
    resumed = loaded(root)
    assert len(opened) == 14
    assert np.array_equal(resumed.decoded.pixels, loaded(root, cache_dir=tmp_path / "fresh").decoded.pixels)


def test_resident_streamed_and_uncached_batches_are_identical(tmp_path, monkeypatch, capsys):
    root, cpu = write_classes(tmp_path / "d"), torch.device("cpu")
    cached = loaded(root).examples("train", Shape(16))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**6))
    uncached = loaded(root, cache_dir=tmp_path / "full").examples("train", Shape(16))
    assert uncached.store.pixels is None and "does not fit" in capsys.readouterr().err
    sources = (
        Batches(cached, cpu, resident=True),
        Batches(cached, cpu, resident=False),
        Batches(uncached, cpu, resident=False),
    )
    expected, *others = [[*source.shuffled(4, 11, seed=3), *source.in_order(5)] for source in sources]
    for batches in others:
        torch.testing.assert_close(batches, expected)


def test_a_subset_caches_only_its_own_pixels(tmp_path):
    data = loaded(write_classes(tmp_path / "d", 40), None, cache_dir=tmp_path / "cache")
    assert len(data.examples("train", Shape(8), limit=30)) == 30
    assert [np.load(path).shape for path in (tmp_path / "cache").glob("*/pixels.npy")] == [(30, 8, 8, 3)]


def test_the_test_split_depends_on_content_alone(tmp_path):
    def test_digests(*arguments, **options):
        data = loaded(*arguments, **options)
        return sorted(data.digests[data.splits["test"]])

    root = write_classes(tmp_path / "d", 20)
    for path in shutil.copytree(root, tmp_path / "renamed").glob("*/*.png"):
        path.rename(path.with_name(f"x{path.stem[::-1]}.png"))
    assert (
        test_digests(root)
        == test_digests(tmp_path / "renamed", Shape(8), validation=0.3)
        != test_digests(root, split_seed=1)
    )


@given(st.lists(st.integers(1, 60), min_size=2, max_size=6), st.integers(0, 99), st.booleans())
def test_made_splits_partition_and_never_part_twins_or_groups(per_class, seed, grouped):
    rng, labels = np.random.default_rng(seed), np.repeat(np.arange(len(per_class)), per_class)
    digests, nothing = rng.integers(3 * len(labels), size=len(labels)), np.array([], int)
    groups = list(map(str, rng.integers(len(labels), size=len(labels)))) if grouped else None
    given_splits = {"train": rng.permutation(len(labels)), "validation": nothing, "test": nothing}
    splits = complete_splits(given_splits, labels, inseparable_units(digests, groups), None)
    assert sorted(np.concatenate(list(splits.values()))) == list(range(len(labels)))
    assert set(labels[splits["train"]]) == set(labels)
    for marks in (digests, np.array(groups or digests)):
        assert sum(len(set(marks[indices])) for indices in splits.values()) == len(set(marks))


def test_splits_and_subsets_are_stratified():
    labels, nothing = np.repeat([0, 1, 2], [1000, 200, 20]), np.array([], int)
    everything = np.random.default_rng(0).permutation(len(labels))
    splits = complete_splits({"train": everything, "validation": nothing, "test": nothing}, labels, everything, None)
    assert (
        np.bincount(labels[splits["test"]]).tolist()
        == np.bincount(labels[splits["validation"]]).tolist()
        == [150, 30, 3]
    )
    assert np.bincount(labels[stratified_subset(everything, labels, 122)]).tolist() == [100, 20, 10]


def test_imbalance_is_measured_and_balanced_sampling_evens_it():
    images = np.random.default_rng(0).integers(256, size=(220, 8, 8), dtype=np.uint8)
    source = (images, np.repeat([0, 1], [200, 20]))
    summary = api.inspect_data(source)
    assert (summary.imbalance, summary.majority_accuracy) == (10, pytest.approx(200 / 220))
    batches = Batches(loaded(source, Shape(8)).examples("train", Shape(8)), torch.device("cpu"))
    drawn = torch.cat([labels for _, labels in batches.shuffled(50, 40, 0, balanced=True)])
    assert drawn.float().mean().item() == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize(
    "per_class", [[10, 10], [3] * 1000, [12, 12, 1], [47, 46]], ids=["2x10", "1000", "lone", "65 to train"]
)
def test_awkward_datasets_can_be_searched(tmp_path, per_class):
    labels = np.repeat(np.arange(len(per_class)), per_class)
    images = np.random.default_rng(0).integers(256, size=(len(labels), 8, 8), dtype=np.uint8)
    result = api.search((images, labels), space=small_space(), out=tmp_path, trials=1, **QUICK | {"finalist_seeds": 1})
    assert result.best is not None and len(result.record.plan.data.classes) == len(per_class)
