"""Checking a dataset before spending hours on it."""

from typing import Any

from nas.api.settings import data_options, size_and_framing
from nas.blocks.choices import MAX_RESOLUTION
from nas.data.dataset import load
from nas.data.discovery import DataSource, discover
from nas.data.options import DataOptions
from nas.data.summary import summarise
from nas.runs.data_record import DataSummary


def inspect_data(
    data: DataSource,
    reading: DataOptions | None = None,
    *,
    resolution: int | str | None = None,
    fit: str | None = None,
    **keywords: Any,
) -> DataSummary:
    """Decode every picture and report what search and train would see. The keywords are the fields of DataOptions."""
    reading, size, fit = data_options(reading, keywords), *size_and_framing(resolution, fit)
    catalog = discover(data, reading)
    return summarise(load(catalog, reading), catalog.survey.shape(size, MAX_RESOLUTION, fit))
