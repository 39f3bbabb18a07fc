"""Working out what a training starts from."""
