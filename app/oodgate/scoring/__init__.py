"""Predictions in this process: `Gate`, `score` and `check`."""
