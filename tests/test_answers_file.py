import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st

from oodgate import OodgateError
from oodgate.datasets.answers_file import Answer, AnswersFile

CLEAN = "path,belongs,label\nsample/a.jpg,no,Mütze\nsample/b.jpg,yes,\n"
AS_SAVED = {
    "Excel": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "semicolons": "sep=;\n" + CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "other order and case": "Label,Note,Belongs,Path\nMütze,x,No,sample/a.jpg\n,,YES,sample/b.jpg\n,,,\n",
    "booleans": CLEAN.replace("no", "FALSE").replace("yes", "TRUE"),
    "no headings": CLEAN.partition("\n")[2],
    "Windows paths": CLEAN.replace("/", "\\"),
    "bare names": CLEAN.replace("sample/", ""),
    "corrected and blank": "path,belongs,label\nsample/a.jpg,yes\nsample/c.jpg,,\n" + CLEAN.partition("\n")[2],
}


@pytest.fixture
def file(tmp_path):
    (tmp_path / "sample").mkdir()
    for name in "abc":
        (tmp_path / f"sample/{name}.jpg").touch()
    return AnswersFile(tmp_path / "answers.csv", tmp_path / "sample")


@pytest.mark.parametrize("text", AS_SAVED.values(), ids=AS_SAVED)
def test_a_sheet_as_people_save_it_is_read_and_added_to(file, tmp_path, text):
    a, b, c = (tmp_path / f"sample/{name}.jpg" for name in "abc")
    file.path.write_text(text, newline="")
    assert file.read() == {a: Answer(False, "Mütze"), b: Answer(True)}
    file.write({b: None, c: Answer(False, "x;y,z")})
    assert file.read() == {a: Answer(False, "Mütze"), c: Answer(False, "x;y,z")}


def test_the_users_own_columns_survive(file, tmp_path):
    file.path.write_text("note,path,belongs\nask Lee,sample/a.jpg,no\n")
    file.write({tmp_path / "sample/a.jpg": None})
    file.write({tmp_path / "sample/a.jpg": Answer(True, "red")})
    assert file.path.read_text() == "note,path,belongs,label\nask Lee,sample/a.jpg,yes,red\n"


@pytest.mark.parametrize(
    ("text", "reason"),
    [("path,belongs\na.jpg,maybe\n", "'maybe' of 'a.jpg'"), ("name,age\nx,3\n", "no file of answers")],
)
def test_another_file_is_refused(file, text, reason):
    file.path.write_text(text)
    with pytest.raises(OodgateError, match=reason):
        file.read()


@given(st.text("'=+-@1.,;\"é a", min_size=1, max_size=6).map(lambda text: " ".join(text.split())).filter(bool))
def test_any_name_comes_back_and_none_is_a_formula(tmp_path_factory, name):
    folder = tmp_path_factory.mktemp("answers")
    file, answers = AnswersFile(folder / "answers.csv", folder), {folder / f"{name}.jpg": Answer(False, name)}
    file.write(answers)
    assert file.read() == answers
    cells = list(csv.reader(file.path.read_text("utf-8-sig").splitlines()))[1]
    assert [cell for cell in cells if cell[0] in "=+-@" or cell.isdigit()] == []
