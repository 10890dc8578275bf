"""Class names, lists of images and labelled folders, as people keep them."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from oodgate.datasets.agreement import better_order, is_guessing
from oodgate.datasets.image_sets import ImageSet
from oodgate.datasets.labelling import labels_of, names_from_folders
from oodgate.errors import OodgateError
from oodgate.model.labels import ClassNames
from oodgate.model.labels_file import read_labels

NAMES = ["café", "tea, green", "7 up"]


def written(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


@pytest.mark.parametrize(
    ("suffix", "text"),
    [
        (".txt", "\ufeffcafé \r\ntea, green\r\n\r\n7 up"),
        (".txt", "0: café\n1: tea, green\n2: 7 up\n"),
        (".txt", "3. 7 up\n1. café\n2. tea, green\n"),
        (".txt", "0 café\n1\ttea, green\n2 7 up\n"),
        (".txt", "tea, green,1\ncafé,0\n7 up,2\n"),
        (".txt", "n01440764 café\nn01443537 tea, green\nn01484850 7 up\n"),
        (".txt", 'café,"tea, green",7 up\n'),
        (".csv", 'id,name,count\n1,"tea, green",20\n0,café,31\n2,7 up,20\n'),
        (".csv", "Our products;\n\nLabel;Index\ncafé;1\ntea, green;2\n7 up;3\n;\n"),
        (".csv", ',name,id\n0,7 up,2.0\n1,café,0.0\n2,"tea, green",1.0\n'),
        (".csv", '0,café\n1,"tea, green"\n2,7 up\n'),
        (".csv", 'class\ncafé\n"tea, green"\n7 up\n'),
        (".json", '["caf\\u00e9", "tea, green", "7 up"]'),
        (".json", '{"1": "tea, green", "0": "café", "2": "7 up"}'),
        (".json", '{"7 up": 2, "café": 0, "tea, green": 1}'),
        (".json", '{"model_type": "vit", "id2label": {"0": "café", "1": "tea, green", "2": "7 up"}}'),
        (".json", '{"0": ["n1", "café"], "1": ["n2", "tea, green"], "2": ["n3", "7 up"]}'),
    ],
)
def test_every_form_of_labels_file_gives_the_same_names(tmp_path, suffix, text):
    assert read_labels(written(tmp_path / f"labels{suffix}", text)).labels == NAMES


@pytest.mark.parametrize(
    "names", [["1 euro", "2 euro"], ["10 cent", "1 euro"], ["2", "1", "3"], ["grade 1", "grade 2"]]
)
def test_names_that_hold_numbers_stay_whole(tmp_path, names):
    assert read_labels(written(tmp_path / "labels.txt", "\n".join(names))).labels == names


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("labels.txt", "a\0b", "Save it as UTF-8"),
        ("labels.txt", "0: a\n2: b", "count each class once"),
        ("labels.csv", "id,name\n0,a\n0,b", "count each class once"),
        ("labels.csv", "a,x\nb,y", "headed `name`"),
        ("labels.csv", "id,name\r\n", "only a line of headings"),
        ("labels.json", '{"0": "a", "2": "b"}', "no gap"),
    ],
)
def test_an_ambiguous_labels_file_is_refused_with_the_cause(tmp_path, name, text, cause):
    with pytest.raises(OodgateError, match=cause):
        read_labels(written(tmp_path / name, text))


@pytest.mark.parametrize(
    ("text", "groups"),
    [
        ("cat/a 1.jpg\nbig dog/b,2.jpg\n", []),
        ("cat\\a 1.jpg cat\r\nbig dog\\b,2.jpg big dog\r\n", []),
        ('# made by hand\n{root}/cat/a 1.jpg, cat, v1\n"{root}/big dog/b,2.jpg", big dog, v2\n', ["v1", "v2"]),
        ('\ufeff,Patient ID,Class,photo\n0,v1,cat,cat/a 1.jpg\n1,v2,big dog,"big dog/b,2.jpg"\n', ["v1", "v2"]),
        ("Export;;\n\npath;label;group\ncat/a 1.jpg;cat;v1\n;;\nbig dog/b,2.jpg;big dog;\n", ["v1"]),
        ("file\tgroup\tnote\ncat/a 1.jpg\tv1\t\nbig dog/b,2.jpg\tv2\tblurred\n", ["v1", "v2"]),
    ],
)
def test_every_form_of_list_gives_the_same_images(tmp_path, text, groups):
    paths = [written(tmp_path / name, "") for name in ("cat/a 1.jpg", "big dog/b,2.jpg")]
    images = ImageSet.read(written(tmp_path / "list.csv", text.format(root=tmp_path)))
    assert (images.paths, list(images.groups.values())) == (paths, groups)
    assert labels_of(images, paths, ClassNames(["big dog", "cat"], []), np.zeros(2, int)).tolist() == [1, 0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("b.jpg,cat", "lists no file that exists"),
        ("a.jpg,cat\na.jpg,dog", "An image has one class"),
        ("path,patient,camera\na.jpg,1,2", "could be 'patient' or 'camera'"),
    ],
)
def test_an_ambiguous_list_is_refused_with_the_cause(tmp_path, text, cause):
    written(tmp_path / "a.jpg", "")
    with pytest.raises(OodgateError, match=cause):
        ImageSet.read(written(tmp_path / "list.csv", text))


def in_folders(folders, each=1):
    names = {Path(folder, str(n)): Path(folder).parts for folder in folders for n in range(each)}
    return ImageSet(Path("root"), list(names), names, {})


def labels(folders, names, predicted=None, each=1):
    images = in_folders(folders, each)
    predicted = np.repeat(predicted or [0] * len(folders), each)
    return labels_of(images, images.paths, ClassNames(names, []), predicted)[::each].tolist()


def test_the_deepest_folder_that_names_a_class_labels_an_image():
    folders = ["Fruit/Apple/Granny-Smith", "Fruit/Apple/day 1", "Drinks/Cafe\u0301_au_lait", "a", "A", ""]
    assert labels(folders, ["apple", "granny smith", "café au lait", "A", "a"]) == [1, 0, 2, 4, 3, -1]


def test_a_folder_that_names_no_class_is_an_error_when_others_are_classes():
    with pytest.raises(OodgateError, match="No class is named 'Fruit/Kiwi' in"):
        labels(["Fruit/Apple", "Fruit/Pear", "Fruit/Kiwi/1", "Fruit/Kiwi/2"], ["apple", "pear"])
    with pytest.raises(OodgateError, match="No class is named 'pare', 'plumb' in"):
        labels(["apple", "pare", "plumb"], ["apple", "pear", "plum"], [0, 1, 2])


def test_a_folder_that_shares_a_classs_name_by_chance_gives_no_labels():
    assert labels(["monday", "tuesday", "orange"], ["orange", "pear"], [1, 1, 1]) == [-1, -1, -1]


@pytest.mark.parametrize("names", [list("012"), list("abc")])
def test_numbered_folders_count_from_0_or_1_or_are_no_labels_at_all(names):
    assert labels(list("123"), names, [0, 1, 2]) == labels(list("012"), names, [0, 1, 2]) == [0, 1, 2]
    assert labels(list("12"), names, [0, 1], each=20) == [0, 1]
    assert labels(list("12"), names, [1, 2], each=20) == [1, 2]
    assert labels(list("1234567"), names, each=20) == [-1] * 7
    with pytest.raises(OodgateError, match="No class is named 'other'"):
        labels([*"012", "other"], names, [0, 1, 2, 0])


@pytest.mark.parametrize("key", [str, int])
def test_a_classifier_with_no_names_takes_the_folders_in_the_order_that_it_was_trained_on(key):
    order = sorted(map(str, range(1, 13)), key=key)
    images = in_folders(order, each=5)
    assert names_from_folders(images, images.paths, 12, np.arange(12).repeat(5)).labels == order
    assert names_from_folders(images, images.paths, 12, np.zeros(60, int)) is None


def answers(rng, classes, each, accuracy):
    """Mistakes fall mostly on one other class, as a real classifier's do."""
    truth = np.arange(classes).repeat(each)
    wrong = np.where(rng.random(len(truth)) < 0.5, (truth + 1) % classes, rng.integers(classes, size=len(truth)))
    return truth, np.where(rng.random(len(truth)) < accuracy, truth, wrong)


@given(st.integers(2, 300), st.integers(1, 40), st.floats(0.55, 1), st.integers(0, 999))
def test_a_weak_classifier_with_the_right_labels_is_never_stopped(classes, each, accuracy, seed):
    truth, predicted = answers(np.random.default_rng(seed), classes, each, accuracy)
    assert better_order(truth, predicted) == {}
    assert not is_guessing(truth, predicted)


@given(st.integers(2, 100), st.booleans(), st.integers(0, 999))
def test_one_swap_or_a_whole_shift_is_found(classes, shifted, seed):
    truth, predicted = answers(np.random.default_rng(seed), classes, 30, 0.9)
    order = np.roll(np.arange(classes), 1) if shifted else np.r_[1, 0, 2:classes]
    assert better_order(order[truth], predicted) == {order[c]: c for c in range(classes) if order[c] != c}
