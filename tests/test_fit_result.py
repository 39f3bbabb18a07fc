"""The recommendation and the verdict that follow from a fit's record."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from simulated_fit import new_record

from nas import UserError
from nas.costs.reward import Objective
from nas.runs.fits.record import FitRecord, FittedModel, LeftOut
from nas.runs.fits.result import FitResult
from nas.training.scoring import Scores


def result_of(*rows, **objective):
    """Each row is a name, the pictures that it gets wrong of 1,000, and its latency."""
    models = [
        FittedModel(
            name=name, kind="searched" if name in "SML" else "finetuned", folder=name, resolution=8, inherited=None,
            accuracy=1 - len(wrong) / 1000, test_accuracy=len(wrong) / 1000, params=round(1000 * latency), step_ms=1,
            latency_ms=latency, costs={"latency_ms": latency}, seconds=1, macs=1, is_teacher=name == "teacher",
            resampled=Scores(np.zeros(1000, int), np.eye(2)[np.isin(np.arange(1000), wrong) * 1]).resampled(),
        )
        for name, wrong, latency in rows
    ]  # fmt: skip
    record = FitRecord(budget_seconds=100, donor=None, references=[], models=models, finished=True)
    return FitResult(Path(), replace(record, objective=Objective(**objective)))


def test_the_fastest_model_within_noise_of_the_best_is_recommended():
    rows = [("S", range(150), 1), ("M", range(20, 128), 2), ("resnet", range(100), 20)]
    result = result_of(*rows)
    assert result.recommended.name == "M"
    right = [~np.isin(np.arange(1000), wrong) * 1.0 for _, wrong, _ in rows]
    gap = result.gap(result.recommended)
    assert (gap.low, gap.high) == pytest.approx(stats.ttest_rel(right[1], right[2]).confidence_interval(), abs=2e-3)
    assert result_of(*rows, min_accuracy=0.8).recommended.name == "S"
    beaten = result_of(rows[0], rows[2])
    assert beaten.recommended.name == "resnet" and "For less latency, see S against resnet" in beaten.summary
    for limit in ({"max_params": 5000}, {"max_latency_ms": 5}):
        assert result_of(rows[0], rows[2], **limit).recommended.name == "S"
    with pytest.raises(UserError, match="no model within its limits"):
        result_of(*rows, max_latency_ms=0.5).as_json()


def test_no_accuracy_is_given_up_for_no_gain_in_speed():
    result = result_of(("probe", range(20, 125), 1), ("tuned", range(100), 1))
    assert result.gap(result.record.models[0]).high > 0
    assert [result.recommended.name] == [model.name for model in result.front] == ["tuned"]


@pytest.mark.parametrize(
    ("wrong", "expected", "verdict"),
    [
        (range(20, 123), "stock", "-0.3 points"),
        (range(20, 117), "M", "+0.3 points"),
        (range(60), "M", "+4.0 points"),
        (range(140), "stock", "a loss"),
    ],
)
def test_a_searched_network_must_be_the_more_accurate_at_about_equal_latency(wrong, expected, verdict):
    result = result_of(("fast", range(300), 0.5), ("M", wrong, 0.95), ("stock", range(100), 1))
    (line,) = (line for line in result.summary.splitlines() if "M against stock, at 0.95x its latency" in line)
    assert result.recommended.name == expected and verdict in line


@pytest.mark.parametrize("seconds", [104, 120])
def test_an_overrun_is_called_one(seconds):
    record = replace(result_of(("S", [], 1)).record, seconds=seconds)
    assert ("overran" in FitResult(Path(), record).summary) == (seconds == 120)


def test_the_teacher_is_recommended_only_if_the_options_call_for_it():
    rows = [("S", range(150), 1), ("stock", range(10, 155), 3), ("teacher", range(50), 100)]
    result = result_of(*rows)
    assert (result.recommended.name, result.most_accurate.name) == ("S", "stock") and result.front[-1].is_teacher
    assert "would add 10.0 points, at 100x its latency" in result.summary and "--unlabelled" in result.summary
    assert len(result.verdict) == 5 and not result.warnings and result.verdict[-1].startswith("Next: nas predict")
    wanted = [({"min_accuracy": 0.84}, "S"), ({"min_accuracy": 0.9}, "teacher"), ({"min_accuracy": 0.99}, "stock")]
    wanted += [({"max_latency_ms": 200}, "teacher"), ({"max_latency_ms": 50}, "S"), ({"max_params": 1e9}, "S")]
    assert [result_of(*rows, **options).recommended.name for options, _ in wanted] == [name for _, name in wanted]


def with_data(result, pictures, *left_out):
    models = [replace(model, left_out=own) for model, own in zip(result.record.models, left_out, strict=True)]
    facts = new_record(100, pictures)
    return replace(result, record=replace(facts, models=models, finished=True))


def test_with_few_pictures_the_left_out_loss_chooses():
    result = result_of(("small", range(100), 1), ("large", range(200), 3), ("S", range(195), 0.5))
    losses = (LeftOut(20, 0.7, 0.9), LeftOut(20, 0.8, 0.6), None)
    assert with_data(result, 5000, *losses).recommended.name == "small"
    few = with_data(result, 15, *losses)
    assert few.record.best_of(few.record.models[:2]).name == "large"
    clearly_better = result_of(("small", range(100), 1), ("large", range(200), 3), ("S", range(100), 0.5))
    assert with_data(clearly_better, 15, *losses).recommended.name == "S"


@pytest.mark.parametrize(("wrong", "is_at_chance"), [(790, True), (740, False)])
def test_chance_is_judged_against_the_noise(wrong, is_at_chance):
    result = with_data(result_of(("probe", range(wrong), 1)), 5000, None)
    assert result.is_at_chance == is_at_chance == ("--resolution" in result.summary)
