"""Choosing the next network to try."""
