"""Choosing a device, precision and execution mode, and reading NVML."""
