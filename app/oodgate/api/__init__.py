"""The front processes: HTTP in, checked images to the engine, verdicts out. Imports no torch."""
