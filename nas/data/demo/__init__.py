"""6,000 pictures of Fashion-MNIST. See LICENSE beside this file."""
