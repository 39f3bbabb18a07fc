"""Checking a dataset before spending hours on it."""

from typing import Any

from nas.api.settings import data_options
from nas.data.dataset import load
from nas.data.discovery import DataSource, discover, source_name
from nas.data.options import DataOptions
from nas.data.summary import summarise
from nas.runs.data_record import DataSummary


def inspect_data(data: DataSource, reading: DataOptions | None = None, **keywords: Any) -> DataSummary:
    """Decode every picture and report what search and train would see. The keywords are the fields of DataOptions."""
    reading = data_options(reading, keywords)
    return summarise(load(discover(data, reading), reading), source_name(data))
