"""The costs that are measured: step time, memory, profiles and the user's own."""
