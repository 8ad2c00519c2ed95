"""PAN, frame by frame: identify the corruption, select its set, update that set, and infer."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from itertools import count
from typing import Any

import numpy as np
from typing_extensions import Unpack

from pan_ros.errors import ConfigurationError
from pan_ros.identification.image_mask import load_image_mask
from pan_ros.identification.temporal_filter import Identification
from pan_ros.localization import locate_detections
from pan_ros.media.images import check_frame, check_size
from pan_ros.pipeline import Pipeline
from pan_ros.results import Array, Frame, Result
from pan_ros.settings import Settings, SettingsKeywords, check_live, check_names
from pan_ros.state import State, StreamState, copy_state_row, stack_states
from pan_ros.task_type import TaskType
from pan_ros.tensors import ArrayT
from pan_ros.tracking import lower_confidence, track_detections


def run_pan_step(
    identify: Callable[..., Any],
    executors: Mapping[TaskType, Callable[..., Any]],
    frames: Sequence[Frame] | ArrayT,
    state: StreamState[ArrayT],
    *,
    adapts: bool,
) -> tuple[Identification[ArrayT], dict[TaskType, Any], StreamState[ArrayT]]:
    """The method, on a batch of `frames` and their streams' `state`. Return the next state last."""
    # 1. Identify each frame's corruption.
    identification, identifier_state = identify(frames, state.identifier_state)
    # 2. Select that corruption's BatchNorm set.
    selection = identification.selection if adapts else None
    # 3. Update the set's statistics from the frame, and 4. infer with it. One pass does both.
    outputs, statistics = {}, {}
    for task_type, execute in executors.items():
        outputs[task_type], statistics[task_type] = execute(frames, selection, state.statistics[task_type])
    return identification, outputs, StreamState(identifier_state, statistics)


class Perception:
    """Detects, segments or classifies uint8 RGB frames of shape (height, width, 3), adapting to each.

    It takes a `Settings`, its fields as keywords, or both. Concurrent calls run one at a time.
    """

    def __init__(self, settings: Settings | None = None, **keywords: Unpack[SettingsKeywords]) -> None:
        check_names(keywords)
        self.settings = replace(settings or Settings(), **keywords)  # type: ignore[arg-type]
        paths = map(self.settings.get_image_mask_path, range(len(self.settings.image_masks)))
        self._image_masks = {path: load_image_mask(path) for path in paths if path}
        self._unused_track_ids = count(1)
        self.pipeline = Pipeline(self.settings, run_pan_step)
        self.tasks, self.engine = self.pipeline.tasks, self.pipeline.engine
        self._lock = threading.RLock()  # A compiled model reuses its buffers.
        self.state = self.new_state()

    def __call__(
        self, frame: Frame, depth: Array | None = None, camera_matrix: Array | None = None
    ) -> Result:
        """Do `step` for the next frame of this object's own stream."""
        with self._lock:
            result, self.state = self.step(frame, self.state, depth, camera_matrix)
        return result

    def step(
        self, frame: Frame, state: State, depth: Array | None = None, camera_matrix: Array | None = None
    ) -> tuple[Result, State]:
        """Process the next frame of any stream. Return its result and next state; `state` is unchanged.

        With `depth`, in meters and registered to `frame`, and the frame's 3 x 3 `camera_matrix`, the
        detections have a `position` and a `size`.
        """
        (result,), (next_state,) = self.step_batch([frame], [state])
        if depth is not None:
            if camera_matrix is None or result.detections is None:
                raise ConfigurationError("depth locates detections, so it needs camera_matrix and a detector")
            detections = locate_detections(result.detections, depth, camera_matrix, frame.shape[:2])
            result = replace(result, detections=detections)
        return result, next_state

    def step_batch(
        self, frames: Sequence[Frame], states: Sequence[State]
    ) -> tuple[list[Result], list[State]]:
        """Do `step` for the next frame of each of several streams. The frames may differ in size."""
        if len(frames) != len(states):
            raise ConfigurationError(
                f"each frame needs a state: got {len(frames)} frames and {len(states)} states"
            )
        for frame in frames:
            check_frame(frame)
        settings, results, next_states = self.settings, {}, list(states)
        step_settings = lower_confidence(settings)
        run_step = self.pipeline.steps[settings.adaptation != "off"]
        for indices in self.pipeline.group_frames(frames):
            batch = [frames[index] for index in indices]
            with self._lock:
                identification, outputs, state = run_step(
                    self.pipeline.downscale_frames(batch), stack_states([states[i] for i in indices])
                )
                batch_results = self.pipeline.postprocess(
                    identification, outputs, batch[0].shape[:2], step_settings
                )
                for row, index in enumerate(indices):
                    results[index], next_states[index] = batch_results[row], copy_state_row(state, row)
        for index, result in results.items():
            if settings.tracking and result.detections is not None:
                detections, tracks = track_detections(
                    result.detections, states[index].tracks, settings.confidence, self._unused_track_ids
                )
                results[index] = replace(result, detections=detections)
                next_states[index] = next_states[index]._replace(tracks=tracks)
        return [results[index] for index in range(len(frames))], next_states

    def new_state(self, camera_index: int = 0) -> State:
        """Return the state of a stream that has had no frame, with the image mask of `camera_index`."""
        path = self.settings.get_image_mask_path(camera_index)
        identifier_state = self.pipeline.identifier.create_state(self._image_masks[path] if path else None)
        return self.pipeline.create_state()._replace(identifier_state=identifier_state)

    def reset(self) -> None:
        """Start this object's own stream again."""
        with self._lock:
            self.state = self.new_state()

    def validate_update(self, **changes: Unpack[SettingsKeywords]) -> Settings:
        """Return the settings with `changes`, without applying them, or raise `ConfigurationError`."""
        check_names(changes)
        check_live(setting for setting in fields(Settings) if setting.name in changes)
        settings = replace(self.settings, **changes)  # type: ignore[arg-type]
        if (settings.adaptation == "paper") != (self.settings.adaptation == "paper"):
            raise ConfigurationError(
                "adaptation can change between pan and off, but paper is chosen at start"
            )
        self.pipeline.check_classes(settings)
        return settings

    def update(self, **changes: Unpack[SettingsKeywords]) -> None:
        """Change live settings, from the next frame on."""
        self.settings = self.validate_update(**changes)

    def warm_up(self, height: int, width: int) -> None:
        """Compile all that single frames of this size can need, so that no later frame waits for it."""
        check_size(width, height)
        frame = np.zeros((height, width, 3), np.uint8)
        with self._lock:
            for run_step in 2 * [
                *self.pipeline.steps.values()
            ]:  # A CUDA graph is captured at the second call.
                run_step([frame], stack_states([self.new_state()]))
            for executor in () if self.engine.fuses_step else self.pipeline.executors.values():
                executor.warm_up(frame)
