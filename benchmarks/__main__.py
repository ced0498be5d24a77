"""`python -m benchmarks [NAME ...]`: MetaLab beside its peers, in one run."""

import os
import sys
import tempfile
from pathlib import Path

from benchmarks.races import RACES
from benchmarks.timing import CORES
from datamodules.system.hardware import Hardware, tune_process
from datamodules.system.outputs import table


def main(names: list[str]) -> None:
    if unknown := {*names} - {race.__name__ for race in RACES}:
        sys.exit(f"There is no benchmark {unknown.pop()}. Choose from: {', '.join(race.__name__ for race in RACES)}.")
    hardware, rows = Hardware.choose(), []
    tune_process()  # the peers get this too
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["METALAB_CACHE"] = scratch
        for make in RACES:
            if make.__name__ in names or not names:
                race = make(hardware, Path(scratch))
                ours, peer = race.rates()
                rates = (f"{rate:,.{0 if rate > 100 else 2}f} {race.unit}/s" for rate in (ours, peer))
                rows.append([make.__doc__, race.peer_name, *rates, f"{ours / peer:.1f}x"])
    print(f"On {hardware.device} in {hardware.precision}, with {CORES} cores.")
    print(table(["work", "peer", "MetaLab", "the peer", "ratio"], rows))


if __name__ == "__main__":
    main(sys.argv[1:])
