"""Changing training pictures at random, and deciding which changes keep their labels."""
