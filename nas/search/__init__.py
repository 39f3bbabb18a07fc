"""The sampler, the study, workers and finalists. The only package that imports Optuna."""
