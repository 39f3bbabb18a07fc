"""Altered copies and the frames of a clip stay in one split, and pictures that are merely alike do not."""

import io
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import save, small_network
from PIL import Image, ImageEnhance, ImageOps

from nas import DataOptions, UserError, api
from nas.data.dataset import load
from nas.data.discovery import discover
from nas.data.relatives.hashes import ORIENTATIONS, low_frequencies, oriented, oriented_frequencies
from nas.data.splits import complete_splits, inseparable_units, shuffled_by_content
from nas.data.unlabelled import read_unlabelled


def photo(seed):
    """Smooth at two scales, so that it survives resizing as a photo does."""
    rng = np.random.default_rng(seed)
    layers = (Image.fromarray(rng.integers(255, size=(n, n, 3), dtype="u1")).resize((64, 64)) for n in (4, 10))
    return Image.blend(*layers, 0.4)


def jpeg(image):
    image.save(file := io.BytesIO(), "JPEG", quality=60)
    return Image.open(file)


CHANGES = {
    "re-encoded": jpeg,
    "resized": lambda image: image.resize((45, 45)),
    "brightened": lambda image: ImageEnhance.Brightness(image).enhance(1.2),
    "cropped": lambda image: image.crop((4, 1, 63, 60)),
    "mirrored": ImageOps.mirror,
    "upside down": ImageOps.flip,
    "turned": lambda image: jpeg(image.rotate(90)),
    "turned back": lambda image: image.rotate(270),
}


def opened(source):
    return load(discover(source, DataOptions()), DataOptions())


def labelled(pictures):
    return [(picture, number % 2) for number, picture in enumerate(pictures)]


@pytest.mark.parametrize("change", CHANGES)
def test_copies_share_a_split_and_no_other_picture_moves(change):
    data = opened(labelled([*map(photo, range(120)), *(CHANGES[change](photo(n)) for n in range(40))]))
    assert len(set(data.copies[:120])) == 120 and np.mean(data.copies[120:] == data.copies[:40]) >= 0.95
    assert sum(len(set(data.copies[indices])) for indices in data.splits.values()) == len(set(data.copies))
    order, none = shuffled_by_content(data.digests, data.labels, 0), np.array([], int)
    given = {"train": order, "validation": none, "test": none}
    for name, indices in complete_splits(given, data.labels, inseparable_units(data.digests, None), None).items():
        assert [n for n in indices if 40 <= n < 120] == [n for n in data.splits[name] if 40 <= n < 120]


@pytest.mark.parametrize("scene", [np.full((64, 64, 3), 60), np.asarray(photo(0))], ids=["open sea", "one part"])
def test_look_alikes_do_not_join_into_one_set(scene):
    pictures = (scene + np.random.default_rng(0).normal(0, 3, (200, 64, 64, 3))).clip(0, 255).astype("u1")
    data = opened((pictures, np.arange(200) % 2))
    assert np.bincount(data.copies).max() <= 12 and all(
        25 <= len(data.unleaked(s)) <= 35 for s in ("validation", "test")
    )


def test_a_run_from_before_the_check_says_why_it_needs_a_new_folder():
    now = api.inspect_data(labelled([*map(photo, range(20)), jpeg(photo(0))]))
    assert now.near_copies == 1 and "near-copies" in now.changes_from(replace(now, near_copies=None, fingerprint=""))[0]


def test_copies_across_the_users_own_splits_are_not_scored():
    train, copies = labelled(map(photo, range(60))), labelled(jpeg(photo(n)) for n in range(10))
    source = {"train": train, "test": copies + labelled(map(photo, range(100, 106)))}
    model = api.train(small_network(), source, epochs=1, out="m")
    assert model.record.test.pictures == api.evaluate(model, source).pictures == 6
    assert api.train(small_network(), {"train": train, "test": copies}, epochs=1, out="n").record.test is None
    with pytest.raises(UserError, match="there is no accuracy"):
        api.train(
            small_network(), {"train": train, "validation": copies, "test": source["test"][10:]}, epochs=1, out="o"
        )
    assert not Path("o").exists()


def is_kept_together(data, families):
    return sum(len(set(families[indices])) for indices in data.splits.values()) == len(set(families))


def test_the_frequencies_of_each_orientation_follow_from_those_of_one():
    thumbnails = np.random.default_rng(0).integers(255, size=(3, 32, 32), dtype="u1")
    for orientation in range(ORIENTATIONS):
        expected = low_frequencies(oriented(thumbnails, orientation), 8).reshape(3, -1)
        assert oriented_frequencies(low_frequencies(thumbnails, 8), orientation) == pytest.approx(expected, abs=0.5)


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_many_copies_stay_together_in_clumps_and_whatever_their_labels(task):
    def copy(seed, number):
        picture = photo(seed).crop((2, 2, 62, 62)).resize((64, 64)) if number % 2 else photo(seed)
        picture.save(file := io.BytesIO(), "JPEG", quality=55 + number)
        return np.asarray(Image.open(file))

    families = np.arange(10).repeat(40)
    pictures = np.stack([copy(seed, number % 40) for number, seed in enumerate(families)])
    labels = np.random.default_rng(0).random(400)
    options = DataOptions(task=task)
    data = load(discover((pictures, labels if task == "regression" else (3 * labels).astype(int)), options), options)
    assert len(set(data.copies)) == 10 and is_kept_together(data, families)


def write_clips(root, name, clips=16, frames=8):
    """A camera that moves too fast for its frames to be near-copies. It gives each file's clip."""
    written = {}
    for clip in range(clips):
        tint = Image.new("RGB", (192, 192), (15 * clip,) * 3)
        scene = Image.blend(photo(clip).resize((192, 192)), tint, 0.6)
        for frame in range(frames):
            view = scene.rotate(12 * (-1) ** frame).crop((20 + 8 * frame, 48, 116 + 8 * frame, 144))
            written[str(save(view, root / name(clip, frame)))] = clip
    return written


@pytest.mark.parametrize(
    "name",
    [
        lambda clip, frame: f"{'ab'[clip % 2]}/clip{clip}_frame{frame}.png",
        lambda clip, frame: f"{'ab'[frame > 3]}/video_{clip}-Frame_{frame:04}.png",
        lambda clip, frame: f"{'ab'[clip % 2]}/take{clip}/frame{frame}.png",
        lambda clip, frame: f"{'ab'[clip % 2]}/GOPR{clip:04}_{30 * frame}.png",
    ],
    ids=["named", "labels change", "a folder each", "only numbered"],
)
def test_the_frames_of_a_clip_stay_together(tmp_path, name):
    written = write_clips(tmp_path / "clips", name)
    data = opened(tmp_path / "clips")
    families = np.array([written[data.catalog.pictures.name(index)] for index in range(len(written))])
    assert is_kept_together(data, families) and len(set(data.copies)) == 16
    ungrouped = load(data.catalog, DataOptions(group="none"))
    assert len(set(ungrouped.copies)) > 64


def test_numbered_photos_are_not_a_clip(tmp_path):
    for number in range(80):
        save(photo(number), tmp_path / f"photos/{'ab'[number % 2]}/IMG_{number:04}.png")
    assert len(set(opened(tmp_path / "photos").copies)) == 80


@pytest.mark.parametrize("change", ["re-encoded", "resized", "brightened", "turned"])
def test_a_model_recognises_its_pictures_when_they_are_saved_again(change):
    model = api.train(small_network(), labelled(map(photo, range(60))), epochs=1, out="m")
    again = labelled([*(CHANGES[change](photo(n)) for n in range(60)), *map(photo, range(100, 120))])
    assert api.evaluate(model, again).pictures == 20 + model.record.test.pictures
    on = api.train(small_network(), again, init=model, epochs=1, out="n").record
    assert any("starts or learns from" in leak for leak in on.data.leaks)


def test_look_alikes_are_not_taken_for_pictures_that_were_seen():
    def parts(seed):
        noisy = np.asarray(photo(0)) + np.random.default_rng(seed).normal(0, 3, (60, 64, 64, 3))
        return noisy.clip(0, 255).astype("u1"), np.arange(60) % 2

    assert api.evaluate(api.train(small_network(), parts(0), epochs=1, out="m"), parts(1)).pictures == 60


def test_unlabelled_copies_of_held_out_pictures_are_not_trained_on(tmp_path):
    data = opened(labelled(map(photo, range(60))))
    for number in range(70):
        save(CHANGES["cropped"](photo(number)), tmp_path / f"extra/{number:03}.png")
    usable = set(read_unlabelled(tmp_path / "extra", data, None).rows.tolist())
    harmless = {*data.splits["train"].tolist(), *range(60, 70)}
    assert harmless <= usable and len(usable - harmless) <= 1  # a few cropped copies in a hundred are missed
