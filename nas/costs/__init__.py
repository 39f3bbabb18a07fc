"""The costs that are arithmetic: counts, limits and the reward. No torch."""
