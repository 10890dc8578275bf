"""From the engine's score for an image to the prediction that a caller gets. Imports no torch."""
