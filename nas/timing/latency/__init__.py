"""Latency in ONNX Runtime, measured here or predicted for another machine."""
