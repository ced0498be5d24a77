"""`metalab fit`."""

from collections import Counter
from pathlib import Path
from typing import Any

from scipy.special import betaincinv

from datamodules.errors import UserError, note, some
from datamodules.hardware import Hardware
from datamodules.outputs import table, write_csv, write_json
from datamodules.sources.own import read_pooled
from fsl_baselines.identifier import IDENTIFIER, Identifier
from fsl_baselines.protocol import Protocol
from metalab.cli.backbones import backbone_for, open_backbone, restore
from metalab.cli.launch import output_folder, start
from metalab.cli.settings import Config


def run(config: Config) -> None:
    root, hardware = config.require("data.root"), start(config)
    resuming = config["resume"] and (Path(config["output_dir"]) / IDENTIFIER.files[0]).exists()
    folder = output_folder(config, exclusive=not resuming)
    identifier = _extended(config, root, hardware) if resuming else _new(config, root, hardware)
    identifier.save(folder)

    sizes, tally = Counter(identifier.references.classes), identifier.cross_validation
    write_csv(
        folder / "classes.csv",
        ["class", "photos", "right", "held_out"],
        ([name, sizes[name], *tally[name]] for name in tally),
    )
    known = [name for name in tally if sizes[name] >= Protocol.known_from]
    groups = {"known": known, "rare": [name for name in tally if name not in known]}
    expected = {group: _expected([tally[name] for name in names]) for group, names in groups.items() if names}
    write_json(folder / "fit.json", expected)
    if untested := [name for name in tally if not tally[name][1]]:
        note(f"No photo can be held out of these classes, so their accuracy is not known: {some(untested, 50)}")
    if len(untested) == len(tally):
        note("With one photo a class, probabilities are not calibrated and no photo is flagged unknown. Add photos.")
    titles = {"known": f"known ({Protocol.known_from} photos or more)", "rare": "rare"}
    rows = (
        [
            titles[group],
            each["classes"],
            each["held_out"],
            "{accuracy:.1f} ({low:.1f} to {high:.1f})".format(**each) if each["held_out"] else "n/a",
        ]
        for group, each in expected.items()
    )
    print(table(["classes", "number", "photos held out in turn", "accuracy to expect (%, 95% interval)"], rows))
    print(f"Written to {folder}. Use it with: metalab predict checkpoint=FOLDER images=FILE_OR_DIR")


def _new(config: Config, root: str, hardware: Hardware) -> Identifier:
    classes = read_pooled(root)
    backbone = backbone_for(
        config["backbone"], classes, Path(config["output_dir"]), hardware, config["seed"], Protocol()
    )
    return Identifier.of(classes, root, backbone, hardware)


def _extended(config: Config, root: str, hardware: Hardware) -> Identifier:
    earlier = Identifier.load(config["output_dir"], restore)
    chosen = any(key.startswith("backbone.") for key in config.given)
    same = not chosen or (
        bool(earlier.backbone.classes)
        if "finetune" in config["backbone"]
        else open_backbone(config["backbone"]).digest == earlier.backbone.digest
    )
    if not same:
        raise UserError(
            f"{config['output_dir']} was fitted with another backbone than {config['backbone']['name']}. "
            "Leave out backbone=, or choose another output_dir."
        )
    return earlier.add(root, hardware)


def _expected(tallies: list[tuple[int, int]]) -> dict[str, Any]:
    """With the Jeffreys interval, which holds for few photos and for none wrong."""
    right, tested = map(sum, zip(*tallies, strict=True))
    low, high = 100 * betaincinv(right + 0.5, tested - right + 0.5, [0.025, 0.975])
    figures = (
        {"accuracy": 100 * right / tested, "low": low if right else 0.0, "high": high if right < tested else 100.0}
        if tested
        else {}
    )
    return {"classes": len(tallies), "held_out": tested, **figures}
