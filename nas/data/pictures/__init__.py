"""Decoding pictures, and bringing them to one depth, set of bands and shape."""
