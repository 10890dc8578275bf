"""Teaching a bundle from answers about its own traffic."""
