"""The commands that work through folders of images, on the same pipeline as the server."""
