"""The tasks that `Perception` can run. This module imports no library, so launch files can use it."""

from enum import Enum


class TaskType(str, Enum):
    """A task. Its value is the name of the setting that selects its model, and equals that string."""

    DETECTOR = "detector"
    SEGMENTER = "segmenter"
    CLASSIFIER = "classifier"

    def __str__(self) -> str:
        return self.value

    @property
    def result_field(self) -> str:
        """The field of `Result` that holds this task's output."""
        return {"detector": "detections", "segmenter": "mask", "classifier": "classification"}[self.value]
