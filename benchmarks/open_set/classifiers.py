"""Two classifiers for each task, trained as users train theirs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.open_set.encodings import CONVNEXT, PROBES, RESNET, Arrays, cached, encodings, reference_features
from benchmarks.open_set.tasks import Task
from oodgate_detectors.features import Features, Head
from oodgate_detectors.fitset import FitSet
from oodgate_detectors.store import FeatureStore

_EPOCHS, _BATCH, _LEAST_STEPS = 6, 16, 60


@dataclass(frozen=True)
class Trial:
    """A task with one classifier."""

    task: Task
    classifier: str
    features: Features  # with the rows that `encodings` describes

    def without_reference(self) -> Trial:
        return replace(self, features=Features(self.features.pooled, self.features.stage, self.features.head))

    def fit_set(self, outliers: Tensor | None = None) -> FitSet:
        """As `oodgate fit` makes it from the training images. `outliers` are rows."""
        (training,), store = torch.where(self.task.training), FeatureStore(self.features.head)
        store.append(self.features[training])
        rows, given = torch.arange(len(training)), None if outliers is None else self.features[outliers]
        return FitSet(store, rows, self.task.labels[training], rows, probes=self.features[PROBES], outliers=given)


def trials_of(task: Task, reference: str | None) -> Iterator[Trial]:
    resnet, convnext = encodings(task.domain, RESNET), encodings(task.domain, CONVNEXT)
    second_opinion = reference_features(task.domain, reference)
    (rows,) = torch.where(task.training)
    labels = task.labels[rows]
    tuned = cached(task.domain, (RESNET, rows.tolist()), lambda: _fine_tuned(resnet["maps"], rows, labels))
    head = cached(task.domain, (CONVNEXT, rows.tolist()), lambda: _head_only(convnext["pooled"][rows], labels))
    for name, arrays in ("fine-tuned ResNet-18", resnet | tuned), ("head on ConvNeXt-T", convnext | head):
        last_layer = Head(arrays["weight"], arrays["bias"])
        yield Trial(task, name, Features(arrays["pooled"], arrays["stage"], last_layer, second_opinion))


def _fine_tuned(maps: Tensor, rows: Tensor, labels: Tensor) -> Arrays:
    """The last stage and a new head."""
    torch.manual_seed(0)
    network = timm.create_model(RESNET, pretrained=True, num_classes=int(labels.max()) + 1)
    stage, head = nn.Sequential(network.layer4, network.global_pool), network.fc
    steps = max(_LEAST_STEPS, _EPOCHS * len(rows) // _BATCH)
    optimiser = torch.optim.AdamW([{"params": stage.parameters()}, {"params": head.parameters()}], fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, [1.5e-3, 6e-3], total_steps=steps)
    order = torch.cat([torch.randperm(len(rows)) for _ in range(_BATCH * steps // len(rows) + 1)])
    for batch in order[: _BATCH * steps].split(_BATCH):
        optimiser.zero_grad()
        functional.cross_entropy(head(stage(maps[rows[batch]].float())), labels[batch]).backward()
        optimiser.step()
        schedule.step()
    stage.eval().requires_grad_(False)
    pooled = torch.cat([stage(batch.float()) for batch in maps.split(64)])
    return {"pooled": pooled, "weight": head.weight.data, "bias": head.bias.data}


def _head_only(pooled: Tensor, labels: Tensor) -> Arrays:
    torch.manual_seed(0)
    head = nn.Linear(pooled.shape[1], int(labels.max()) + 1)
    optimiser = torch.optim.AdamW(head.parameters(), lr=3e-3, weight_decay=0.1)
    for _ in range(300):
        optimiser.zero_grad()
        functional.cross_entropy(head(pooled), labels).backward()
        optimiser.step()
    return {"weight": head.weight.data, "bias": head.bias.data}
