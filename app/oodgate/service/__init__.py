"""The parent process of `oodgate serve`, which keeps the fronts and the engine running. Imports no torch."""
