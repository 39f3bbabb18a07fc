"""What a fit's folder records, and the recommendation and verdict that are read from that."""
