import sys

import torch
from torch import nn

import recordkit as rk
import recordkit.torch as rkt

data = rk.open(sys.argv[1])
train = rkt.load(data["train"], 64, shuffle=True, x="image", y="label")
test = rkt.load(data["test"], 256, x="image", y="label")

model = nn.Sequential(nn.Flatten(), nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 10))
optimizer = torch.optim.Adam(model.parameters())
for _ in range(3):
    for images, labels in train:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images / 255), labels).backward()
        optimizer.step()
right = sum(int((model(images / 255).argmax(1) == labels).sum()) for images, labels in test)
print("accuracy", right / len(data["test"]))
