"""Writing a network in other formats."""
