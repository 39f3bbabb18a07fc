"""What a run or a model folder records, and the ranking and verdict read from that. No torch, no Optuna."""
