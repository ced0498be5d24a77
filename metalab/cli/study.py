"""`metalab study`."""

from pathlib import Path

from datamodules.sources.own import read_pooled
from fsl_baselines.protocol import Protocol
from fsl_baselines.report import write_report
from fsl_baselines.study import Study, eligible
from metalab.cli.backbones import backbone_for
from metalab.cli.launch import output_folder, start
from metalab.cli.settings import Config


def run(config: Config) -> None:
    root, protocol, seed = Path(config.require("data.root")), Protocol(**config["protocol"]), config["seed"]
    hardware = start(config)
    classes, left_out = eligible(read_pooled(root), protocol)
    folder = output_folder(config, exclusive=True)
    backbone = backbone_for(config["backbone"], classes, folder, hardware, seed, protocol)
    study = Study.run(classes, backbone, hardware, protocol, config["splits"], seed)
    name = config["backbone"]["name"] + (
        ", fine-tuned on the known classes" if "finetune" in config["backbone"] else ""
    )
    about = {
        "backbone": name,
        "splits": config["splits"],
        "seed": seed,
        "protocol": vars(protocol),
        "left_out": left_out,
    }
    print(write_report(study, root, folder, about))
    print(f"Accuracy in percent, with its 95% interval over {config['splits']} splits. Open {folder / 'report.html'}")
