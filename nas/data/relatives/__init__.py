"""Pictures that must stay in one split, since a score on one says nothing once another has been trained on."""
