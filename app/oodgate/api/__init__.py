"""The front processes: HTTP in, checked images to the engine, predictions out. Imports no torch."""
