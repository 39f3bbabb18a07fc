"""The planner, which decides what a fit does next. It is pure: it has no torch, files or clock."""
