"""pytorch-ood's methods that work from features or logits, on the same trials."""

from collections.abc import Iterator

import torch
from pytorch_ood import detector as peer
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.open_set.classifiers import Trial


def peer_scores(trial: Trial) -> Iterator[tuple[str, Tensor]]:
    x, (rows,) = trial.features, torch.where(trial.task.training)
    labels, head = trial.task.labels[rows], nn.Linear(*x.head.weight.T.shape).requires_grad_(False)
    head.load_state_dict({"weight": x.head.weight, "bias": x.head.bias})

    for method in peer.MaxSoftmax, peer.MaxLogit, peer.EnergyBased, peer.Entropy, peer.GEN:
        yield method.__name__, method(None).predict_logits(x.logits)
    yield "KLMatching", peer.KLMatching(None).fit_logits(x.logits[rows], labels).predict_logits(x.logits)

    # Its Mahalanobis methods do not shrink the covariance, so they are also given fewer dimensions, to do their best.
    unit = functional.normalize(x.pooled)
    components = torch.linalg.svd(unit[rows] - unit[rows].mean(0), full_matrices=False).Vh[: len(rows) // 4]
    on_features = {
        "ViM": (peer.ViM(None, min(256, len(rows) // 2), head.weight, head.bias), x.pooled),
        "KNN, k = 1": (peer.KNN(None, k=1), x.pooled),
        "KNN, k = 10": (peer.KNN(None, k=10), x.pooled),
        "Mahalanobis": (peer.Mahalanobis(None), x.pooled),
        "Mahalanobis, normalised": (peer.Mahalanobis(None), unit),
        "RMD": (peer.RMD(None), x.pooled),
        "RMD, normalised": (peer.RMD(None), unit),
        "RMD, normalised and reduced": (peer.RMD(None), unit @ components.T),
        "fDBD": (peer.fDBD(nn.Identity(), head), x.pooled),
        "NCI": (peer.NCI(nn.Identity(), head), x.pooled),
        "NNGuide": (peer.NNGuide(nn.Identity(), head), x.pooled),
    }
    for name, (detector, features) in on_features.items():
        unlabelled = isinstance(detector, peer.fDBD | peer.NCI)
        detector.fit_features(*([features[rows]] if unlabelled else [features[rows], labels]))
        yield name, detector.predict_features(features).flatten()
