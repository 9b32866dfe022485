import sys

import paddle
from paddle import nn

import recordkit as rk
import recordkit.paddle as rkp

data = rk.open(sys.argv[1])
train = rkp.load(data["train"], 64, shuffle=True, x="image", y="label")
test = rkp.load(data["test"], 256, x="image", y="label")

model = nn.Sequential(nn.Flatten(), nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 10))
optimizer = paddle.optimizer.Adam(parameters=model.parameters())
for _ in range(3):
    for images, labels in train:
        optimizer.clear_grad()
        nn.functional.cross_entropy(model(images.astype("float32") / 255), labels).backward()
        optimizer.step()
right = sum(int((model(x.astype("float32") / 255).argmax(1) == y).sum()) for x, y in test)
print("accuracy", right / len(data["test"]))
