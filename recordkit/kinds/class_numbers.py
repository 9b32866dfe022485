"""The class kind: a number that stands for one of the field's names."""

from typing import Any

from recordkit.kinds.plain import Kind
from recordkit.schema import Field, label_classes


class ClassNumbers(Kind):
    @staticmethod
    def claims(field: Field) -> bool:
        return bool(label_classes(field))

    @property
    def names(self) -> tuple[str, ...]:
        return self.field.classes or ()

    def allowed(self) -> range:
        return range(len(self.names))

    def described(self, value: Any) -> str:
        name = self.names[value]
        return name if name == str(value) else f"{value} ({name})"

    def tfds_feature(self) -> tuple[str, dict[str, Any]]:
        return "class_label_feature.ClassLabel", {
            "classLabel": {"numClasses": str(len(self.names))}
        }
