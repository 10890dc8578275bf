"""timm classifiers, opened up to give features."""

import os

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
