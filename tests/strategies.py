"""Hypothesis strategies. They are apart from helpers.py, so that the GPU tests run without Hypothesis."""

from hypothesis import strategies as st

from nas import Architecture, Stage, Stem


def architectures(widths=(8, 16, 24), expansions=(1, 4, 6), se=(None,)):
    stage = st.builds(
        Stage,
        block=st.sampled_from(["mbconv", "fused_mbconv"]),
        kernel=st.sampled_from([3, 5, 7]),
        expansion=st.sampled_from(expansions),
        stride=st.integers(1, 2),
        channels=st.sampled_from(widths),
        layers=st.integers(1, 2),
        se=st.sampled_from(se),
    )
    return st.builds(
        Architecture,
        resolution=st.integers(15, 33),
        stem=st.builds(Stem, st.sampled_from(widths), st.integers(1, 2)),
        stages=st.lists(stage, min_size=1, max_size=3).map(tuple),
        head=st.just(32),
    )
