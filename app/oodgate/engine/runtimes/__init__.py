"""Ways to run a classifier and its detector on a batch of pixels. `choice` picks the fastest that checks out."""
