"""The processes that claim, time and train trials."""
