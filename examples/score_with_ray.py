"""Scores more images than one machine can, with Ray Data. It needs `pip install "ray[data]"`.

python examples/score_with_ray.py my-bundle s3://bucket/images s3://bucket/scores WORKERS

Every node needs oodgate, and the bundle at the same path. On GPUs, add `num_gpus=1` to `map_batches`.
"""

import sys
from pathlib import Path
from typing import Any

import ray

import oodgate


class Scorer:
    def __init__(self, bundle: Path) -> None:
        self.gate = oodgate.Gate.load(bundle)

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        replies = self.gate.predict_many(batch["bytes"])
        return {"path": batch["path"], "reply": [reply.model_dump_json(exclude_none=True) for reply in replies]}


if __name__ == "__main__":
    bundle, images, out, workers = sys.argv[1:]
    files = ray.data.read_binary_files(images, include_paths=True)
    pool = ray.data.ActorPoolStrategy(size=int(workers))
    scores = files.map_batches(Scorer, fn_constructor_args=[Path(bundle).absolute()], compute=pool, batch_size=256)
    scores.write_parquet(out)
