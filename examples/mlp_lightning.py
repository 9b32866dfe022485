import sys

import lightning
import torch
from torch import nn

import recordkit as rk
import recordkit.torch as rkt


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Flatten(), nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 10))

    def training_step(self, batch):
        images, labels = batch
        return nn.functional.cross_entropy(self.net(images / 255), labels)

    def validation_step(self, batch):
        images, labels = batch
        right = self.net(images / 255).argmax(1) == labels
        self.log("accuracy", right.float().mean(), batch_size=len(labels), sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


data = rk.open(sys.argv[1])
train = rkt.load(data["train"], 64, shuffle=True, x="image", y="label")
held_out = rkt.load(data["eval"], 256, x="image", y="label")

saving = lightning.pytorch.callbacks.ModelCheckpoint("run", every_n_train_steps=100, save_last=True)
trainer = lightning.Trainer(max_epochs=3, callbacks=[saving], logger=False)
trainer.fit(Model(), train, held_out, ckpt_path="last")  # It resumes if there is a checkpoint.
print("accuracy", trainer.validate(trainer.model, held_out, verbose=False)[0]["accuracy"])
