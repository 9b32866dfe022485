"""Images with boxes, in the layouts of COCO, YOLO and Pascal VOC."""

from collections.abc import Mapping

from recordkit.images.background import Colour
from recordkit.images.resize import Size
from recordkit.sources.detection.coco import read_coco
from recordkit.sources.detection.detected import Detected
from recordkit.sources.detection.voc import read_voc
from recordkit.sources.detection.yolo import read_yolo
from recordkit.sources.files import SplitPaths
from recordkit.sources.path_source import Arguments
from recordkit.sources.selection import Names


class Coco(Detected):
    """COCO's JSON files, as the fields `name`, `image`, `boxes`, `labels` and `crowd`.

    `images` is the folder of the images, or one above it, or a mapping of them by split. Without it
    they are looked for around each file. Classes are numbered from 0 in the order of their ids.
    The other options are those of `Images`, and the boxes follow them.
    """

    _read = staticmethod(read_coco)

    def __init__(
        self,
        annotations: SplitPaths,
        *,
        images: SplitPaths | None = None,
        crop: Size | None = None,
        resize: Size | None = None,
        channels: int | None = None,
        store: str | None = None,
        shorter_side: int | None = None,
        jpeg_quality: int | None = None,
        upright: bool | None = None,
        background: Colour | None = None,
        fields: Names = None,
        drop: Names = None,
        rename: Mapping[str, str] | None = None,
    ) -> None:
        self._begin(Arguments.of(locals(), "annotations"))


class Yolo(Detected):
    """A YOLO folder or its YAML file, as the fields `name`, `image`, `boxes` and `labels`.

    An image with no label file has no boxes. The options are those of `Images`, and the boxes
    follow them.
    """

    _read = staticmethod(read_yolo)

    def __init__(
        self,
        path: SplitPaths,
        *,
        crop: Size | None = None,
        resize: Size | None = None,
        channels: int | None = None,
        store: str | None = None,
        shorter_side: int | None = None,
        jpeg_quality: int | None = None,
        upright: bool | None = None,
        background: Colour | None = None,
        fields: Names = None,
        drop: Names = None,
        rename: Mapping[str, str] | None = None,
    ) -> None:
        self._begin(Arguments.of(locals(), "path"))


class Voc(Detected):
    """A Pascal VOC folder, as the fields `name`, `image`, `boxes`, `labels` and `difficult`.

    `SegmentationClass` gives `mask`. Classes are sorted by name, and coordinates are taken as they
    are written. The options are those of `Images`, and boxes and masks follow them.
    """

    _read = staticmethod(read_voc)

    def __init__(
        self,
        path: SplitPaths,
        *,
        crop: Size | None = None,
        resize: Size | None = None,
        channels: int | None = None,
        store: str | None = None,
        shorter_side: int | None = None,
        jpeg_quality: int | None = None,
        upright: bool | None = None,
        background: Colour | None = None,
        fields: Names = None,
        drop: Names = None,
        rename: Mapping[str, str] | None = None,
    ) -> None:
        self._begin(Arguments.of(locals(), "path"))
