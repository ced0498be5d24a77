"""The built wheel, installed apart from the checkout and run from another folder."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

from making import TINY, rows

COMMANDS = """
import json, sys
import datamodules, fsl_baselines, metalab
from metalab.cli import execute
from metalab.settings import configs
places = datamodules.__file__, fsl_baselines.__file__, configs.CONFIGS
assert all(str(each).startswith(sys.argv[1]) for each in places)
sys.exit(max(execute(arguments) for arguments in json.loads(sys.argv[2])))
"""


def test_every_command_works_from_the_wheel(tmp_path, photos, uneven, backbone):
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, Path(__file__).parents[1]]
    subprocess.run(build, check=True, capture_output=True)
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        tops = {name.split("/")[0] for name in archive.namelist() if ".dist-info" not in name}
    assert tops == {"datamodules", "fsl_baselines", "metalab"}

    site = tmp_path / "site"
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-index", "--target", site, wheel],
        check=True,
    )
    apart = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}, "check": True}
    subprocess.run([site / "bin/metalab", "train", "--help"], **apart)
    commands = [
        ["train", *TINY, "data=folder", f"data.root={photos}", "data.image_size=24", "output_dir=run"],
        ["evaluate", "checkpoint=run", "episodes=10"],
        ["audit", "checkpoint=run", "episodes=30"],
        ["study", f"data.root={uneven}", *backbone, "splits=1"],
        ["fit", f"data.root={uneven}", *backbone, "output_dir=model"],
        ["predict", "checkpoint=model", f"images={uneven / 'rare'}", "output_dir=out"],
    ]
    subprocess.run([sys.executable, "-c", COMMANDS, site, json.dumps(commands)], **apart)
    assert len(rows(tmp_path / "out/predictions.csv")) == 6
    assert len(list(site.glob("datamodules/sources/splits/*.json"))) == 12
