"""The short trainings and probes that score a search's candidates."""
