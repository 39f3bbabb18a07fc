"""Fits that start from what the user has: a model to be made faster, or an earlier fit to be updated."""
