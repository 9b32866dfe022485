import sys

import jax

import recordkit as rk


def logits(weights, images):
    return jax.nn.relu(images.reshape(-1, 784) / 255 @ weights[0]) @ weights[1]


def loss(weights, batch):
    chances = jax.nn.log_softmax(logits(weights, batch["image"]))
    return -(chances * jax.nn.one_hot(batch["label"], 10)).sum(1).mean()


@jax.jit
def step(weights, batch):
    return jax.tree.map(lambda w, g: w - 0.2 * g, weights, jax.grad(loss)(weights, batch))


data = rk.open(sys.argv[1])
weights = [
    jax.random.normal(jax.random.key(n), (n, m)) / n**0.5 for n, m in [(784, 128), (128, 10)]
]
for batch in rk.Loader(data["train"], 64, shuffle=True, epochs=4, remainder="drop"):
    weights = step(weights, batch)
test = rk.Loader(data["test"], 256)
right = sum(int((logits(weights, b["image"]).argmax(1) == b["label"]).sum()) for b in test)
print("accuracy", right / len(data["test"]))
