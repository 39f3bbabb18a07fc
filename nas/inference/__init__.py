"""Predicting and evaluating with a model folder or an exported file."""
