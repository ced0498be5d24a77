"""The modules and the DataModule under a stock Trainer, and the rest of the Python interface."""

import lightning as L
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from making import TINY, results, rows
from PIL import Image
from torch import nn

import metalab
from datamodules.episodes import Shape
from datamodules.episodic import EpisodicDataModule
from datamodules.system.errors import UserError
from metalab.checkpoint import Checkpoint

pytestmark = pytest.mark.filterwarnings("ignore::lightning.fabric.utilities.warnings.PossibleUserWarning")


@pytest.fixture
def data(photos):
    sizes = {"image_size": 16, "batch": 2, "steps": 4, "validation_episodes": 6, "test_episodes": 20}
    return EpisodicDataModule.from_name("folder", root=photos, shape=Shape(5, 1, 3), **sizes)


def network():
    torch.manual_seed(0)
    return metalab.MetaLab(hidden=8, embedding=8, image_size=16, views=2)


def trainer(folder, **options):
    defaults = {"logger": CSVLogger(folder), "log_every_n_steps": 1, "enable_progress_bar": False, "accelerator": "cpu"}
    return L.Trainer(default_root_dir=folder, **defaults | options)


@pytest.mark.parametrize("make", [metalab.EpisodicModule, metalab.PretrainModule])
def test_a_stock_trainer_fits_tests_resumes_and_reloads(data, tmp_path, make):
    def fit(name, **options):
        keeping = ModelCheckpoint(monitor="val/accuracy", mode="max", save_top_k=-1, filename="{epoch}")
        stock = trainer(tmp_path / name, max_epochs=3, callbacks=[keeping, EarlyStopping("val/accuracy", mode="max")])
        stock.fit(make(network()), data, **options)
        return stock

    whole = fit("whole")
    logged = rows(tmp_path / "whole/lightning_logs/version_0/metrics.csv")
    assert [sum(bool(row[key]) for row in logged) for key in ("train/loss", "val/accuracy")] == [12, 3]
    assert whole.optimizers[0].param_groups[0]["lr"] == 0

    files = tmp_path / "whole/lightning_logs/version_0/checkpoints"
    resumed = fit("resumed", ckpt_path=files / "epoch=0.ckpt", weights_only=True)
    torch.testing.assert_close(
        resumed.lightning_module.state_dict(), whole.lightning_module.state_dict(), atol=0, rtol=0
    )

    (tested,) = whole.test(make.load_from_checkpoint(files / "epoch=2.ckpt", weights_only=True), data, verbose=False)
    command = metalab.evaluate(
        {"checkpoint": files / "epoch=2.ckpt", "episodes": 20, "trainer.precision": 32, "output_dir": tmp_path / "out"}
    )
    assert (tested["test/accuracy"], tested["test/ci95"]) == pytest.approx((command.accuracy, command.ci95), abs=1e-3)


def test_a_runs_checkpoints_are_lightnings(trained, data, tmp_path):
    support, labels, query, _ = next(iter(data.test_dataloader()))
    for name in ("best.ckpt", "last.ckpt"):
        module = metalab.EpisodicModule.load_from_checkpoint(trained / name).eval()
        expected = Checkpoint.read(trained / name).network()(support, labels, query)
        assert torch.equal(module(support, labels, query), expected)
        other = metalab.EpisodicModule(metalab.MetaLab(8, 8, 2, image_size=24))
        trainer(tmp_path).test(other, data, ckpt_path=trained / name, weights_only=True, verbose=False)
        assert torch.equal(other.eval()(support, labels, query), expected)


def test_each_epoch_has_new_episodes_and_each_validation_the_same(data):
    train, validation = data.train_dataloader(), data.val_dataloader()
    assert len({batch.indices.support.tobytes() for _ in range(2) for batch in train}) == 8
    assert len({batch.indices.support.tobytes() for _ in range(2) for batch in validation}) == 3


def test_a_module_of_ones_own_takes_all_three_loaders(data, tmp_path):
    class Own(L.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(3 * 16 * 16, 8)

        def training_step(self, batch):
            support, support_labels, query, query_labels = batch
            assert (support.shape, query.shape) == ((2, 5, 3, 16, 16), (2, 15, 3, 16, 16))
            assert support_labels.dtype == batch.query_labels.dtype == torch.int64
            assert 0 <= query.min() < query.max() <= 1
            logits = -torch.cdist(self.layer(query.flatten(2)), self.layer(support.flatten(2)))
            self.log("accuracy", (logits.argmax(dim=-1) == query_labels).float().mean())
            return F.cross_entropy(logits.mT, query_labels)

        validation_step = test_step = training_step

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    stock = trainer(tmp_path, max_epochs=1)
    stock.fit(Own(), data)
    assert stock.test(datamodule=data, ckpt_path="best", verbose=False)[0]["accuracy"] > 0.5


def test_a_validation_step_of_ones_own(data, tmp_path):
    class Own(metalab.EpisodicModule):
        def validation_step(self, batch, batch_idx):
            super().validation_step(batch, batch_idx)
            right = self(*batch[:3]).argmax(dim=-1) == batch.query_labels
            self.log("own", 100 * right.float().mean())

    (found,) = trainer(tmp_path).validate(Own(network()), data, verbose=False)
    assert found["own"] == pytest.approx(found["val/accuracy"])


def test_a_test_embeds_each_image_once(data, tmp_path):
    module, counts = metalab.EpisodicModule(metalab.MetaLab(8, 8, image_size=16, views=1)), []
    module.network.encoder.register_forward_hook(lambda _, __, output: counts.append(len(output)))
    trainer(tmp_path).test(module, data, verbose=False)
    assert 50 < sum(counts) <= len(data.stores["test"]) == 100  # the episodes hold 400


def test_an_encoder_of_ones_own(data, tmp_path):
    def own():
        return metalab.MetaLab(
            embedding=4, encoder=nn.Sequential(nn.Flatten(), nn.Linear(768, 16), nn.Unflatten(1, (2, 2, 4))), views=2
        )

    stock = trainer(tmp_path, max_epochs=1)
    stock.fit(module := metalab.EpisodicModule(own()), data)
    file = stock.checkpoint_callback.best_model_path
    loaded = metalab.EpisodicModule.load_from_checkpoint(file, network=own())
    torch.testing.assert_close(loaded.state_dict(), module.state_dict())
    with pytest.raises(UserError, match="network=network"):
        metalab.load(file)


def test_maml_adapts_in_inference_mode_too(data, tmp_path):
    module = metalab.EpisodicModule(metalab.create_model("maml", hidden=8, inner_steps=2))
    scores = [trainer(tmp_path, inference_mode=on).validate(module, data, verbose=False) for on in (True, False)]
    assert scores[0] == scores[1]
    assert scores[0][0]["val/ci95"] > 0  # unadapted, it gives every query the same class


def test_train_from_python_is_the_command(trained, photos, tmp_path):
    settings = {key: int(value) for key, value in (each.split("=") for each in TINY)}
    result = metalab.train(
        settings | {"data": "folder", "data.root": photos, "data.image_size": 24, "output_dir": tmp_path}
    )
    assert (result.accuracy, result.ci95, result.folder) == (
        results(trained)["accuracy"],
        results(trained)["ci95"],
        tmp_path,
    )
    with pytest.raises(UserError, match=r"Did you mean episode\.shot"):
        metalab.train({"shot": 5})
    with pytest.raises(UserError, match=r"sweep over episode\.way"):
        metalab.train({"experiment": "paper_ways"})


def test_an_identifier_from_python_takes_paths_and_open_images(trained, uneven):
    identifier, file = metalab.Identifier.fit(uneven, backbone=trained), uneven / "rare/0.png"
    first, second = identifier.predict([file, Image.open(file)])
    assert (first.image, second.image) == (str(file), "image[1]")
    assert (first.label, first.probability) == (second.label, pytest.approx(second.probability))
    assert first.similar_photo == "rare/0.png"
    assert len(repr(identifier)) < 120


def test_objects_print_in_a_line(trained, data, tmp_path):
    result = metalab.evaluate({"checkpoint": trained, "episodes": 5, "output_dir": tmp_path})
    batch = next(iter(data.val_dataloader()))
    for each in (result, data, batch, batch.store, network(), metalab.EpisodicModule(network()), metalab.load(trained)):
        assert len(str(each).splitlines()) == 1
        assert len(str(each)) < 240
        assert " at 0x" not in str(each)


@pytest.mark.parametrize("validations", [0, 1])
def test_pretraining_leaves_plain_training_images_around_the_origin(photos, validations):
    data = EpisodicDataModule.from_name("folder", root=photos, image_size=24, steps=30, validation_episodes=2)
    module = metalab.PretrainModule(metalab.MetaLab(8, 8, 1, image_size=24), batch_size=16, rotations=True)
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "num_sanity_val_steps": 0}
    L.Trainer(max_epochs=1, accelerator="cpu", limit_val_batches=validations, **quiet).fit(module, data)
    network, store = module.network.eval(), data.stores["train"]
    with torch.no_grad():
        embeddings = sum(network.encode(store[np.arange(len(store))], view) for view in network.views)
    assert (embeddings.mean(dim=0).abs() < 1e-3 * embeddings.std(dim=0)).all()
