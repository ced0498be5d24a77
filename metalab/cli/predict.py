"""`metalab predict`."""

from pathlib import Path

from datamodules.errors import UserError
from datamodules.outputs import table, write_csv
from fsl_baselines.identifier import IDENTIFIER, Identifier
from fsl_baselines.references import RUNNERS_UP, Answer
from metalab.cli.backbones import restore
from metalab.cli.launch import output_folder, start
from metalab.cli.settings import Config

_SHOWN = 20  # rows in the terminal


def run(config: Config) -> None:
    model, images, hardware = Path(config.require("checkpoint")), config.require("images"), start(config)
    is_run = model.suffix == ".ckpt" or (model.is_dir() and any(model.glob("*.ckpt")))
    if is_run and not config["support"]:
        raise UserError(
            f"{model} is a MetaLab run, which needs reference photos. Give support=PHOTOS, "
            "with a folder for each class."
        )
    if config["support"] and (model / IDENTIFIER.files[0]).exists():
        raise UserError(
            f"{model} is an identifier, which has its own reference photos. Add to them with `metalab fit resume=true`."
        )
    file = output_folder(config, exclusive=False) / "predictions.csv"
    if config["support"]:
        from metalab.cli.with_support import identify  # brings in Kornia, which an identifier does not need

        answers = identify(model, config["support"], images, hardware)
    else:
        answers = Identifier.load(model, restore).predict(images, hardware)
    places = [name for place in range(2, 2 + RUNNERS_UP) for name in (f"label_{place}", f"probability_{place}")]
    header = ["image", "label", "probability", "unknown", *places, "similar_photo", "similarity"]
    rows = [_row(answer) for answer in answers]
    write_csv(file, header, rows)
    print(table(header[:5], (row[:5] for row in rows[:_SHOWN])))
    print(f"{len(rows):,} identified, {sum(answer.unknown for answer in answers):,} flagged unknown. Written to {file}")


def _row(answer: Answer) -> list[str]:
    others = [cell for name, share in answer.runners_up for cell in (name, f"{share:.4f}")]
    first = [answer.image, answer.label, f"{answer.probability:.4f}", str(answer.unknown).lower()]
    return [*first, *others, *[""] * (2 * RUNNERS_UP - len(others)), answer.similar_photo, f"{answer.similarity:.4f}"]
