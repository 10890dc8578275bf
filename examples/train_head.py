"""Trains a new last layer for a timm model on a folder with a sub-folder for each class.

python examples/train_head.py flowers/train my-model [--loss logitnorm]
"""

import argparse
from pathlib import Path

import timm
import torch
from timm.models import save_for_hf
from torch import Tensor
from torch.nn import functional

from oodgate.datasets.files import image_files
from oodgate.engine.backends import Needs
from oodgate.engine.devices import resolve_device
from oodgate.engine.selection import backend_for_calibrating
from oodgate.extraction.features import extract
from oodgate.extraction.runner import ProgressRunner
from oodgate.model.classifier import Classifier

LOGITNORM_TAU = 0.04


def loss_of(logits: Tensor, classes: Tensor, kind: str) -> Tensor:
    if kind == "logitnorm":  # Wei et al., 2022: the loss cannot fall just by making the logits larger
        logits = functional.normalize(logits) / LOGITNORM_TAU
    return functional.cross_entropy(logits, classes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--model", default="convnext_tiny.fb_in22k_ft_in1k")
    parser.add_argument("--loss", choices=["cross-entropy", "logitnorm"], default="cross-entropy")
    options = parser.parse_args()

    # The backbone is frozen, so its features are computed once. Any other way of training would do as well.
    files = image_files(options.images)
    needs = Needs(device=resolve_device("auto", "fp32"), images=len(files))
    with ProgressRunner(backend_for_calibrating(Classifier.load(options.model), needs)) as runner:
        images = extract(runner, files, "Features")
    features = images.features().pooled
    folders = [path.relative_to(options.images).parts[0] for path in images.paths]
    names = sorted(set(folders))
    classes = torch.tensor([names.index(folder) for folder in folders])

    torch.manual_seed(0)
    model = timm.create_model(options.model, pretrained=True, num_classes=len(names))
    head = model.get_classifier()
    optimiser = torch.optim.AdamW(head.parameters(), lr=3e-3, weight_decay=0.1)
    for _ in range(300):
        optimiser.zero_grad()
        loss_of(head(features), classes, options.loss).backward()
        optimiser.step()

    save_for_hf(model, str(options.out), {"label_names": names}, safe_serialization=True)
    accuracy = (head(features).argmax(1) == classes).float().mean()
    print(f"Wrote {options.out}: {len(names)} classes, {accuracy:.1%} right on the training images.")


if __name__ == "__main__":
    main()
