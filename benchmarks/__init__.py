"""Measurements behind the figures in docs/. Run each as `python -m benchmarks.NAME`. All load stays on loopback."""
