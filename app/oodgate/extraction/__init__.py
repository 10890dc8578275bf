"""Running sets of images through the pipeline, and what is kept of each."""
