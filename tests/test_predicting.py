"""Pictures from memory, and probabilities that mean something."""

import csv
import pickle
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import picture
from sklearn.calibration import calibration_curve
from sklearn.metrics import log_loss
from torchvision.transforms.functional import normalize, pil_to_tensor, to_tensor

from nas import UserError, api
from nas.models.build import Classifier
from nas.training.confidence.temperature import fit_temperature
from nas.training.scoring import Scores

PHOTO = picture("red", 500, 24)
FORMS = {
    "PIL": PHOTO,
    "PIL with alpha": PHOTO.convert("RGBA"),
    "array": np.asarray(PHOTO),
    "array of floats": np.asarray(PHOTO) / 255,
    "array of floats to 255": np.asarray(PHOTO, np.float32),
    "tensor": pil_to_tensor(PHOTO),
    "tensor of floats": to_tensor(PHOTO).requires_grad_(),
    "batch": to_tensor(PHOTO)[None],
    "list": [PHOTO],
}


@pytest.mark.parametrize("form", FORMS)
def test_a_picture_in_memory_gets_its_files_answer(trained, form):
    PHOTO.save("a.png")
    (file,), (given,) = (api.predict(trained, each).predictions for each in ("a.png", FORMS[form]))
    assert given == replace(file, path="<picture 0>")


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (normalize(to_tensor(PHOTO), [0.5] * 3, [0.2] * 3), "<picture 1>: it has negative values"),
        (np.zeros((8, 8, 7), np.uint8), "<picture 1>: it has 7 channels"),
        (np.zeros(5), "not a path"),
        (None, "a NoneType is not a path"),
    ],
)
def test_a_bad_picture_in_memory_is_named_and_never_skipped(trained, bad, cause):
    with pytest.raises(UserError, match=cause):
        api.predict(trained, [PHOTO, bad])


def test_a_loaded_model_is_not_loaded_again_but_a_replaced_file_is(trained):
    model = api.load_model(shutil.copytree(trained.folder, "copy"))
    api.export(model, out="a.onnx")
    first = model.predict(PHOTO)
    assert pickle.loads(pickle.dumps(model)).predict(PHOTO) == first
    replace(model.record, temperature=2 * model.record.temperature).save(model.folder)
    before = api.predict("a.onnx", PHOTO).predictions[0].probability
    api.export("copy", out="a.onnx")
    assert api.predict("a.onnx", PHOTO).predictions[0].probability < before
    shutil.rmtree("copy")
    assert model.predict(PHOTO) == api.predict(model, PHOTO) == first


def test_top_classes_and_unsure_answers(nas, trained, pictures):
    grey = torch.full((3, 16, 16), 0.4)
    clear, vague = trained.predict(PHOTO, grey, top=9).predictions
    assert next(iter(clear.top.items())) == ("red", pytest.approx(clear.probability))
    assert sum(clear.top.values()) == pytest.approx(1) and vague.probability < clear.probability
    found = trained.predict(PHOTO, grey, min_confidence=(clear.probability + vague.probability) / 2)
    assert [each.label for each in found.predictions] == ["red", "unsure"]
    assert "likeliest" in nas.text("predict", trained.folder, pictures / "red", "--top", 2)
    nas("predict", trained.folder, pictures / "red", "--top", 2, "--min-confidence", "100%", "--out", "a.csv")
    row = next(csv.DictReader(Path("a.csv").read_text().splitlines()))
    assert (row["label"], row["label_1"]) == ("unsure", "red") and float(row["probability_2"]) < 0.5
    assert "from 0 to 1" in nas.error("predict", trained.folder, pictures, "--min-confidence", 90)


def drawn(temperature):
    """Labels that follow the logits at this temperature."""
    logits = 3 * torch.randn(8000, 5, generator=(generator := torch.Generator().manual_seed(0)))
    return Scores(
        torch.multinomial((logits / temperature).softmax(1), 1, generator=generator)[:, 0].numpy(), logits.numpy()
    )


@pytest.mark.parametrize("temperature", [0.5, 1, 3])
def test_the_temperature_is_found_unless_it_could_not_be_folded_in(temperature):
    layers, pictures = [torch.nn.Flatten(), torch.nn.Linear(12, 5)], torch.rand(2, 3, 2, 2)
    found = fit_temperature(Classifier(torch.nn.Sequential(*layers)), pictures, drawn(temperature))
    assert found == pytest.approx(temperature, rel=0.05)
    assert fit_temperature(Classifier(torch.nn.Sequential(*layers, torch.nn.Tanh())), pictures, drawn(temperature)) == 1


def test_calibration_figures_equal_scikit_learns():
    scores = drawn(2)
    chances, found = torch.tensor(scores.logits).double().softmax(1).numpy(), scores.evaluation("test", "abcde")
    confidence, is_right = chances.max(1), chances.argmax(1) == scores.labels
    counts = np.histogram(confidence, 10, (0, 1))[0]
    gaps = np.abs(np.subtract(*calibration_curve(is_right, confidence, n_bins=10)))
    assert found.metrics["calibration_error"] == pytest.approx(np.average(gaps, weights=counts[counts > 0]), abs=1e-4)
    assert found.metrics["log_loss"] == pytest.approx(log_loss(scores.labels, chances))
    row = found.answered[4]
    assert (row.share, row.accuracy) == ((confidence >= 0.9).mean(), is_right[confidence >= 0.9].mean())


def test_the_temperature_is_in_the_model_and_its_exports(trained, pictures):
    images, temperature = to_tensor(PHOTO)[None], trained.record.temperature
    assert abs(temperature - 1) > 0.02
    torch.testing.assert_close(trained.module()(images), trained.module(calibrated=False)(images) / temperature)
    exported = api.evaluate(api.export(trained, out="a.onnx").path, pictures)
    assert exported.metrics["log_loss"] == pytest.approx(trained.record.test.metrics["log_loss"], rel=1e-3)
