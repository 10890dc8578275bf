"""From the fit images and a person's answers to the `taught` detector."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from oodgate_detectors.methods.auto import Auto
from oodgate_detectors.methods.taught import Taught, Values, similarities
from oodgate_detectors.view import View

UNKNOWN = -1  # in place of a class
LEARNT = 0.4  # from this value for "unknown", an answer about the image would teach little
_MOST_LEARNT_SHARE = 0.25  # of a screen
_RIDGE = 0.05


class Examples(NamedTuple):
    vectors: Tensor
    classes: Tensor


class Learnt(NamedTuple):
    """The last two have a row for each answer."""

    detector: Taught
    left_out: Values  # what the image would get, had its own answer not been taught
    contradicted: Tensor  # the other answers say otherwise, so it was not taught


def learn(auto: Auto, view: View, fit_images: Examples, answers: Examples, kinds: list[str], *, final: bool) -> Learnt:
    """`kinds` has a name for each answer, which is empty unless it is that of an unknown kind.

    Until the `final` time every answer is believed, since a lone odd one may be the first of its kind.
    """
    vectors, classes = (torch.cat(pair) for pair in zip(fit_images, answers, strict=True))
    vectors, first_answer = vectors.float(), len(fit_images.classes)
    columns = int(classes.max()) + 2
    targets = functional.one_hot(classes % columns, columns).double()
    gram = similarities(vectors, vectors).double() + _RIDGE * torch.eye(len(vectors))
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(gram))

    left_out = Values.of((targets - inverse @ targets / inverse.diagonal()[:, None])[first_answer:].float())
    contradicted = _contradicted(left_out, answers.classes == UNKNOWN) & final
    dropped = functional.pad(contradicted, (first_answer, 0))

    names = sorted({kind for kind, wrong in zip(kinds, contradicted.tolist(), strict=True) if kind and not wrong})
    numbers = {name: number for number, name in enumerate(names, 1)}
    named = torch.tensor([0] * first_answer + [numbers.get(kind, 0) for kind in kinds])
    # An unknown image with no name may be of any kind, so it is no evidence against one.
    nameless = (classes == UNKNOWN) & (named == 0)
    by_kind = _solved(inverse, functional.one_hot(named, len(names) + 1)[:, 1:].double(), dropped | nameless)
    coefficients = torch.cat([by_kind, _solved(inverse, targets, dropped)], 1).float()
    return Learnt(Taught(auto, view, vectors[~dropped], coefficients[~dropped], tuple(names)), left_out, contradicted)


def most_useful(scores: Tensor, values: Values, count: int) -> Tensor:
    """Returns the rows in the order to ask, `count` at a time: the strangest, with few of kinds already learnt."""
    ranking = scores.argsort(descending=True)
    is_learnt = values.unknown[ranking] > LEARNT
    waits = is_learnt & (is_learnt.cumsum(0) > _MOST_LEARNT_SHARE * count)
    return torch.cat([ranking[~waits], ranking[waits]])


def _contradicted(left_out: Values, said_unknown: Tensor) -> Tensor:
    plainly_known = (left_out.unknown < 0.1) & (left_out.known > 0.5)
    return torch.where(said_unknown, plainly_known, left_out.unknown > left_out.known)


def _solved(inverse: Tensor, targets: Tensor, without: Tensor) -> Tensor:
    """Returns the regression's coefficients as if some rows were not there, which leaves theirs at 0."""
    coefficients = inverse @ targets
    return coefficients - inverse[:, without] @ torch.linalg.solve(inverse[without][:, without], coefficients[without])
