"""The Architecture value, its file, closed-form counts, the published networks and scaling. No torch."""
