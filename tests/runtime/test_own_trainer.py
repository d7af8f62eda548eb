import pytest
import pytorch_lightning as pl

import lightning_ccf
from tests.recommenders import TINY

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")


def test_a_users_trainer_can_validate_twice_an_epoch(prepared_log):
    class Validations(pl.Callback):
        steps = ()

        def on_validation_end(self, trainer, _):
            self.steps += (trainer.global_step,)

    module, data = lightning_ccf.modules("recommender", TINY | {"data.path": prepared_log})
    seen, steps = Validations(), data.sampler.steps_per_epoch
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = pl.Trainer(
        max_epochs=2,
        val_check_interval=0.5,
        num_sanity_val_steps=0,
        callbacks=[seen],
        accelerator="cpu",
        **quiet,
    )
    trainer.fit(module, datamodule=data)
    assert trainer.global_step == 2 * steps
    assert seen.steps == tuple(epoch * steps + half * (steps // 2) for epoch in (0, 1) for half in (1, 2))
