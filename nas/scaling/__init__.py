"""Growing one network into an S, M and L family."""
