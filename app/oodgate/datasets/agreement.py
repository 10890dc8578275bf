"""How well a classifier's predictions agree with labels, as they are and in other orders."""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.special import bdtrc

from oodgate_detectors.fitset import UNLABELLED
from oodgate_detectors.quality import share

Classes = NDArray[np.int64]  # one for each image

_MOST_CLASSES_MATCHED = 2000  # matching takes their square in memory
_LEAST_IMAGES_MOVED = 8
_MOST_LINES = 30


def accuracy(labels: Classes, predicted: Classes) -> float:
    """On the labelled images, and 0 if there are none."""
    return float((labels == predicted).sum() / max(1, (labels != UNLABELLED).sum()))


def chance(labels: Classes, predicted: Classes) -> float:
    """The accuracy that the same predictions would have if they were dealt out at random."""
    labels, predicted = labels[labels != UNLABELLED], predicted[labels != UNLABELLED]
    return float(np.bincount(predicted, minlength=labels.max() + 1)[labels].mean() / len(labels))


def beats_chance(labels: Classes, predicted: Classes, *, in_any_order: bool = False) -> bool:
    count = int((labels != UNLABELLED).sum())
    if not count:
        return False
    if in_any_order:
        labels = reordered(labels, better_order(labels, predicted))
    return bool(bdtrc((labels == predicted).sum() - 1, count, chance(labels, predicted)) < 0.001)


def is_guessing(labels: Classes, predicted: Classes) -> bool:
    """Whether there are enough images to show that it is hardly better than chance."""
    known = labels[labels != UNLABELLED]
    if len(np.unique(known)) < 2 or beats_chance(labels, predicted):
        return False
    by_chance = chance(labels, predicted)
    return share(int((labels == predicted).sum()), len(known)).high / 100 < by_chance + (1 - by_chance) / 4


def better_order(labels: Classes, predicted: Classes) -> dict[int, int]:
    """For each class that is plainly out of place, the output that it belongs at. It is one-to-one.

    The best matching of labels to outputs falls into cycles, and each must earn its place alone. So one swapped pair
    among many classes is found, while two classes that a weak classifier mixes up are left as they are.
    """
    labels, predicted = labels[labels != UNLABELLED], predicted[labels != UNLABELLED]
    classes, counts = np.unique(np.r_[labels, predicted], return_counts=True)
    classes = np.sort(classes[np.argsort(-counts)[:_MOST_CLASSES_MATCHED]])
    kept, size = np.isin(labels, classes) & np.isin(predicted, classes), len(classes)
    if size < 2:
        return {}
    confusion = np.zeros((size, size))
    np.add.at(confusion, (classes.searchsorted(labels[kept]), classes.searchsorted(predicted[kept])), 1)
    rows, outputs = linear_sum_assignment(confusion + np.eye(size) / (2 * size), maximize=True)  # ties stay in place
    _, cycles = connected_components(coo_array((np.ones(size), (rows, outputs)), shape=(size, size)))

    order: dict[int, int] = {}
    for cycle in np.unique(cycles[rows != outputs]):
        (members,) = np.nonzero(cycles == cycle)
        now, then = confusion[members, members].sum(), confusion[members, outputs[members]].sum()
        # Even random predictions can be matched so that about one image in each class is right.
        if then >= max(3 * now, 0.4 * confusion[members].sum(), 1.5 * len(members), _LEAST_IMAGES_MOVED):
            order |= dict(zip(classes[members].tolist(), classes[outputs[members]].tolist(), strict=True))
    return order


def reordered(labels: Classes, order: dict[int, int]) -> Classes:
    return np.array([order.get(label, label) for label in labels.tolist()], dtype=np.int64)


def wrong_order(names: list[str], labels: Classes, predicted: Classes) -> str | None:
    """Returns what to tell the user, if another order of the names fits the labels far better."""
    order = better_order(labels, predicted)
    if not order:
        return None
    now, then = (accuracy(given, predicted) for given in (labels, reordered(labels, order)))
    right = {output: names[label] for label, output in order.items()}
    outputs = range(len(names)) if len(names) <= _MOST_LINES else sorted(right)[:_MOST_LINES]
    return "\n".join(
        [
            f"The class names are in the wrong order, or folders are misnamed: the classifier is right on {now:.0%} "
            f"of the labelled images, and would be on {then:.0%} with {len(order)} names moved. Give --labels "
            + ("this order:" if len(names) <= _MOST_LINES else "an order that has:"),
            *(f"{output}: {right.get(output, names[output])}" for output in outputs),
        ]
    )
