"""Do our steps do what torchvision's classes of the same names do, given the same arguments?

Run it as: python -m benchmarks.steps_beside_torchvision DATA WORK. It fails if they do not.
"""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np

import recordkit as rk
import recordkit.transforms as T
from benchmarks import inputs
from benchmarks.formats import peers_python
from benchmarks.harness import ROOT, Setting

CROP, BICUBIC = ("CenterCrop", [224], {}), {"interpolation": "bicubic"}
FACTORS = dict.fromkeys(("brightness", "contrast", "saturation"), (0.6, 1.3)) | {"hue": (-0.3, 0.1)}
# A step is a name, arguments and options. A range of one value leaves nothing to chance.
RECIPES = {
    f"ColorJitter({name}={factor})": [CROP, ("ColorJitter", [], {name: (factor, factor)})]
    for name, factors in FACTORS.items()
    for factor in factors
} | {
    "Resize(256), bicubic": [("Resize", [256], BICUBIC), CROP],
    "Resize((160, 240))": [("Resize", [(160, 240)], {})],
    "Resize((160, 240)), bicubic": [("Resize", [(160, 240)], BICUBIC)],
}
ERASINGS = [{}, {"p": 0.9, "scale": (0.3, 0.8), "ratio": (0.2, 1.5)}]  # Many of these do not fit.


def main(setting: Setting) -> int:
    (folder := setting.fresh("steps")).mkdir(parents=True)
    split = rk.open(inputs.photos(setting, "published"))["train"]
    for number, recipe in enumerate(RECIPES.values()):
        steps = [getattr(T, name)(*arguments, **options) for name, arguments, options in recipe]
        (batch,) = rk.Loader(split, len(split), transform=steps)
        np.save(folder / f"recipe-{number}.npy", batch["image"])
    files = [str(setting.data / "photos" / name) for name in batch["name"]]
    ones = rk.sources.Arrays({"image": np.ones((10_000, 36, 48, 3), np.uint8)})
    split = rk.convert(ones, folder / "ones", split="train=1", progress=False)["train"]
    for number, options in enumerate(ERASINGS):
        (batch,) = rk.Loader(split, len(split), transform=T.RandomErasing(**options))
        np.save(folder / f"erasing-{number}.npy", batch["image"])
    plan = {"files": files, "recipes": RECIPES, "erasings": ERASINGS}
    (folder / "plan.json").write_text(json.dumps(plan))
    command = [peers_python(setting, "timm"), "-m", "benchmarks.peers.same_steps", folder]
    return subprocess.run(command, cwd=ROOT).returncode


if __name__ == "__main__":
    sys.exit(main(Setting(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve(), 1)))
