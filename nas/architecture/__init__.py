"""The Architecture and InputSpec values, their file, and the published networks. No torch."""
