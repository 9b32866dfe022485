"""Does a pretrained ResNet-18 see the same through our evaluation recipe as through torchvision's?

Run it as: python -m benchmarks.resnet DATA WORK. It downloads timm/resnet18.a1_in1k.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np

import recordkit as rk
import recordkit.transforms as T
from benchmarks.formats import peers_python
from benchmarks.harness import ROOT, Setting
from benchmarks.inputs import MEAN, STD


def main(setting: Setting) -> None:
    photos, file = setting.data / "photos", setting.work / "arrays.npz"
    options = {"split": "eval=1", "progress": False}
    split = rk.convert(rk.sources.Images(photos), setting.fresh("written"), **options)["eval"]
    recipe = [T.Resize(256), T.CenterCrop(224), T.Normalize(MEAN, STD), T.ChannelsFirst()]
    (batch,) = rk.Loader(split, len(split), transform=recipe)
    np.savez(file, images=batch["image"], files=[str(photos / name) for name in batch["name"]])
    command = [peers_python(setting, "timm"), "-m", "benchmarks.peers.classify", file]
    subprocess.run(command, cwd=ROOT, check=True)


if __name__ == "__main__":
    main(Setting(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve(), 1))
