"""The least that Ray Train and Lightning need for a DDP step on two workers. Prints when it happened."""

import tempfile
import time
from pathlib import Path

from lightning_ccf.core.config import ScalingConfig
from lightning_ccf.runtime.ray.session import ray_session


def work(settings):
    import pytorch_lightning as pl
    import torch
    from ray.train.lightning import RayDDPStrategy, RayLightningEnvironment

    class Module(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(1, 1)

        def training_step(self, batch):
            return self.layer(batch).sum()

        def on_train_batch_end(self, *_):
            Path(settings["note"]).write_text(str(time.time()))

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())

    options = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = pl.Trainer(
        max_steps=1, strategy=RayDDPStrategy(), plugins=[RayLightningEnvironment()], **options
    )
    trainer.fit(Module(), torch.utils.data.DataLoader(torch.ones(2, 1)))


def main():
    # Our start-up of Ray is borrowed, since a plain one would contact the network.
    with ray_session(ScalingConfig(workers=2), ()), tempfile.TemporaryDirectory() as folder:
        import ray.train
        from ray.train.torch import TorchTrainer

        TorchTrainer(
            work,
            train_loop_config={"note": f"{folder}/note"},
            scaling_config=ray.train.ScalingConfig(num_workers=2),
            run_config=ray.train.RunConfig(storage_path=folder),
        ).fit()
        moment = Path(folder, "note").read_text()
    print(moment)


if __name__ == "__main__":
    main()
