"""MNIST as a TFDS dataset: with PNG images, as its guide shows, and with raw bytes."""

import os
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds

from benchmarks.harness import sync_tree

tfds.core.utils.gcs_utils._is_gcs_disabled = True
tfds.disable_progress_bar()
os.environ["NO_GCE_CHECK"] = "true"

STORED = {
    "PNG": lambda: tfds.features.Image(shape=(28, 28, 1)),
    "raw": lambda: tfds.features.Tensor(shape=(28, 28, 1), dtype=np.uint8, encoding="bytes"),
}


class Digits(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def __init__(self, arrays: dict[str, Any], stored: str, folder: Path) -> None:
        self._arrays, self._stored = arrays, stored
        super().__init__(data_dir=folder)

    def _info(self) -> Any:
        features = {
            "image": STORED[self._stored](),
            "label": tfds.features.ClassLabel(num_classes=10),
        }
        return self.dataset_info_from_configs(features=tfds.features.FeaturesDict(features))

    def _split_generators(self, _: Any) -> Any:
        return {"train": self._generate_examples()}

    def _generate_examples(self) -> Any:
        for number, label in enumerate(self._arrays["label"].tolist()):
            yield number, {"image": self._arrays["image"][number, :, :, None], "label": label}


def write(arrays: dict[str, Any], stored: str, folder: Path) -> Path:
    """Return the dataset's folder. TFDS shuffles as it writes."""
    builder, config = (
        Digits(arrays, stored, folder),
        tfds.download.DownloadConfig(try_download_gcs=False),
    )
    with redirect_stdout(None):
        builder.download_and_prepare(download_config=config)
    sync_tree(folder)
    return Path(builder.data_dir)


def batches(folder: Path, batch_size: int) -> Any:
    """Follow TFDS's performance tips, but for caching: every contender reads its files."""
    config = tfds.ReadConfig(try_autocache=False)
    builder = tfds.builder_from_directory(folder)
    records = builder.as_dataset("train", shuffle_files=True, read_config=config)
    batched = records.repeat().shuffle(10_000).batch(batch_size)
    pairs = batched.map(lambda batch: (batch["image"], batch["label"]), tf.data.AUTOTUNE)
    return pairs.prefetch(tf.data.AUTOTUNE)
