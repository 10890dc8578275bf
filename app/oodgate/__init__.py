"""An image classification service that knows when not to trust its classifier."""
