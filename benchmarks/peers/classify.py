"""Classify the `images` of ARRAYS.npz, and the `files` that they came from through torchvision."""

import sys

import numpy as np
import timm
import torch
from PIL import Image
from torchvision.models import ResNet18_Weights

GOAL = 0.97


def main(file: str) -> None:
    arrays, recipe = np.load(file), ResNet18_Weights.IMAGENET1K_V1.transforms()
    model = timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True).eval()
    ours = torch.from_numpy(arrays["images"])
    theirs = torch.stack([recipe(Image.open(name).convert("RGB")) for name in arrays["files"]])
    with torch.inference_mode():
        a, b = (torch.cat([model(part).argmax(1) for part in x.split(20)]) for x in (ours, theirs))
    levels = (
        (ours - theirs).abs().mul(torch.tensor(recipe.std)[:, None, None] * 255).mean((1, 2, 3))
    )
    print(f"The same top class for {int((a == b).sum())} of {len(a)} photos.")
    print(f"Pixels differ by {levels.mean():.2f} grey levels; at worst, {levels.max():.2f}.")
    sys.exit(float((a == b).float().mean()) < GOAL)


if __name__ == "__main__":
    main(sys.argv[1])
