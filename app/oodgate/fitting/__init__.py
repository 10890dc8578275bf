"""Making bundles: `fit` and `calibrate`."""
