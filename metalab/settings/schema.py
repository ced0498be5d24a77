"""The type of every setting. The files in configs/ give the defaults, and say what each one means."""

from dataclasses import dataclass
from typing import Any

from datamodules.episodes import Shape, generator
from datamodules.source import DataSource
from datamodules.sources.own import PhotoFolder
from datamodules.system.errors import UserError
from fsl_baselines.predictions.answers import require_share
from fsl_baselines.study.protocol import StudyProtocol
from metalab.settings.typed import Count, Positive

Arguments = dict[str, Any]  # for a constructor; a setting among them must have the type of its default


@dataclass
class TrainerSettings:
    accelerator: str
    precision: str | int
    devices: Count | list[int]
    num_nodes: Count
    compile: bool
    arguments: Arguments  # all other trainer.* settings, for Lightning


@dataclass
class PretrainSettings:
    steps: int
    batch: Count
    validations: Count
    rotations: bool
    smoothing: float
    filter_rate: float
    filter_decay: float
    rate: Positive
    decay: float
    reuse: str | None
    cutmix: float = 0.0  # as in the runs that were saved without this setting

    def __post_init__(self) -> None:
        if self.batch < 2:
            raise UserError("pretrain.batch must be at least 2, for BatchNorm.")


@dataclass
class EpisodicSettings:
    steps: int
    batch: Count
    validations: Count
    frozen: bool
    varied: bool
    rate: Positive
    scalar_rate: float | None
    decay: float
    clip: float | None
    halve_every: Count | None
    class_order: bool = False  # only experiment=label_leak has this setting


@dataclass
class FinetuneSettings:
    epochs: Count
    batch: Count
    rate: Positive


@dataclass
class BackboneSettings:
    name: str
    image_size: Count | None
    weights: str | None
    finetune: FinetuneSettings | None = None


@dataclass(kw_only=True)
class Settings:
    output_dir: str
    overwrite: bool


@dataclass(kw_only=True)
class OnDevice(Settings):
    trainer: TrainerSettings


@dataclass(kw_only=True)
class Seeded(OnDevice):
    seed: int

    def __post_init__(self) -> None:
        generator(self.seed, "")  # refuses a seed that is too large


@dataclass(kw_only=True)
class OnEpisodes(Seeded):
    data: DataSource
    episode: Shape
    episodes: Count
    backbone: BackboneSettings


@dataclass(kw_only=True)
class TrainSettings(OnEpisodes):
    resume: bool
    validation_episodes: Count
    model: Arguments
    pretrain: PretrainSettings
    episodic: EpisodicSettings
    augment: Arguments
    logger: Arguments
    callbacks: Arguments


@dataclass(kw_only=True)
class ScoringSettings(OnEpisodes):
    checkpoint: str | None
    split: str
    keep_trained_classes: bool
    model: Arguments | None = None
    trained_on: str | None = None  # the dataset that an experiment expects of the checkpoint


@dataclass(kw_only=True)
class OnPhotos(Seeded):
    data: PhotoFolder
    backbone: BackboneSettings


@dataclass(kw_only=True)
class FitSettings(OnPhotos):
    resume: bool


@dataclass(kw_only=True)
class StudySettings(OnPhotos):
    splits: Count
    protocol: StudyProtocol


@dataclass(kw_only=True)
class PredictSettings(OnDevice):
    checkpoint: str | None
    images: str | None
    support: str | None
    unknown_share: float
    sort: bool

    def __post_init__(self) -> None:
        require_share(self.unknown_share)


@dataclass(kw_only=True)
class ExportSettings(Settings):
    checkpoint: str | None


@dataclass(kw_only=True)
class InspectSettings(Settings):
    data: PhotoFolder


@dataclass(kw_only=True)
class GatherSettings(Settings):
    runs: str | None
    reference: str | None


SCHEMAS: dict[str, type[Settings]] = {
    "train": TrainSettings,
    "evaluate": ScoringSettings,
    "audit": ScoringSettings,
    "gather": GatherSettings,
    "inspect": InspectSettings,
    "study": StudySettings,
    "fit": FitSettings,
    "predict": PredictSettings,
    "export": ExportSettings,
}
