import glob
import sys

import transformers
from torch import nn

import recordkit as rk
import recordkit.torch as rkt

data = rk.open(sys.argv[1])
train = rkt.load(data["train"], 64, shuffle=True, fields=["image", "label"])
test = rkt.load(data["test"], 256, fields=["image", "label"], world_size=1)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Flatten(), nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 10))

    def forward(self, image, label):  # The Trainer passes a batch's columns by name.
        logits = self.net(image / 255)
        return {"loss": nn.functional.cross_entropy(logits, label), "logits": logits}


class Trainer(transformers.Trainer):
    def get_train_dataloader(self):
        return self.accelerator.prepare(train)


arguments = transformers.TrainingArguments(
    "run", num_train_epochs=3, learning_rate=2e-3, save_steps=100, report_to="none"
)
trainer = Trainer(Model(), arguments)
trainer.train(resume_from_checkpoint=bool(glob.glob("run/checkpoint-*")))

right = 0
for batch in trainer.accelerator.prepare(test):
    right += int((trainer.model(**batch)["logits"].argmax(1) == batch["label"]).sum())
print("accuracy", right / len(data["test"]))
