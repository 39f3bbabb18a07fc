"""The training step, the loops around it, recipes and schedules."""
