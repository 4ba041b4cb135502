"""Lightning trains a small model. Its loader builds each batch from thousands of tuples, which wake the collector."""

import lightning
import torch


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(64, 256), torch.nn.Tanh(), torch.nn.Linear(256, 1))

    def training_step(self, batch, _):
        return torch.nn.functional.mse_loss(self.layers(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


rows = torch.utils.data.TensorDataset(torch.randn(30 * 4096, 64), torch.randn(30 * 4096, 1))
trainer = lightning.Trainer(max_epochs=2, devices=1, barebones=True)
trainer.fit(Regression(), torch.utils.data.DataLoader(rows, 4096, shuffle=True))  # cause
