"""Measuring a bundle on known and unknown images: `evaluate`."""
