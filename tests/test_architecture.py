import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from helpers import SAMPLES, small_network, write_classes
from hypothesis import given
from published_counts import PUBLISHED_COUNTS
from strategies import architectures

from nas import Regularisation, Stage, UserError, api, load_architecture, save_architecture
from nas.architecture.published import PUBLISHED
from nas.costs.counts import count
from nas.models.build import build_model
from nas.scaling.rule import scale_to_budgets, scale_within
from nas.timing.traced_counts import count_module


@pytest.mark.parametrize("name", PUBLISHED_COUNTS)
def test_published_networks_have_their_exact_counts(nas, name):
    found = nas("describe", name)
    assert (found["resolution"], found["params"], found["macs"]) == PUBLISHED_COUNTS[name]


@given(architectures(widths=(5, 8, 18), expansions=(1, 2.5, 6), se=(None, 0, 0.25, 0.1)))
def test_closed_form_counts_equal_torchs_counter(architecture):
    assert count(architecture, 7) == count_module(build_model(architecture, 7), architecture.input)


@given(architectures(expansions=(1, 2.5, 4), se=(None, 0, 0.5)))
def test_file_round_trip(tmp_path_factory, architecture):
    path = tmp_path_factory.mktemp("file") / "a.json"
    save_architecture(architecture, path)
    assert load_architecture(path) == architecture
    assert load_architecture(path).id == architecture.id


def test_id_is_of_the_network_alone():
    network = small_network()
    split = replace(network.stages[1], layers=1)
    regrouped = replace(network, stages=(network.stages[0], split, replace(split, stride=1)))
    assert regrouped.id == replace(network, name="x", regularisation=Regularisation(dropout=0.5)).id == network.id
    assert replace(network, head=40).id != network.id


def test_file_as_windows_and_people_write_it(tmp_path):
    clean = (SAMPLES / "architecture-v1.json").read_text()
    typed = (
        clean.replace('"kernel": 3', '"Kernel": "3x3"').replace("fused_mbconv", "Fused-MBConv").replace("\n", "\r\n")
    )
    for encoding in ("utf-8-sig", "utf-16"):
        (tmp_path / "a.json").write_bytes(typed.encode(encoding))
        assert load_architecture(tmp_path / "a.json") == load_architecture(SAMPLES / "architecture-v1.json")


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda file: file["stages"][0].update(kernel=4), r"stages\[1\].kernel.*odd"),
        (lambda file: file["stages"][0].update(kernal=3), "kernal: unknown key"),
        (lambda file: file.pop("head"), "head: this key is missing"),
        (lambda file: file.update(version=99), "Upgrade"),
        (lambda file: file.update(stages=[]), "1 to 32 stages"),
    ],
)
def test_a_wrong_file_is_named_with_its_key(tmp_path, spoil, words):
    document = json.loads((SAMPLES / "architecture-v1.json").read_text())
    spoil(document)
    (tmp_path / "mine.json").write_text(json.dumps(document))
    with pytest.raises(UserError, match=f"mine.json.*{words}"):
        load_architecture(tmp_path / "mine.json")


def test_a_giant_is_refused_before_it_is_built():
    giant = replace(small_network(), stages=(Stage("fused", 7, 32, 1, 16384, 200),))
    with pytest.raises(UserError, match="over the limit"):
        build_model(giant, 10)


@pytest.mark.parametrize("size", ["M", "L"])
def test_scaling_v2_s_lands_near_the_released_sizes(size):
    scaled = api.scale("efficientnetv2-s")[size]
    released = PUBLISHED[f"efficientnetv2-{size.lower()}"]
    assert count(scaled, 1000) == pytest.approx(count(released, 1000), rel=0.2)
    assert (scaled.resolution, scaled.regularisation) == (released.resolution, released.regularisation)


@given(architectures())
def test_a_family_grows_most_in_its_later_stages(base):
    small, medium, large = scale_within(base, lambda _: None, max_resolution=40).values()
    assert small == base
    assert count(small, 10).params < count(medium, 10).params < count(large, 10).params
    for member in (medium, large):
        gains = [stage.layers - was.layers for stage, was in zip(member.stages, base.stages, strict=True)]
        assert gains == sorted(gains) and gains[-1] > 0
        assert all(stage.channels % 8 == 0 for stage in member.stages)
        assert base.resolution < member.resolution <= 40


def test_budgets_get_the_largest_network_that_fits():
    def cost(network):
        return count(network, 10).macs / 1e8

    base = PUBLISHED["efficientnetv2-b0"]
    family = scale_to_budgets(base, [8, 20, 40], cost)
    for budget, network in zip([8, 20, 40], family.values(), strict=True):
        assert 0.7 * budget < cost(network) <= budget
    with pytest.raises(UserError, match=r"already takes 7\.2 ms"):
        scale_to_budgets(base, [1, 2, 3], cost)


@pytest.mark.parametrize(
    "words", [["--help"], ["describe", "efficientnet-b0"], ["scale", "efficientnet-b0"], ["data", "photos"]]
)
def test_light_commands_import_neither_torch_nor_optuna(tmp_path, words):
    write_classes(tmp_path / "photos", per_class=5)
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "nas", *words], capture_output=True, text=True, cwd=tmp_path
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0
    assert "nas.cli" in imported and not imported & {"torch", "optuna"}


def test_numpy_numbers_name_the_same_network():
    assert Stage("mbconv", np.int64(3), np.float32(2.3), 1, 8, 1, np.float32(0.1)) == Stage(
        "mbconv", 3, 2.3, 1, 8, 1, 0.1
    )
    with pytest.raises(UserError, match="se: this takes a ratio"):
        Stage("mbconv", 3, 1, 1, 8, 1, np.True_)
