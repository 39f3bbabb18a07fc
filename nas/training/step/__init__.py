"""The one training step, with its optimisers, graphs and teachers."""
