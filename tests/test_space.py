import pytest
from helpers import SAMPLES, SMALL_SPACE, small_space

from nas import UserError, load_space
from nas.architecture.published import PUBLISHED
from nas.space.library import BUILT_IN, space_for
from nas.space.parse import parse_space, space_document


def load_text(tmp_path, text, encoding="utf-8"):
    (tmp_path / "mine.yaml").write_bytes(text.encode(encoding))
    return load_space(tmp_path / "mine.yaml")


def test_yaml_and_python_build_the_same_space(tmp_path):
    assert load_text(tmp_path, SMALL_SPACE) == small_space()


@pytest.mark.parametrize("name", [*BUILT_IN, SAMPLES / "space-v1.yaml"])
def test_a_space_survives_being_stored(name):
    assert parse_space(space_document(load_space(name))) == load_space(name)


def test_the_papers_space_has_v2_s_as_its_baseline():
    space = load_space("efficientnetv2")
    assert space.architecture(space.baseline_picks).id == PUBLISHED["efficientnetv2-s"].id


def test_size_counts_networks_and_sampling_exhausts_them():
    space = small_space(layers="0..1")
    every = {space.architecture(picks).id for picks in space.all_picks()}
    assert space.size == len(every) == (1 + 4) * 8
    assert sorted(network.id for network in space.sample(1000)) == sorted(every)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_spaces_as_people_type_them(tmp_path, encoding):
    typed = SMALL_SPACE.replace("kernel: 3,", "Kernel: 3x3, BLOCK: [Fused-MBConv, MBConv],").replace(
        "[1, 4]", "['4', 1.0]"
    )
    assert load_text(tmp_path, "\r\n" + typed.replace("\n", "  \r\n\r\n"), encoding) == small_space()


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("kernel: 3", "kernel: 4", "defaults: kernel: 4.*odd"),
        ("kernel: 3", "block: dense", "block: 'dense'.*mbconv, fused_mbconv"),
        ("kernel: 3", "kernal: 3", "'kernal'.*did you mean kernel"),
        ("kernel: 3", "kernel: []", "empty"),
        ("kernel: 3", "kernel: 3, kernel: 5", "kernel is given twice"),
        ("1..2", "2..1", "stage 2: layers.*backwards"),
        ("1..2", "1..99999999", "stage 2: layers.*0 to 256"),
        ("channels: 16, ", "", "stage 2.*channels is missing"),
        ("head: 16", "head: 16\nbaseline: [{kernel: 5}, {}]", "baseline, stage 1: kernel: 5 is outside"),
        ("head: 16", "head: [16", "not valid YAML"),
        ("head: 16", "head: !!python/object/apply:os.getpid []", "not valid YAML"),
    ],
)
def test_a_mistake_names_the_file_the_key_and_what_is_allowed(tmp_path, old, new, words):
    with pytest.raises(UserError, match=f"(?s)mine.yaml.*{words}"):
        load_text(tmp_path, SMALL_SPACE.replace(old, new))


def test_oversized_files_are_refused(tmp_path):
    with pytest.raises(UserError, match="limit"):
        load_text(tmp_path, SMALL_SPACE + "#" * 1_000_001)
    laughs = "a0: &a0 [1]\n" + "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12))
    with pytest.raises(UserError, match="limit"):
        load_text(tmp_path, laughs)


def test_the_space_follows_the_pictures():
    assert [space_for(size, has_gpu=True) for size in (28, 64, 160, 400)] == [
        "tiny",
        "small",
        "small",
        "efficientnetv2",
    ]
