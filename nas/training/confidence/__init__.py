"""How far a trained model's answers can be trusted."""
