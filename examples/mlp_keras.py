import os
import sys

import keras

import recordkit as rk
import recordkit.tensorflow as rktf

data = rk.open(sys.argv[1])
if os.path.exists("model.keras"):
    model = keras.saving.load_model("model.keras")
else:
    layers = [keras.layers.Rescaling(1 / 255), keras.layers.Flatten()]
    layers += [keras.layers.Dense(128, "relu"), keras.layers.Dense(10, "softmax")]
    model = keras.Sequential(layers)
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])

done = int(model.optimizer.iterations.numpy())
state = rk.Loader(data["train"], 64, shuffle=True).state_dict(batches=done)
train = rktf.load(data["train"], 64, shuffle=True, epochs=None, state=state, x="image", y="label")
saving = keras.callbacks.ModelCheckpoint("model.keras")
rounds = {"steps_per_epoch": 100, "initial_epoch": done // 100, "epochs": 4}
model.fit(train, shuffle=False, callbacks=[saving], verbose=2, **rounds)
print("accuracy", model.evaluate(rktf.load(data["test"], 256, x="image", y="label"), verbose=0)[1])
