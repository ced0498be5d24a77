import re

import numpy as np
import pytest
import torch
from making import results, rows, run
from sklearn.metrics import precision_recall_fscore_support

from datamodules.pictures import digests, flatten
from datamodules.sources.own import read_folder
from datamodules.system.hardware import Hardware
from fsl_baselines.backbones.backbone import BACKBONE, Backbone
from fsl_baselines.evaluation.class_figures import ClassFigures
from fsl_baselines.study import comparison as study
from fsl_baselines.study.protocol import StudyProtocol
from metalab.backbones import restore

CPU = Hardware.choose("cpu")


@pytest.fixture(scope="module")
def studied(tmp_path_factory, uneven, backbone):
    folder = tmp_path_factory.mktemp("study")
    run("study", f"data.root={uneven}", *backbone, "splits=2", f"output_dir={folder}")
    return folder


def test_all_classifiers_in_all_settings(studied):
    content = results(studied, "study.json")
    assert (len(content["known"]), content["rare"], content["left_out"]) == (3, ["=1+1", "rare"], {"single": 1})
    assert len(content["results"]) == len(rows(studied / "study.csv")) == 5 * 4 + 1 + 1
    for row in content["results"]:  # 17 known and 3 rare photos are tested
        assert row["overall"] == pytest.approx((17 * row["known"] + 3 * row["rare"]) / 20, abs=1e-3)
    assert max(row["overall"] for row in content["results"]) > 50


def test_the_page_is_self_contained_and_names_stay_text(studied):
    page = (studied / "report.html").read_text()
    assert "&lt;b&gt;é&amp;" in page
    assert "<b>é" not in page
    assert re.findall(r'(?:src|href)="(?!data:)', page) == []
    assert page.count("data:image/webp") == len(rows(studied / "misidentified.csv")) > 0
    assert [row["class"] for row in rows(studied / "classes.csv")] == [
        "<b>é&",
        "'=1+1",
        "Morum, grande",
        "rare",
        "芋螺",
    ]


def test_no_test_photo_or_copy_of_one_reaches_a_classifier(uneven, monkeypatch):
    classes, _ = study.eligible(read_folder(uneven)["all"], StudyProtocol())
    photos, met = flatten(classes), []

    def numbered(_, pictures, *__):
        return torch.tensor([[photos.index(each), 1.0] for each in pictures])

    def spy(classifier, support, labels, query, seed):
        met.append((support[:, 0].tolist(), query[:, 0].tolist()))
        return torch.zeros(len(query), dtype=torch.long)

    fit, fitted_on = study.KernelRidge.fit, []
    monkeypatch.setattr(study, "extract", numbered)
    monkeypatch.setattr(study, "_answers", spy)
    monkeypatch.setattr(
        study.KernelRidge,
        "fit",
        lambda *given, **more: fitted_on.append(given[0][:, 0].tolist()) or fit(*given, **more),
    )
    done = study.Study.run(classes, Backbone(torch.nn.Identity(), 8, {}), CPU, StudyProtocol(), 3, 0)
    assert all(
        not {*support} & {*query} for support, query in [*met, *zip(fitted_on, done.tested.reshape(3, -1), strict=True)]
    )
    assert {len(support) - len({*support}) for support, _ in met} == {0, 3 * 11}


def test_a_fine_tuned_backbone_is_reported_and_never_meets_a_test_photo(uneven, backbone, tmp_path, monkeypatch):
    from fsl_baselines.backbones import finetune

    packed, pack = [], finetune.pack_splits
    monkeypatch.setattr(finetune, "pack_splits", lambda splits, *rest: packed.append(splits) or pack(splits, *rest))
    tuning = ["backbone=finetuned", "backbone.finetune.epochs=6", "backbone.finetune.batch=16"]
    run("fit", f"data.root={uneven}", *tuning, *backbone, f"output_dir={tmp_path}")
    report = results(tmp_path / "backbone", "finetune.json")
    assert report["train_loss"] < np.log(3) * 0.9
    assert report["weighted_recall"] == pytest.approx(report["validation_accuracy"] / 100, abs=1e-4)
    assert list((tmp_path / "backbone/tensorboard").glob("events*"))
    assert results(tmp_path, "fit.json")["known"]["held_out"] == 17

    classes, _ = study.eligible(read_folder(uneven)["all"], StudyProtocol())
    monkeypatch.setattr(study, "methods", dict)
    done = study.Study.run(classes, restore(BACKBONE.read(tmp_path / "backbone")), CPU, StudyProtocol(), 3, 5)
    assert not {*digests([done.photos[each] for each in done.tested.ravel()])} & {*digests(flatten(packed[0]["train"]))}


def test_class_figures_are_scikit_learns():
    torch.manual_seed(0)
    truth, predicted = torch.randint(4, (2, 60))
    figures = ClassFigures.of(predicted, truth, list("abcd"))
    np.testing.assert_allclose(
        list(figures.measures.values()), precision_recall_fscore_support(truth, predicted, average=None)[:3], atol=1e-6
    )
    assert figures.confusion[1, 2] == ((truth == 1) & (predicted == 2)).sum()
