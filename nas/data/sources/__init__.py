"""One reader for each way in which a dataset can be stored."""
