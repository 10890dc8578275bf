"""Bytes to the pixels that a model sees. Imports no torch, so that front and decoder processes stay small."""
