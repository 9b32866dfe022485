import os
import sys

import torch
from accelerate import Accelerator
from torch import nn

import recordkit as rk
import recordkit.torch as rkt

accelerator = Accelerator()
data = rk.open(sys.argv[1])
train = rkt.load(data["train"], 64, shuffle=True, x="image", y="label")
test = rkt.load(data["test"], 256, x="image", y="label", remainder="pad")

model = nn.Sequential(nn.Flatten(), nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 10))
optimizer = torch.optim.Adam(model.parameters())
model, optimizer, train, test = accelerator.prepare(model, optimizer, train, test)
accelerator.register_for_checkpointing(train)
if os.path.exists("checkpoint"):
    accelerator.load_state("checkpoint")

for _ in range(train.state_dict()["epoch"], 3):
    for step, (images, labels) in enumerate(train, 1):
        optimizer.zero_grad()
        accelerator.backward(nn.functional.cross_entropy(model(images / 255), labels))
        optimizer.step()
        if step % 100 == 0:
            accelerator.save_state("checkpoint")

right = 0
for images, labels, real in test:
    right += int(accelerator.gather((model(images / 255).argmax(1) == labels) & real).sum())
accelerator.print("accuracy", right / len(data["test"]))
accelerator.end_training()
