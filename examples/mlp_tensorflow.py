import sys

import keras

import recordkit as rk
import recordkit.tensorflow as rktf

data = rk.open(sys.argv[1])
train = rktf.load(data["train"], 64, shuffle=True, x="image", y="label")
test = rktf.load(data["test"], 256, x="image", y="label")

layers = keras.layers
model = keras.Sequential(
    [
        layers.Rescaling(1 / 255),
        layers.Flatten(),
        layers.Dense(128, "relu"),
        layers.Dense(10, "softmax"),
    ]
)
model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
model.fit(train, epochs=3, shuffle=False, verbose=2)
print("accuracy", model.evaluate(test, verbose=0)[1])
