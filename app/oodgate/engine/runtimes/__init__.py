"""Ways to turn a batch of pixels into a classifier's features."""
