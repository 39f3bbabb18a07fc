"""Sources, decoding, splits, the cache, batches and augmentation. Only the last two import torch."""
