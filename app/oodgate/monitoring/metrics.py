"""What is counted. The supervisor points PROMETHEUS_MULTIPROC_DIR at a folder where all processes keep their share."""

import functools
import os

from prometheus_client import Counter, Gauge, Histogram, values

from oodgate.errors import Code

if "PROMETHEUS_MULTIPROC_DIR" in os.environ:
    # None of our processes forks, so each count need not make a system call to find out whether one has.
    values.ValueClass = values.MultiProcessValue(functools.cache(os.getpid))

PREDICTIONS = Counter("oodgate_predictions", "Predictions, at the bundle's own threshold.", ["decision"])
CONFIDENT = Counter("oodgate_confident", "Confident predictions, at the bundle's own error rate.")
SOURCE_PREDICTIONS = Counter("oodgate_source_predictions", "Predictions by X-Source.", ["bundle", "source"])
SIGNS = Counter("oodgate_signs", "Those of them that show a sign of changed traffic.", ["bundle", "source", "sign"])
REJECTIONS_BY_CLASS = Counter("oodgate_rejections_by_class", "Rejections by predicted class.", ["class_index", "label"])
ERRORS = Counter("oodgate_errors", "Requests, and images within batches, that got no prediction.", ["code"])
SHED = Counter("oodgate_shed", "Requests turned away for overload.", ["reason"])
CAPTURES = Counter("oodgate_captures", "Images chosen for the capture and sample folders.", ["kind", "result"])
LOG_LINES_DROPPED = Counter("oodgate_log_lines_dropped", "Request log lines that standard error had no room for.")
for _code in Code:
    ERRORS.labels(_code)  # a series that starts at zero shows its first event as an increase
for _reason in "wait", "bytes":
    SHED.labels(_reason)

P_VALUE = Histogram(
    "oodgate_p_value",
    "P-values, which are uniform on in-distribution traffic.",
    buckets=(0.01, 0.025, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1),
)
RELATIVE_SCORE = Histogram(
    "oodgate_relative_score",
    "OOD scores, on a scale where the calibration median is 0 and the threshold is 1.",
    buckets=(-1, -0.5, -0.25, 0, 0.25, 0.5, 0.75, 1, 1.25, 1.5, 2, 3, 5),
)
STAGE_SECONDS = Histogram(
    "oodgate_stage_seconds",
    "Latency: upload and total for each request; decode, queue and model for the slowest image of each batch.",
    ["stage"],
    buckets=(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10),
)
BATCH_SIZE = Histogram("oodgate_batch_size", "Images in each model call.", buckets=(1, 2, 4, 8, 16, 32, 64, 128))

QUEUE_DEPTH = Gauge("oodgate_queue_depth", "Images admitted and not yet answered.", multiprocess_mode="livesum")
QUEUE_PRESSURE = Gauge(
    "oodgate_queue_pressure",
    "How close the service is to refusing requests, which it does from 1 on.",
    multiprocess_mode="livemax",
)
