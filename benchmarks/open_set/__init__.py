"""How well detectors catch unknown classes from a classifier's own domain."""
