"""The parts of `nas fit`: its options, its time budget, and tuning and comparing its models."""
