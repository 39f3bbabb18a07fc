"""Timing training steps."""
