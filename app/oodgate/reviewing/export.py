"""Copying the answered images into class folders, for the classifier's next training."""

import os
import re
import shutil
from pathlib import Path

from oodgate.errors import OodgateError
from oodgate.model.labels import ClassNames
from oodgate.reviewing.interview import Interview
from oodgate.teaching.course import class_reader

_MOST_NAME_BYTES = 200


def export(interview: Interview, folder: Path) -> str:
    """Returns what was done, in words."""
    if folder.exists() and any(folder.iterdir()):
        raise OodgateError(f"{folder} is not empty. An image whose answer has changed would be left in two classes.")
    classes, answers = ClassNames.of(interview.bundle.manifest), interview.answers.read()
    class_of = class_reader(classes)
    predicted = dict(zip(interview.seen.paths, interview.seen.predicted.tolist(), strict=True))
    present = {path: answer for path, answer in answers.items() if path in predicted and path.exists()}
    for path, answer in present.items():
        if answer.belongs:
            part = "known" if answer.label else "guessed"  # nobody has checked the classifier's class for these
            name = classes.labels[class_of(path, answer, predicted[path])]
        else:
            part, name = "unknown", answer.label or "unnamed"
        target = folder / part / _folder_name(name) / path.name
        target.parent.mkdir(parents=True, exist_ok=True)
        while target.exists():
            target = target.with_stem(f"{target.stem}+")
        shutil.copyfile(path, target)
    gone = f" The files of {len(answers) - len(present)} more are gone." if len(present) < len(answers) else ""
    return f"Copied {len(present)} images to {folder}.{gone}"


def _folder_name(label: str) -> str:
    return os.fsencode(re.sub(r"^\.|[/\\\0]", "_", label))[:_MOST_NAME_BYTES].decode(errors="ignore")
