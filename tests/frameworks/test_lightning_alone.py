import pytest
from torch.utils.data import DataLoader

import croupier as cr


@pytest.mark.filterwarnings("ignore:Couldn't infer the batch indices")
@pytest.mark.parametrize("stage", ["validate", "test", "predict"])
def test_lightning_evaluates_a_tracked_loader_whole_each_time(stage, tmp_path):
    import lightning as L  # slow, so not while tests are collected
    from lightning.pytorch.plugins.environments import LightningEnvironment

    seen = []

    class Module(L.LightningModule):
        def validation_step(self, batch):
            seen.append(batch.tolist())
            return batch.sum()

        test_step = predict_step = validation_step

    sampler = cr.Sampler(cr.indices(5), batch_size=2)
    loader = sampler.track(DataLoader(range(5), batch_sampler=sampler))
    trainer = L.Trainer(
        accelerator="cpu", plugins=LightningEnvironment(), barebones=True, default_root_dir=tmp_path
    )
    for _ in range(2):
        getattr(trainer, stage)(Module(), loader)
    assert seen == 2 * [[0, 1], [2, 3], [4]]
