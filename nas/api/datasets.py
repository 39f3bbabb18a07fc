"""Checking a dataset before spending hours on it."""

from nas.data.dataset import load
from nas.data.discovery import DataSource, discover, source_name
from nas.data.options import DataOptions
from nas.data.summary import summarise
from nas.runs.data_record import DataSummary


def inspect_data(data: DataSource, reading: DataOptions | None = None) -> DataSummary:
    """Decode every picture and report what search and train would see."""
    reading = reading or DataOptions()
    return summarise(load(discover(data, reading), reading), source_name(data))
