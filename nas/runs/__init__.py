"""What a run or a model folder records, and the reward. No torch, no Optuna."""
