"""Label sheets as other tools write them, saved as spreadsheets and Windows do."""

import logging

import numpy as np
import pandas as pd
import pytest

from helpers import tiny_photo
from oodgate import OodgateError
from oodgate.datasets.image_sets import ImageSet
from oodgate.datasets.labelling import labels_of, names_from_folders
from oodgate.datasets.sheets import with_labels
from oodgate.model.labels import ClassNames
from teaching import saved

CLASSES = ClassNames(["cat", "dog", "Möwe"], [])
TRUTH = np.array([2, 0, 1, 0, 2, 1])
IDS = [f"{number:04}" for number in range(1, 7)]
FILES = [f"{name}.jpg" for name in IDS]
LABELS = pd.Series(np.array(CLASSES.labels)[TRUTH])
ONE_HOT = pd.get_dummies(LABELS, dtype=int)[["dog", "Möwe", "cat"]]

# Where the images lie, the sheet's name, whether the folder is given in its place, and the sheet.
SHEETS = {
    "Kaggle": ("train_images", "train.csv", False, pd.DataFrame({"id": IDS, "label": TRUTH})),
    "Kaggle, no zeros": ("train", "train.csv", False, pd.DataFrame({"id_code": range(1, 7), "diagnosis": TRUTH})),
    "Kaggle, one-hot": (
        "images",
        "train.csv",
        False,
        pd.concat([pd.DataFrame({"image_id": IDS}), ONE_HOT > 0], axis=1),
    ),
    "Roboflow": (
        *(".", "_classes.csv", True),
        pd.concat([pd.DataFrame({"filename": FILES, " Unlabeled": 0}), ONE_HOT.add_prefix(" ")], axis=1),
    ),
    "Label Studio": (
        *("images", "export.csv", False),
        pd.DataFrame({"annotator": 1, "choice": LABELS, "id": range(91, 97)}).assign(
            image=[f"/data/upload/3/0a1b2c3d-{name}" for name in FILES]
        ),
    ),
    "Hugging Face": (".", "metadata.csv", True, pd.DataFrame({"file_name": FILES, "text": "x", "animal": LABELS})),
}
SAVED_AS = {
    "plain": {"index": False},
    "with row numbers": {},
    "Excel": {"index": False, "encoding": "utf-8-sig", "lineterminator": "\r\n"},
    "European": {"index": False, "sep": ";", "quoting": 1, "lineterminator": "\r\n"},
}


def labels_in(source, classes=CLASSES):
    images = with_labels(ImageSet.read(source), classes)
    assert [path.name for path in images.paths] == FILES
    return images, labels_of(images, images.paths, classes, TRUTH).tolist()


@pytest.fixture
def folder(tmp_path):
    return saved(tmp_path, dict.fromkeys(FILES, tiny_photo(0)))


@pytest.mark.parametrize("how", SAVED_AS.values(), ids=SAVED_AS)
@pytest.mark.parametrize(("images", "name", "is_inside", "sheet"), SHEETS.values(), ids=SHEETS)
def test_each_gives_a_clean_lists_labels(tmp_path, images, name, is_inside, sheet, how):
    saved(tmp_path / images, dict.fromkeys(FILES, tiny_photo(0)))
    if images.startswith("train"):
        saved(tmp_path / "test", dict.fromkeys(FILES, b""))
    sheet.to_csv(tmp_path / name, **how)
    assert labels_in(tmp_path if is_inside else tmp_path / name)[1] == TRUTH.tolist()


def test_json_lines_inside_a_folder(folder):
    pd.DataFrame({"file_name": FILES, "label": LABELS}).to_json(folder / "metadata.jsonl", orient="records", lines=True)
    assert labels_in(folder)[1] == TRUTH.tolist()


@pytest.mark.parametrize("columns", [ONE_HOT, LABELS.to_frame("choice")], ids=["one-hot", "any heading"])
def test_a_classifier_with_no_names_takes_the_sheets(folder, columns):
    columns.assign(file=FILES).to_csv(folder / "metadata.csv", index=False)
    images = with_labels(ImageSet.read(folder), ClassNames(list("012"), []))
    assert names_from_folders(images, images.paths, 3, TRUTH).labels == CLASSES.labels


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"first": LABELS, "second": LABELS}, "could be any of 'first', 'second'"),
        (ONE_HOT.assign(cat=1), "An image has one class"),
        (ONE_HOT.assign(cat=[0, 1, 0, "#N/A", 0, 0]), "holds '#N/A'"),
        (ONE_HOT.rename(columns={"dog": "dgo"}), "No class is named 'dgo'"),
        ({"choice": LABELS.replace("dog", "wolf")}, "No class is named 'wolf'"),
    ],
)
def test_an_ambiguous_sheet_is_refused_with_the_cause(folder, columns, cause):
    pd.DataFrame(columns).assign(file=FILES).to_csv(folder / "metadata.csv", index=False)
    with pytest.raises(OodgateError, match=cause):
        labels_in(folder)


def test_ids_that_two_folders_hold_are_refused(tmp_path):
    saved(tmp_path, {f"{part}/{name}": b"" for part in "ab" for name in FILES})
    pd.DataFrame({"id": IDS, "label": LABELS}).to_csv(tmp_path / "labels.csv", index=False)
    with pytest.raises(OodgateError, match="could be those in"):
        ImageSet.read(tmp_path / "labels.csv")


def test_a_path_that_is_not_there_is_not_taken_for_another_image_of_its_name(tmp_path):
    saved(tmp_path, {"train/1.jpg": b"", "list.csv": b"validation/1.jpg,cat"})
    with pytest.raises(OodgateError, match="lists no file that exists"):
        ImageSet.read(tmp_path / "list.csv")


def test_labels_that_go_unused_are_mentioned(folder, caplog):
    pd.DataFrame({"file": FILES, "species": list("uvwxyz")}).to_csv(folder / "metadata.csv", index=False)
    (folder / "truth.csv").write_text("0001.jpg,cat")
    with caplog.at_level(logging.WARNING):
        with_labels(ImageSet.read(folder), CLASSES)
    assert "Not using 'species'" in caplog.text
    assert "truth.csv. If it holds the labels" in caplog.text


@pytest.mark.parametrize("stray", ["test/Icon\r", "test/README.txt", "test/docs/notes.txt", "test/cover.jpg"])
def test_a_stray_file_beside_the_class_folders_is_no_class(tmp_path, stray):
    files = {f"test/{label}/{name}": tiny_photo(0) for label, name in zip(LABELS, FILES, strict=True)}
    images = with_labels(ImageSet.read(saved(tmp_path, files | {stray: tiny_photo(0) * ("cover" in stray)})), CLASSES)
    assert labels_of(images, [tmp_path / name for name in files], CLASSES, TRUTH).tolist() == TRUTH.tolist()
