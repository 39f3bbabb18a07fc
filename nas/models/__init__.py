"""Turning a ModelSpec into a torch module."""
