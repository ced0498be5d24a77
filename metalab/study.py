"""The rare-species study, on every backbone that the commands take."""

from pathlib import Path

from datamodules.sources.own import read_collection
from fsl_baselines.study.comparison import Study, eligible
from fsl_baselines.study.report import write_report
from metalab.backbones import backbone_for
from metalab.launch import start
from metalab.output_folder import claimed
from metalab.settings.job import Job
from metalab.settings.schema import StudySettings


def study(job: Job[StudySettings]) -> str:
    """Writes the report, and returns its main table."""
    root, hardware, settings = Path(job.require("data.root")), start(job), job.settings
    with claimed(job) as folder:
        classes, left_out = eligible(read_collection(settings.data).classes, settings.protocol)
        backbone = backbone_for(settings, classes, hardware, settings.protocol)
        found = Study.run(classes, backbone, hardware, settings.protocol, settings.splits, settings.seed)
        about = {
            "backbone": settings.backbone.name + ", fine-tuned on the known classes" * bool(settings.backbone.finetune),
            "splits": settings.splits,
            "seed": settings.seed,
            "protocol": vars(settings.protocol),
            "left_out": left_out,
        }
        return write_report(found, root, folder, about)
