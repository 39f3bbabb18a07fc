"""Checking a dataset before spending hours on it."""

from typing import Any

from nas.api.settings import data_options
from nas.blocks.choices import MAX_RESOLUTION
from nas.common import units
from nas.common.errors import allowed, require
from nas.data.dataset import load
from nas.data.discovery import DataSource, discover
from nas.data.options import DataOptions
from nas.data.pictures.pixels import FITS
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
    reading, size = data_options(reading, keywords), None if resolution is None else units.resolution(resolution)
    require(fit in (None, *FITS), f"--fit {fit} is unknown. {allowed(fit, FITS)}")
    catalog = discover(data, reading)
    return summarise(load(catalog, reading), catalog.survey.shape(size, MAX_RESOLUTION, fit))
