"""Channel pruning: which channels must go together, and which to remove next. No torch."""
