import json
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import onnx
import pytest
from making import make_specimens, refusal, results, rows, run, save, specimen

import metalab
from datamodules.system.errors import UserError
from fsl_baselines.identifier import export

STORED = Path(__file__).with_name("stored")
NAMES = {"Morum, grande": 8, "芋螺": 8, "<b>": 8, "single": 1}


@pytest.fixture(scope="module")
def folder(tmp_path_factory, backbone):
    folder = tmp_path_factory.mktemp("exported")
    make_specimens(folder / "new", dict.fromkeys(NAMES, 2), skip=20)
    save(specimen(9, 0).rotate(45), folder / "new/stranger.png")
    run("fit", f"data.root={make_specimens(folder / 'photos', NAMES)}", *backbone, f"output_dir={folder}")
    run("export", f"checkpoint={folder}", f"output_dir={folder}")
    return folder


def answers(model, images, output, *more):
    run("predict", f"checkpoint={model}", f"images={images}", f"output_dir={output}", "trainer.precision=32", *more)
    table = rows(output / "predictions.csv")
    return [
        {key: float(cell) if re.fullmatch(r"-?\d\.\d+", cell) else cell for key, cell in row.items()} for row in table
    ]


@pytest.mark.parametrize("share", [0.05, 0.5])
def test_the_file_gives_the_identifiers_answers(folder, tmp_path, share):
    expected, found = (
        answers(folder / name, folder / "new", tmp_path / name, f"unknown_share={share}")
        for name in ("identifier.pt", "identifier.onnx")
    )
    assert found == [pytest.approx(row, abs=1e-3) for row in expected]
    assert {row["unknown"] for row in found} == {"true", "false"}


def test_a_larger_share_flags_more(folder):
    identifier = metalab.Identifier.load(folder)
    counts = [sum(each.unknown for each in identifier.predict(folder / "new", unknown_share=s)) for s in (0, 0.05, 0.5)]
    assert 0 == counts[0] < counts[1] < counts[2]
    assert "give 0.05" in refusal("predict", "unknown_share=5")


def test_predicting_from_it_imports_no_torch(folder, tmp_path):
    program = "import sys; from metalab.cli import execute; sys.modules['torch'] = None; exit(execute(sys.argv[1:]))"
    settings = f"checkpoint={folder / 'identifier.onnx'}", f"images={folder / 'new'}", f"output_dir={tmp_path}"
    subprocess.run([sys.executable, "-c", program, "predict", *settings, "sort=true"], check=True)
    assert (tmp_path / "predictions.html").stat().st_size > 20_000


def test_the_manuals_lines_give_the_same_answer(folder, tmp_path, monkeypatch, capsys):
    manual = (Path(__file__).parents[1] / "docs/export.md").read_text()
    (lines,) = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    (tmp_path / "identifier.onnx").symlink_to(folder / "identifier.onnx")
    (row,) = answers(folder, save(specimen(1, 30), tmp_path / "photo.jpg"), tmp_path / "out")
    monkeypatch.chdir(tmp_path)
    exec(lines, {})
    label, probability, unknown = capsys.readouterr().out.split()
    assert (label, unknown.lower()) == (row["label"], row["unknown"])
    assert float(probability) == pytest.approx(row["probability"], abs=0.01)


def test_it_names_no_path_of_this_computer(folder):
    content = (folder / "identifier.onnx").read_bytes()
    assert not any(str(path).encode() in content for path in (folder, sys.prefix, Path(__file__).parents[1]))


def test_a_version_1_identifier_on_a_runs_labnet_is_exported(tmp_path):
    run("export", f"checkpoint={(stored := STORED / 'later_v1/identifier.pt')}", f"output_dir={tmp_path}")
    (expected,), (found,) = (
        answers(model, STORED / "shell.png", tmp_path / model.suffix)
        for model in (stored, tmp_path / "identifier.onnx")
    )
    assert found == pytest.approx(expected, abs=1e-3)


def test_a_version_1_export(tmp_path):
    (row,) = answers(STORED / "exported_v1/identifier.onnx", STORED / "shell.png", tmp_path)
    expected = results(STORED / "identifier_v2", "expected.json")
    assert {key: row[key] for key in expected} == pytest.approx(expected, abs=1e-3)


def test_a_file_that_disagrees_is_not_written(folder, tmp_path, monkeypatch):
    other = (STORED / "exported_v1/identifier.onnx").read_bytes()
    identifier = metalab.Identifier.load(STORED / "identifier_v2")
    monkeypatch.setattr(export, "_serialised", lambda _: other)
    with pytest.raises(UserError, match="gives other probabilities"):
        export.write_onnx(
            replace(identifier, ridge=replace(identifier.ridge, weights=identifier.ridge.weights / 2)),
            tmp_path / "1.onnx",
        )
    assert not list(tmp_path.iterdir())


def test_other_files_are_refused_by_cause(folder, trained, tmp_path):
    def refused(content):
        (tmp_path / "other.onnx").write_bytes(content)
        return refusal("predict", f"checkpoint={tmp_path / 'other.onnx'}", f"images={folder}", f"output_dir={tmp_path}")

    model = onnx.load(folder / "identifier.onnx")
    assert "damaged" in refused(model.SerializeToString()[:9999])
    next(each for each in model.metadata_props if each.key == "version").value = json.dumps(99)
    assert "Upgrade MetaLab" in refused(model.SerializeToString())
    assert "only predicts" in refusal("evaluate", f"checkpoint={folder / 'identifier.onnx'}", f"output_dir={tmp_path}")
    assert "is a MetaLab run" in refusal("export", f"checkpoint={trained}", f"output_dir={tmp_path}")
    assert "overwrite=true" in refusal("export", f"checkpoint={folder}", f"output_dir={folder}")
