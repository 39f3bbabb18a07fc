"""Processes that work on a device for us, here or on a Ray cluster."""
