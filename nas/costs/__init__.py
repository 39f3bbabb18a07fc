"""What a network costs (parameters, MACs, memory and step time), and the reward that weighs those against accuracy."""
