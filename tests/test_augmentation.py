import pytest
import torch
from torchvision.transforms.v2 import functional as reference

from nas.data.augmentation import randaugment
from nas.data.augmentation.augment import Augmentation, augment, mix


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def pictures(count, size=32):
    return torch.randint(20, 200, (count, size, size, 3), dtype=torch.uint8).permute(0, 3, 1, 2)


def test_every_operation_at_magnitude_5_equals_torchvisions(monkeypatch):
    monkeypatch.setattr(randaugment, "LAYERS", 1)
    one, smooth = pictures(1) + 40, reference.InterpolationMode.BILINEAR
    enhancements = ("adjust_brightness", "adjust_saturation", "adjust_contrast", "adjust_sharpness")
    expected = [
        *(getattr(reference, name)(one) for name in ("autocontrast", "equalize", "invert")),
        reference.posterize(one, 6),
        reference.solarize(one, 213),
        *(getattr(reference, name)(one, factor) for name in enhancements for factor in (0.55, 1.45)),
        *(reference.rotate(one, angle, smooth) for angle in (-15, 15)),
        *(reference.affine(one, 0, move, 1, 0, smooth) for move in ([4.8, 0], [-4.8, 0], [0, 4.8], [0, -4.8])),
        *(
            reference.affine(one, 0, [0, 0], 1, shear, smooth)
            for shear in ([8.53, 0], [-8.53, 0], [0, 8.53], [0, -8.53])
        ),
    ]
    ours = 255 * randaugment.randaugment(one.expand(32, -1, -1, -1) / 255, 5)
    errors = (ours[:, None] - torch.cat(expected))[..., 6:-6, 6:-6].abs().amax((2, 3, 4))
    assert errors.amin(0).max() < 2


@pytest.mark.parametrize("count", [3, 16, 37])
def test_each_sample_draws_its_operations_evenly_and_keeps_its_place(monkeypatch, count):
    monkeypatch.setattr(randaugment, "LAYERS", 1)
    images = (torch.arange(count) / 255)[:, None, None, None].expand(-1, 3, 8, 8)
    runs = torch.stack([randaugment.randaugment(images, 1e-4)[:, 0, 4, 4] for _ in range(400)])
    is_inverted = runs > 0.5
    assert torch.allclose(torch.where(is_inverted, 1 - runs, runs), images[:, 0, 0, 0], atol=1e-3)
    assert (is_inverted.float().mean(0) - 1 / 16).abs().max() < 0.05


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
