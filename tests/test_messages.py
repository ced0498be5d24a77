"""No message runs past a screen, however much has gone wrong."""

import re
import shutil
from pathlib import Path

import pytest
from making import make_classes, refusal, rows, run

from datamodules.system.errors import UserError, first_few


def height(text):
    """In a terminal of 80 columns."""
    return sum(len(line) // 80 + 1 for line in text.splitlines())


def listed(message):
    return Path(re.search(r"All are listed in (.*)", message)[1]).read_text().splitlines()


def test_many_bad_files_are_counted_and_all_listed_in_a_file(tmp_path):
    root = make_classes(tmp_path / "photos", dict.fromkeys("abcdef", 3))
    bad = [root / name / f"bad{number}.jpg" for name in "abcdef" for number in range(50)]
    for file in bad:
        file.write_text(str(file))
    settings = ["data=folder", f"data.root={root}", "episode.way=2", f"output_dir={tmp_path / 'run'}"]
    message = refusal("train", *settings).partition("Error: ")[2]
    assert message.startswith("300 of the images")
    assert height(message) <= 24
    assert {line.partition(": ")[0] for line in listed(message)} == {str(file) for file in bad}


@pytest.mark.parametrize("copy", ["again.png", "0.NEF"])
def test_what_is_wrong_in_every_class_is_one_note(tmp_path, copy):
    root = make_classes(tmp_path / "photos", {f"class {number}": 1 for number in range(60)})
    for folder in root.iterdir():
        shutil.copy(folder / "0.png", folder / copy)
    output = run("inspect", f"data.root={root}", f"output_dir={tmp_path}")
    assert output.count("Note: ") == 1
    assert height(output.partition("| row")[0]) <= 24
    assert len(listed(output)) == len(rows(tmp_path / "classes.csv")) == 60
    assert "and 40 more classes" in output


@pytest.mark.parametrize("quoted", ["x" * 100_000, "x\n" * 60_000, "\n" * 30], ids=["wide", "tall", "blank"])
def test_a_message_keeps_its_cause_and_remedy_whatever_it_quotes(quoted):
    message = str(UserError(f"The cause is {quoted}. The remedy."))
    assert height(message) <= 24
    assert message.startswith("The cause")
    assert message.endswith("The remedy.")


def test_long_names_are_counted_and_not_cut():
    assert first_few(["x" * 250] * 50, 50) == f"{'x' * 250}, {'x' * 250} and 48 more"
