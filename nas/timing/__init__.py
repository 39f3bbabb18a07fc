"""The step timer, side-by-side benchmarks and hardware profiles."""
