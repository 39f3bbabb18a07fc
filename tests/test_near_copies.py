"""Altered copies stay in one split, and pictures that are merely alike do not."""

import io
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import small_network
from PIL import Image, ImageEnhance, ImageOps

from nas import DataOptions, UserError, api
from nas.data.dataset import load
from nas.data.discovery import discover
from nas.data.splits import complete_splits, inseparable_units, shuffled_by_content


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
