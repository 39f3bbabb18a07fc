"""Defaults that follow the data: augmentation that keeps the label, and classes that count equally."""

from pathlib import Path

import numpy as np
import pytest
from helpers import QUICK, small_network, small_space

from nas import DataOptions, api
from nas.data.augmentation.invariance import harmed_outputs
from nas.data.dataset import load
from nas.data.discovery import discover
from nas.data.pictures.pixels import Shape


def noise(count, size=24):
    return np.random.default_rng(0).integers(60, size=(count, size, size, 3), dtype="u1")


def slants(count=300):
    """Among other classes, a stroke like / or like \\, anywhere in the picture."""
    pictures, steps = noise(count), np.arange(9)
    strokes = [(steps, steps), (steps, 8 - steps), (steps, 0 * steps), (0 * steps, steps)]
    for number, (y, x) in enumerate(np.random.default_rng(1).integers(3, 12, (count, 2))):
        pictures[number, y + strokes[number % 4][0], x + strokes[number % 4][1]] = 255
    return pictures, np.arange(count) % 4


def gauge():
    places = np.random.default_rng(1).uniform(4, 20, 300)
    return noise(300) + np.uint8(190 * np.exp(-((np.arange(24) - places[:, None]) ** 2) / 4))[:, None, :, None], places


def shades():
    return noise(300) + np.uint8(80 + 12 * (np.arange(300) % 4))[:, None, None, None], np.arange(300) % 4


def off_centre():
    pictures = noise(300)
    pictures[::2, 8:16, 8:16] = pictures[1::2, 8:16, 10:18] = 255
    return pictures, np.arange(300) % 2


def harmed(source):
    return harmed_outputs(load(discover(source, DataOptions()), DataOptions()), Shape(24))


def test_only_what_destroys_a_label_is_blamed():
    assert (found := harmed(slants()))["mirroring"] in ("0", "1") and "shifting" not in found
    assert {"mirroring", "shifting"} <= harmed(gauge()).keys()
    assert "shifting" in harmed(off_centre())
    assert harmed(shades()).keys() == {"changing colours"}
    assert harmed((noise(300), np.arange(300) % 3)) == {}
    with np.load(Path(api.__file__).parents[1] / "data/demo/fashion-mnist.npz") as demo:
        clothes = [demo[key][:1500] for key in ("images", "labels")]
    assert harmed(tuple(clothes)).keys() <= {"changing colours"}


def test_trainings_and_proxies_follow_the_decision_unless_the_user_has_made_one():
    assert not api.train(small_network(24), slants(), epochs=1, out="m").record.recipe.flip
    assert api.train(small_network(24), slants(), epochs=1, flip=True, out="n").record.recipe.flip
    recipe = api.train(small_network(24), gauge(), recipe="bag-of-tricks", epochs=1, out="o").record.recipe
    assert (recipe.flip, recipe.shift, recipe.min_area) == (False, 0, 1)
    proxy = api.search(gauge(), space=small_space(), trials=1, out="run", **QUICK).record.plan.proxy
    assert not proxy.flip and not proxy.shift


def test_a_rare_class_counts_by_default_and_ignoring_it_is_named(nas):
    labels = (np.arange(400) % 10 == 0).astype(int)
    np.savez("d.npz", images=noise(400, 8), labels=labels)
    model = api.train(small_network(), "d.npz", epochs=1, out="m")
    found = api.evaluate(api.export(model, out="m.onnx").path, "d.npz")
    assert model.record.recipe.balanced and found.accuracy == found.balanced_accuracy == model.record.test_accuracy
    words = ("train", "m", "d.npz", "--epochs", 2, "--no-balanced", "--out", "n")
    assert "on 1, which it never predicts" in nas.text(*words)


def test_targets_keep_digits_that_float32_would_lose():
    seconds = np.arange(200) % 40
    data = (noise(200, 16) // 4 + np.uint8(5 * seconds)[:, None, None, None], 1.7e9 + 0.25 + seconds)
    model = api.train(small_network(), data, task="regression", epochs=12, precision="fp32", out="m")
    tuned = api.train(model, data, task="regression", init=model, teacher=model, epochs=1, out="n")
    for each in (model, tuned, api.export(model, out="m.onnx").path):
        assert api.evaluate(each, data).metrics["mae"] < 3
    assert api.export(model, out="m.py").difference == pytest.approx(0, abs=1e-12)


def test_pictures_of_many_shapes_are_squashed_and_not_cropped():
    data = [(each[:: 1 + 3 * (n % 2), :: 4 - 3 * (n % 2)], n // 2 % 2) for n, each in enumerate(noise(40, 48))]
    assert api.train(small_network(), data, epochs=1, out="m").record.preprocessing.fit == "squash"
