"""Asking a person about the images of traffic whose answers are worth the most."""
