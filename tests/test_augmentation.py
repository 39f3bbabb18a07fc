import pytest
import torch
from torchvision.transforms.v2 import functional as reference

from nas.data import randaugment
from nas.data.augment import Augmentation, augment, mix


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def pictures(count, size=32):
    return torch.randint(20, 200, (count, size, size, 3), dtype=torch.uint8).permute(0, 3, 1, 2)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("autocontrast", reference.autocontrast),
        ("equalize", reference.equalize),
        ("invert", reference.invert),
        ("posterize", lambda x: reference.posterize(x, 6)),
        ("solarize", lambda x: reference.solarize(x, 213)),
        ("brightness", lambda x: reference.adjust_brightness(x, 1.45)),
        ("colour", lambda x: reference.adjust_saturation(x, 1.45)),
        ("contrast", lambda x: reference.adjust_contrast(x, 1.45)),
        ("sharpness", lambda x: reference.adjust_sharpness(x, 1.45)),
        ("rotate", lambda x: reference.rotate(x, 15, reference.InterpolationMode.BILINEAR)[..., 6:-6, 6:-6]),
    ],
)
def test_operations_at_magnitude_5_equal_torchvisions(name, expected):
    batch = pictures(3) + 40
    ours = getattr(randaugment, name)(batch / 255, torch.full((3, 1, 1, 1), 0.5)).clamp(0, 1) * 255
    ours = ours[..., 6:-6, 6:-6] if name == "rotate" else ours
    assert (ours - expected(batch)).abs().max() < 2


@pytest.mark.parametrize("count", [3, 16, 37])
def test_each_sample_draws_its_operations_evenly_and_keeps_its_place(monkeypatch, count):
    marks = [lambda images, _, n=n: images + torch.eye(17)[n] / 4 for n in range(16)]
    monkeypatch.setattr(randaugment, "OPERATIONS", marks)
    images = torch.zeros(count, 1, 1, 17)
    images[:, 0, 0, 16] = torch.arange(count) / count
    runs = torch.stack([randaugment.randaugment(images, 10)[:, 0, 0] for _ in range(400)])
    assert (runs[..., 16] == images[:, 0, 0, 16]).all() and (runs[..., :16].sum(2) == 0.5).all()
    assert (4 * runs[..., :16].mean(0) - 2 / 16).abs().max() < 0.07


def test_shifts_and_flips_are_whole_pixels_and_per_sample():
    one = pictures(1, 16)
    padded = reference.pad(one, [2], padding_mode="reflect")[0] / 255
    crops = [padded[:, y : y + 16, x : x + 16] for y in range(5) for x in range(5)]
    possible = torch.stack(crops + [crop.flip(2) for crop in crops])
    matches = (augment(one.expand(600, -1, -1, -1), Augmentation(size=16))[:, None] == possible).flatten(2).all(2)
    assert matches.any(1).all() and matches.any(0).all()


def test_crops_cover_the_stated_areas():
    ramp = torch.linspace(0, 255, 64).round().byte()
    picture = torch.stack([ramp.expand(64, 64), ramp[:, None].expand(64, 64), ramp.expand(64, 64)])
    crops = augment(picture.expand(500, -1, -1, -1), Augmentation(size=64, min_area=0.3, flip=False))
    areas = (crops[:, 0, 0, -1] - crops[:, 0, 0, 0]) * (crops[:, 1, -1, 0] - crops[:, 1, 0, 0])
    assert areas.min().item() == pytest.approx(0.3, abs=0.03) and 0.9 < areas.max() <= 1


@pytest.mark.parametrize("settings", [{"mixup": 0.4}, {"cutmix": 1.0}, {"mixup": 0.4, "cutmix": 1.0}])
def test_mixed_labels_weigh_what_the_pixels_do(settings):
    labels = torch.arange(9)
    images, others, kept = mix(
        labels.float()[:, None, None, None].expand(9, 3, 16, 16), labels, Augmentation(size=16, **settings)
    )
    torch.testing.assert_close(images.mean((1, 2, 3)), kept * labels + (1 - kept) * others)
    assert len(kept.unique()) > 4 and (others != labels).all()
