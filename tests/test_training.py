import copy
import csv
import shutil

import numpy as np
import pytest
import torch
from helpers import CLASSES, picture, save, small_network, start_nas, wait_until, write_classes
from safetensors.torch import load_file
from sklearn import metrics

from nas import DataOptions, api, save_architecture
from nas.data.batches import Batches
from nas.data.dataset import load
from nas.data.discovery import discover
from nas.data.pictures.pixels import Shape
from nas.runs.model_record import ModelRecord
from nas.training.scoring import Scores

EVERYTHING = [
    "mixup=0.2",
    "cutmix=0.5",
    "randaugment=6",
    "dropout=0.2",
    "stochastic_depth=0.2",
    "ema=0.99",
    "min_area=0.5",
    "precise_bn=true",
]


def test_a_model_folder_holds_what_deployment_needs(nas, trained, pictures):
    assert {"model.json", "architecture.json", "weights.safetensors"} <= {
        path.name for path in trained.folder.iterdir()
    }
    record = trained.record
    assert (record.classes, record.preprocessing.resolution, len(record.history)) == (list(CLASSES), 16, 8)
    assert record.test_accuracy > 0.9
    found = nas("evaluate", trained.folder, pictures)
    assert (found["accuracy"], found["pictures"]) == (record.test_accuracy, record.data.splits["test"])
    assert list(found["per_class"]) == list(CLASSES) and np.sum(found["confusion"]) == found["pictures"]
    assert nas("describe", trained.folder)["params"] == record.params
    assert "top-1" in nas.text("evaluate", trained.folder, pictures)


def test_precise_batch_norm_gives_torchs_statistics_of_the_unaugmented_pictures(pictures):
    settings = {"epochs": 1, "batch_size": 1000, "jitter": 0.8, "dropout": 0.5, "precision": "fp32", "device": "cpu"}
    trained = api.train(small_network(), pictures, precise_bn=True, out="model", **settings)
    ours, reference = trained.module(), copy.deepcopy(trained.module())
    training = load(discover(pictures, DataOptions()), DataOptions()).examples("train", Shape(16))
    batch, _ = next(Batches(training, torch.device("cpu")).in_order(len(training)))
    torch.optim.swa_utils.update_bn([batch / 255], reference)
    for (name, own), expected in zip(ours.named_buffers(), reference.buffers(), strict=True):
        if "running" in name:
            torch.testing.assert_close(own, expected, atol=1e-4, rtol=1e-3)


def test_evaluation_takes_new_pictures_of_any_known_classes(nas, trained, tmp_path):
    found = nas("evaluate", trained.folder, write_classes(tmp_path / "new", 5, ["red"], start=100, size=40))
    assert (found["pictures"], list(found["per_class"])) == (5, ["red"])
    (tmp_path / "new" / "red").rename(tmp_path / "new" / "pink")
    write_classes(tmp_path / "new", 2, ["blue"])
    assert "'pink'" in nas.error("evaluate", trained.folder, "new")


def test_metrics_equal_scikit_learns():
    rng = np.random.default_rng(0)
    labels, logits = rng.choice(8, 300, p=np.arange(1, 9) / 36), rng.normal(size=(300, 8))
    found = Scores(labels, logits).evaluation("test", list("abcdefgh"))
    assert found.balanced_accuracy == pytest.approx(metrics.balanced_accuracy_score(labels, logits.argmax(1)))
    assert found.top5 == pytest.approx(metrics.top_k_accuracy_score(labels, logits, k=5))
    matrix = metrics.confusion_matrix(labels, logits.argmax(1))
    assert found.confusion == [(*place, number) for place, number in np.ndenumerate(matrix) if number]


def test_predict_walks_folders_skips_damage_and_writes_inert_csv(nas, trained, tmp_path):
    save(picture("red", 200), tmp_path / "in" / "deep" / "a.png")
    save(picture("blue", 200), tmp_path / "=cmd.png")
    (tmp_path / "in" / "broken.jpg").write_text("no")
    found = nas("predict", trained.folder, "in", "=cmd.png", "--out", "out.csv")
    assert [entry["label"] for entry in found["predictions"]] == ["red", "blue"] and len(found["skipped"]) == 1
    whole = torch.from_numpy(np.array(picture("red", 200))).permute(2, 0, 1)[None] / 255
    assert found["predictions"][0]["probability"] == pytest.approx(
        trained.module()(whole).softmax(1).max().item(), abs=1e-5
    )
    with open("out.csv") as file:
        assert list(csv.DictReader(file))[1]["path"] == "'=cmd.png"


@pytest.mark.parametrize("optimizer", ["adamw", "sgd", "rmsprop"])
def test_an_interrupted_run_ends_with_the_weights_of_an_unbroken_one(pictures, tmp_path, monkeypatch, optimizer):
    from nas.training.monitor import Monitor

    def interrupt(_, epoch, *rest):
        if epoch.epoch == 2:
            raise KeyboardInterrupt

    settings = {"epochs": 4, "optimizer": optimizer, "device": "cpu", **dict(item.split("=") for item in EVERYTHING)}
    unbroken = api.train(small_network(), pictures, out=tmp_path / "a", **settings)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Monitor, "epoch_ended", interrupt)
        api.train(small_network(), pictures, out=tmp_path / "b", **settings)
    resumed = api.train(small_network(), pictures, out=tmp_path / "b", **settings)
    torch.testing.assert_close(resumed.module().state_dict(), unbroken.module().state_dict(), atol=0, rtol=0)


def test_a_killed_run_ends_with_the_weights_of_an_unbroken_one(nas, pictures, tmp_path):
    save_architecture(small_network(), tmp_path / "a.json")
    words = ["train", tmp_path / "a.json", pictures, "--epochs", 12, "--resizing", "progressive", "--device", "cpu"]
    words += [word for setting in EVERYTHING for word in ("--set", setting)]
    process = start_nas(*words, "--out", tmp_path / "killed")
    wait_until(
        lambda: ModelRecord.is_in(tmp_path / "killed") and len(ModelRecord.load(tmp_path / "killed").history) >= 3,
        process,
    )
    process.kill()
    process.communicate()
    nas(*words, "--out", "killed")
    assert "Resuming after epoch" in nas.stderr
    nas(*words, "--out", "unbroken")
    torch.testing.assert_close(
        *(load_file(f"{name}/weights.safetensors") for name in ("killed", "unbroken")), atol=0, rtol=0
    )


def test_another_training_does_not_overwrite_a_model(nas, trained, pictures, tmp_path):
    copy = shutil.copytree(trained.folder, tmp_path / "copy")
    assert "epochs was 8, now 3" in nas.error("train", copy, pictures, "--epochs", 3, "--out", copy)
    assert api.load_model(copy).record == trained.record


def test_init_keeps_the_features_and_replaces_the_classifier(nas, trained, tmp_path):
    write_classes(tmp_path / "two", 10, ["red", "blue"])
    nas(
        "train",
        trained.folder,
        "two",
        "--drop-classes",
        "--init",
        trained.folder,
        "--epochs",
        1,
        "--learning-rate",
        1e-9,
        "--out",
        "tuned",
    )
    before, after = trained.module().network, api.load_model("tuned").module().network
    torch.testing.assert_close(after.stem.conv.weight, before.stem.conv.weight)
    assert after.classifier.out_features == 2
    assert "different networks" in nas.error("train", "resnet18", "two", "--init", trained.folder, "--drop-classes")
    assert "needs weights" in nas.error("train", "resnet18", "two", "--recipe", "finetune")
    assert "other classes" in nas.error("train", trained.folder, "two", "--teacher", trained.folder)


def test_a_teacher_teaches(trained, pictures, tmp_path):
    """Against labels that say the opposite, too."""
    swapped = shutil.copytree(pictures, tmp_path / "swapped")
    for old, new in (("red", "x"), ("blue", "red"), ("x", "blue")):
        (swapped / old).rename(swapped / new)
    red = save(picture("red", 200), tmp_path / "red.png")

    def chance_of_red(**settings):
        student = api.train(small_network(), swapped, out=tmp_path / str(len(settings)), epochs=6, **settings).module()
        return student(torch.from_numpy(np.array(picture("red", 200))).permute(2, 0, 1)[None] / 255).softmax(1)[0, 2]

    assert api.predict(trained, red).predictions[0].label == "red"
    assert chance_of_red(teacher=trained) > chance_of_red() + 0.1


@pytest.mark.parametrize(("arch", "recipe"), [("resnet18-d", "bag-of-tricks"), ("timm:test_resnet", "efficientnetv2")])
def test_any_model_trains_under_the_published_recipes(nas, pictures, arch, recipe):
    found = nas(
        "train", arch, pictures, "--recipe", recipe, "--epochs", 2, "--fit", "pad", "--tensorboard", "--out", "m"
    )
    assert found["resolution"] == 16 and len(found["history"]) == 2  # never enlarged
    assert "RandAugment" in nas.stderr
    assert list(api.load_model("m").folder.glob("tensorboard/events.*")) and api.load_model("m").shape[:2] == (
        16,
        "pad",
    )


def test_divergence_is_explained(nas, trained, pictures):
    assert "diverged" in nas.error("train", trained.folder, pictures, "--epochs", 2, "--learning-rate", 1e30)
