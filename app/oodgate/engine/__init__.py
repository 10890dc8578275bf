"""The one pipeline from image bytes to features and scores, and the process that serves it."""
