"""The folder that holds a fit and its promise. Imports no torch."""
