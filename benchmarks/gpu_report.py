"""`make gpu-report [DATA="data=... data.root=..."]`: checks a GPU's results against the CPU's, and takes its figures.

Each part is reported even if another fails. With a dataset, the default recipe is trained on it and tested.
"""

import copy
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F

import metalab
from benchmarks import races
from datamodules.batches import gather
from datamodules.episodes import Sampler, Shape
from datamodules.source import DataSource
from datamodules.store import Store
from datamodules.system.errors import UserError
from datamodules.system.hardware import Hardware, tune_process
from fsl_baselines.classifiers.logistic import Logistic
from fsl_baselines.classifiers.prototype import Prototype
from metalab.checkpoint_audit import on_features
from metalab.cli.arguments import jobs
from metalab.training.run import train

Figures = Iterator[tuple[str, object]]
_LEAST_COSINE, _LEAST_AGREEMENT = 0.995, 0.99
_BRIEF = {"pretrain.steps": 60, "episodic.steps": 20, "episodes": 200, "validation_episodes": 20}


def agreement(hardware: Hardware, scratch: Path) -> Figures:
    """A briefly trained network gives the same embeddings and answers on both devices."""
    network = metalab.load(metalab.train(_BRIEF | {"output_dir": scratch / "brief"}).folder, "cpu").network
    there, store = copy.deepcopy(network).to(hardware.device), Store(DataSource.named("demo").read()["test"], 32)
    images = store[torch.arange(len(store)).numpy()]
    with torch.no_grad():
        embeddings = network.embed(images)
        with hardware.autocast():
            cosine = F.cosine_similarity(there.embed(images.to(hardware.device)).cpu(), embeddings, dim=-1).min().item()
        yield "least cosine between an embedding here and on the CPU", f"{cosine:.4f}"
        assert cosine > _LEAST_COSINE
        episodes = gather(embeddings, Sampler(store.counts, Shape(shot=5), 0, "test")[:100])[:3]
        pairs = {"LabGNN": (network.classify, there.classify)}
        pairs |= {type(each).__name__: (on_features(network, each),) * 2 for each in (Prototype(), Logistic())}  # type: ignore[misc]
        for name, (on_cpu, on_gpu) in pairs.items():
            answers = on_gpu(*(each.to(hardware.device) for each in episodes)).argmax(dim=-1).cpu()
            same = (answers == on_cpu(*episodes).argmax(dim=-1)).float().mean().item()
            yield f"{name}'s answers that are the CPU's", f"{same:.2%}"
            assert same > _LEAST_AGREEMENT


def fp16(hardware: Hardware, scratch: Path) -> Figures:
    """Training with the loss scaler gets as far as training without."""
    scaled = metalab.train(_BRIEF | {"trainer.precision": "16-mixed", "output_dir": scratch / "fp16"})
    plain = metalab.train(_BRIEF | {"trainer.precision": "32-true", "output_dir": scratch / "fp32"})
    yield "a brief demo run in fp16 and in fp32", f"{scaled.accuracy:.1f}% and {plain.accuracy:.1f}%"
    assert abs(scaled.accuracy - plain.accuracy) < 10


def speed(hardware: Hardware, scratch: Path) -> Figures:
    step, plain = races.paper_step(hardware, scratch).rates()
    yield "metalab_paper training step (target 20 ms)", f"{1000 / step:.1f} ms; plain form {1000 / plain:.1f} ms"
    yield "peak memory so far, the plain form included", f"{torch.cuda.max_memory_allocated() / 2**30:.1f} GiB"
    episodes, plain = races.paper_evaluation(hardware, scratch).rates(rounds=1)
    yield "metalab_paper test episodes a second (target 2,500)", f"{episodes:,.0f}; plain form {plain:,.0f}"


def accuracy(settings: list[str], hardware: Hardware, scratch: Path) -> Figures:
    (job,), began = jobs("train", [*settings, f"output_dir={scratch / 'run'}"]), time.perf_counter()
    result = train(job)
    yield f"{result.facts['dataset']}, minutes to train and test", f"{(time.perf_counter() - began) / 60:.1f}"
    yield "1-shot", f"{result.accuracy:.2f} ± {result.ci95:.2f}"
    for name, key, value in (("Dirichlet(2)", "episode.balance", "dirichlet"), ("5-shot", "episode.shot", 5)):
        other = metalab.evaluate({"checkpoint": result.folder, "output_dir": scratch / name, key: value})
        yield name, f"{other.accuracy:.2f} ± {other.ci95:.2f}"


def main(settings: list[str]) -> bool:
    try:
        hardware, failed = Hardware.choose("gpu"), False
    except UserError as error:
        sys.exit(f"Error: {error}")
    tune_process()
    print(f"{hardware.name}, in {hardware.precision}, with torch {torch.__version__}")
    parts: list[Callable[[Hardware, Path], Figures]] = [agreement, fp16, speed, partial(accuracy, settings)]
    with tempfile.TemporaryDirectory() as scratch:
        for part in parts:
            try:
                for name, figure in part(hardware, Path(scratch)):
                    print(f"{name}: {figure}", flush=True)
            except Exception:
                traceback.print_exc()
                failed = True
    return failed


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
