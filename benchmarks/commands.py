"""`python -m benchmarks.commands [WORD ...]`: time and peak memory of whole processes, small and large.

With words, only the cases whose names hold one of them are run.
"""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.inputs import photo_folder
from datamodules.system.outputs import table

_BRIEF = "pretrain.steps=10 episodic.steps=10 validation_episodes=50 episodes=100 pretrain.validations=1"
_FOLDERS = {"small": (10, 10, (640, 480)), "wide": (50, 60, (32, 32)), "many": (100, 1000, (32, 32))}
# Those that others build on, and that warm the caches, are always run.
_SETUP = {
    "train, 10 + 10 steps, 32 px": f"train {_BRIEF} output_dir=run",
    "fit, 100 photos, nothing cached": "fit data.root=small output_dir=model",
    "evaluate, 100 episodes": "evaluate checkpoint=run data=folder data.root=wide episodes=100",
}
_WIDE = "evaluate checkpoint=run data=folder data.root=wide"
_LARGE = "episode.way=50 episode.shot=20 episode.query=20"
_SHARP = "data=folder data.root=small data.image_size=224 episode.way=3 pretrain.batch=16"
_CASES = {
    "--help": "train --help",
    "a config error": "train episode.shots=5",
    "evaluate, 10,000 episodes, 5-way 1-shot, 5 queries": f"{_WIDE} episode.query=1",
    "evaluate, 10,000 episodes, 5-way 1-shot, 75 queries": _WIDE,
    "evaluate, 100 episodes, 50-way 20-shot, 1,000 queries": f"{_WIDE} episodes=100 {_LARGE}",
    "evaluate, 1,000 episodes, embeddings cached": f"{_WIDE} episodes=1000",
    "audit, 1,000 episodes": "audit checkpoint=run",
    "train, 10 + 10 steps, 224 px": f"train {_BRIEF} {_SHARP}",
    "fit, 100 photos, cached": "fit data.root=small",
    "predict, 1 photo": "predict checkpoint=model 'images=wide/class 0/0.jpg'",
    "ONNX: export": "export checkpoint=model output_dir=model",
    "ONNX: predict, 1 photo": "predict checkpoint=model/identifier.onnx 'images=wide/class 0/0.jpg'",
    "inspect, 100,000 photos": "inspect data.root=many",
    "fit, 100,000 photos, a LabNet backbone": "fit data.root=many backbone=run output_dir=large",
}
_FROM_PYTHON = {
    "Python: metalab.train, 10 + 10 steps, 32 px": "import metalab; metalab.train("
    f"{ {key: int(value) for key, value in (each.split('=') for each in _BRIEF.split())} })",
    "Python: metalab.evaluate, 100 episodes": "import metalab; metalab.evaluate("
    "{'checkpoint': 'run', 'data': 'folder', 'data.root': 'wide', 'episodes': 100})",
    "Python: Identifier.predict, 1 photo": "import metalab; "
    "metalab.Identifier.load('model').predict('wide/class 0/0.jpg')",
    "predict's floor: importing torch and loading the weights": "import torch; torch.load('model/identifier.pt')",
    "predict's floor, with importing timm": "import timm, torch; torch.load('model/identifier.pt')",
}


def measure(arguments: list[str], folder: Path) -> list[str]:
    """Seconds and peak resident memory."""
    start, environment = time.perf_counter(), os.environ | {"METALAB_CACHE": str(folder / "cache")}
    process = subprocess.Popen([sys.executable, *arguments], cwd=folder, env=environment, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    code = os.waitstatus_to_exitcode(status)
    return [f"{time.perf_counter() - start:.1f}", f"{usage.ru_maxrss / 2**20:.2f}", str(code)]


def main(words: list[str]) -> None:
    commands = {name: ["-m", "metalab", *shlex.split(text)] for name, text in (_SETUP | _CASES).items()}
    commands |= {name: ["-c", code] for name, code in _FROM_PYTHON.items()}
    chosen = {
        name: each
        for name, each in commands.items()
        if name in _SETUP or not words or any(word in name for word in words)
    }
    with tempfile.TemporaryDirectory() as scratch:
        for name, shape in _FOLDERS.items():
            if any(f"data.root={name}" in each for each in chosen.values()):
                photo_folder(Path(scratch, name), *shape)
        rows = [[name, *measure(each, Path(scratch))] for name, each in chosen.items()]
    print(table(["command", "seconds", "peak GiB", "exit code"], rows))


if __name__ == "__main__":
    main(sys.argv[1:])
