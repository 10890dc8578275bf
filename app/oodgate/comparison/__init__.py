"""Holding a new bundle against an old one: `compare`."""
