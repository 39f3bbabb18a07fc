"""Turning one of our networks into integers, for any format."""
