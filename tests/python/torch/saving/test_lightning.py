"""A real Trainer, against the same Trainer with Lightning's own plugin."""

import os
import pickle
import signal
import subprocess
import sys
from unittest import mock

import cairnn.lightning
import lightning
import pytest
import torch
from cairnn.lightning import CheckpointIO
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")

LOSSES = [5.0, 3.0, 4.0, 1.0, 6.0, 2.0, 7.0]


class Regressor(lightning.LightningModule):
    dies_in_epoch = None

    def __init__(self, width=300):
        super().__init__()
        self.save_hyperparameters()
        torch.manual_seed(0)
        self.layer = torch.nn.Linear(width, width)

    def training_step(self, batch):
        if self.current_epoch == self.dies_in_epoch:
            os.kill(os.getpid(), signal.SIGKILL)
        self.log("score", LOSSES[self.current_epoch], on_step=False, on_epoch=True)
        return (self.layer(batch) - 1).square().mean()

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


def fit(folder, plugins, model=None, callbacks=(), logger=False, resume=None, **saving):
    saving = {"monitor": "score", "save_top_k": 2, "save_last": True} | saving
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_epochs=len(LOSSES),
        callbacks=[ModelCheckpoint(folder, **saving), *callbacks],
        plugins=plugins,
        logger=logger,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    batches = torch.utils.data.DataLoader(torch.eye(300)[:8], batch_size=4)
    trainer.fit(model or Regressor(), batches, ckpt_path=resume)
    return trainer


def weights_in(folder):
    return {
        path.name: Regressor.load_from_checkpoint(path).state_dict() for path in folder.iterdir()
    }


@pytest.fixture
def waits():
    with mock.patch.object(
        CheckpointIO, "wait", autospec=True, side_effect=CheckpointIO.wait
    ) as spy:
        yield spy


@pytest.mark.parametrize(
    ("saving", "in_background"),
    [
        ({}, True),
        ({"filename": "{epoch}-{score}"}, True),
        ({"filename": "same"}, False),
        ({"save_last": "link"}, False),
    ],
)
def test_the_files_are_those_of_the_stock_plugin(saving, in_background, tmp_path, waits):
    fit(tmp_path / "stock", [], **saving)
    fit(tmp_path / "ours", [CheckpointIO()], logger=CSVLogger(tmp_path), **saving)
    assert (waits.call_count == 1) == in_background
    torch.testing.assert_close(
        *map(weights_in, (tmp_path / "ours", tmp_path / "stock")), rtol=0, atol=0
    )


def test_a_killed_trainer_resumes(folder, tmp_path):
    killed = subprocess.run([sys.executable, __file__, folder], check=False)
    assert killed.returncode == -signal.SIGKILL
    trainer = fit(
        folder, [CheckpointIO()], resume=folder / "last.ckpt", enable_version_counter=False
    )
    stock = fit(tmp_path / "stock", [])
    ours, theirs = weights_in(folder), weights_in(tmp_path / "stock")
    torch.testing.assert_close({name: ours[name] for name in theirs}, theirs, rtol=0, atol=0)
    for one in (trainer, stock):
        assert os.path.basename(one.checkpoint_callback.best_model_path) == "epoch=3-step=8.ckpt"


def look(callback):
    Regressor.load_from_checkpoint(callback.best_model_path)
    look.count += 1


class LookingLogger(CSVLogger):
    def after_save_checkpoint(self, callback):
        look(callback)


class LookingCallback(lightning.Callback):
    def on_train_epoch_start(self, trainer, module):
        if trainer.current_epoch:
            look(trainer.checkpoint_callback)


class LookingModule(Regressor):
    def on_train_end(self):
        look(self.trainer.checkpoint_callback)


@pytest.mark.parametrize("looker", ["logger", "callbacks", "model"])
def test_a_file_exists_when_something_looks(looker, folder, tmp_path, waits):
    lookers = {
        "logger": LookingLogger(tmp_path),
        "callbacks": [LookingCallback()],
        "model": LookingModule(),
    }
    look.count = 0
    trainer = fit(folder, [CheckpointIO()], **{looker: lookers[looker]})
    assert look.count > 0 and waits.call_count > 4
    trainer.save_checkpoint(tmp_path / "new/by_hand.ckpt")
    Regressor.load_from_checkpoint(tmp_path / "new/by_hand.ckpt")


def test_a_failed_save_is_raised_and_removes_nothing(tmp_path, disk_of):
    plugin = pickle.loads(pickle.dumps(CheckpointIO(background=True)))
    plugin.save_checkpoint({"step": 1}, tmp_path / "old.ckpt")
    with disk_of(1 << 20), pytest.raises(OSError, match="new.ckpt was not saved"):
        plugin.save_checkpoint({"big": torch.ones(1 << 22)}, tmp_path / "new.ckpt")
        plugin.remove_checkpoint(tmp_path / "old.ckpt")
        plugin.teardown()
    plugin.teardown()
    assert plugin.load_checkpoint(tmp_path / "old.ckpt") == {"step": 1}


def test_a_flipped_bit_is_found(folder, flip):
    fit(folder, [CheckpointIO()])
    flip(folder / "last.ckpt", offset=100_000)
    with pytest.raises(cairnn.DamagedError, match="last.ckpt"):
        fit(folder, [CheckpointIO()], resume=folder / "last.ckpt")


def test_urls_go_to_lightning_and_its_other_package_takes_the_plugin():
    import pytorch_lightning

    plugin = CheckpointIO()
    plugin.save_checkpoint({"step": 1}, "memory://run/a.ckpt")
    assert plugin.load_checkpoint("memory://run/a.ckpt") == {"step": 1}
    assert (
        pytorch_lightning.Trainer(plugins=[plugin], logger=False).strategy.checkpoint_io is plugin
    )


if __name__ == "__main__":
    Regressor.dies_in_epoch = 4
    fit(sys.argv[1], [CheckpointIO()])
