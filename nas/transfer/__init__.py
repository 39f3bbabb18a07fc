"""Starting from pretrained weights: reading a donor, cutting and refitting it, and fitting a linear probe."""
