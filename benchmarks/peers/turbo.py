"""A random resized crop to 224, a flip and ImageNet's normalization in TurboLoader, channels first.

python -m benchmarks.peers.turbo PHOTOS.tar BATCH_SIZE

Each line on standard input names a tuning. The answer is in images a second. TurboLoader does less
than we do: it reads no label, checks no CRC, and by default does not antialias.
"""

import json
import sys
import time

import turboloader


def main(archive: str, batch_size: str) -> None:
    options = {"image_size": 224, "output_format": "pytorch", "shuffle": True, "train_aug": True}
    options["transform"] = turboloader.ImageNetNormalize()
    loaders = {
        name: turboloader.DataLoader(archive, int(batch_size), antialias=smooth, **options)
        for name, smooth in (("TurboLoader", False), ("antialiased TurboLoader", True))
    }
    print(json.dumps(list(loaders)), flush=True)
    for epoch, line in enumerate(sys.stdin):
        loader, count, started = loaders[line.strip()], 0, time.perf_counter()
        loader.set_epoch(epoch)
        for images, facts in loader:
            assert not facts["decode_failures"], "It gave zeros in place of a photo."
            assert (images.shape[1:], images.dtype) == ((3, 224, 224), "float32")
            count += len(images)
        print(count / (time.perf_counter() - started), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
