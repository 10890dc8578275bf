"""Bundles and images, as people are shown them. Imports no torch."""
