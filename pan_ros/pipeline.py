"""Loading the CIM, the models and their codebooks onto an engine, and decoding their outputs."""

import copy
import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from pan_ros.adaptation.batchnorm import compute_fingerprint, find_batchnorm_layers
from pan_ros.adaptation.codebook import Codebook
from pan_ros.adaptation.codebook_store import load_codebook
from pan_ros.adaptation.config import AdaptationConfig, create_pan_config, create_paper_config
from pan_ros.engines import create_engine
from pan_ros.engines.eager import EagerEngine
from pan_ros.engines.protocols import CompiledModel, Engine
from pan_ros.engines.verification import create_sample_frame, describe_mismatch, summarize_detections
from pan_ros.errors import ConfigurationError
from pan_ros.executor import TaskExecutor
from pan_ros.fused_step import FusedStep
from pan_ros.identification.identifier import Identifier
from pan_ros.identification.inputs import MAX_FRAME_SIZE
from pan_ros.identification.model import Cim, deserialize_cim, load_cim
from pan_ros.identification.temporal_filter import Identification
from pan_ros.media.resize import downscale_to_fit
from pan_ros.results import Array, Frame, Result
from pan_ros.settings import Settings, split_list
from pan_ros.state import State, StreamState, stack_states
from pan_ros.storage import read_header
from pan_ros.task_type import TaskType
from pan_ros.tasks import load_task
from pan_ros.tasks.base import Task
from pan_ros.tasks.geometry import Size

logger = logging.getLogger(__name__)


class Pipeline:
    """The stages of a step for `settings`, on one engine.

    `step_function` takes the identifier, the executors, frames, their batched state, and `adapts`.
    `steps` holds it with its stages bound, by the value of `adapts`.
    """

    def __init__(self, settings: Settings, step_function: Callable[..., Any]) -> None:
        engine = create_engine(settings.device, settings.threads)
        self.tasks = {
            task_type: load_task(task_type, model, settings.image_size, settings.iou)
            for task_type, model in settings.models.items()
        }
        self.fingerprints = {
            task_type: compute_fingerprint(task.network) for task_type, task in self.tasks.items()
        }
        self._exact = settings.precision == "f32"
        self.check_classes(settings)
        check_codebook_paths(settings.codebook_paths, self.fingerprints.values())
        codebooks = {
            task_type: load_codebook(task.network, self.fingerprints[task_type], settings.codebook_paths)
            for task_type, task in self.tasks.items()
        }
        self._cim = load_cim_for_codebooks(settings.cim, filter(None, codebooks.values()))
        self.configs = {
            task_type: self._create_config(task, codebooks[task_type], settings)
            for task_type, task in self.tasks.items()
        }
        self._step_function = step_function
        if not engine.fuses_step:
            self._compile_stages(engine)
        elif reason := self._compile_and_verify_stages(engine, settings.iou):
            logger.warning(
                "%s failed its start-up check, so inference runs on the CPU: %s", engine.library, reason
            )
            self._compile_stages(create_engine("cpu", settings.threads))

    def create_executor(self, task: Task, config: AdaptationConfig) -> TaskExecutor:
        """Return an executor of `task` with `config`, on this engine and in this precision."""
        return TaskExecutor(task, self.engine, config, exact=self._exact)

    def create_state(self) -> State:
        """Return the state of a stream that has had no frame."""
        statistics = {
            task_type: executor.create_statistics() for task_type, executor in self.executors.items()
        }
        return StreamState(self.identifier.create_state(), statistics)

    def group_frames(self, frames: Sequence[Frame]) -> Iterator[list[int]]:
        """Yield the indices of `frames` in batches that have one frame size and that suit the engine."""
        indices_by_shape, batch_size = defaultdict(list), self.engine.max_batch_size
        for index, frame in enumerate(frames):
            indices_by_shape[frame.shape].append(index)
        for indices in indices_by_shape.values():
            yield from (indices[start : start + batch_size] for start in range(0, len(indices), batch_size))

    def downscale_frames(self, frames: list[Frame]) -> list[Frame]:
        """Return `frames` at the CIM's size if a lone detector resizes them to it too, to resize once."""
        sizes = {task_type: task.image_size for task_type, task in self.tasks.items()}
        if self.engine.fuses_step or sizes != {TaskType.DETECTOR: MAX_FRAME_SIZE}:
            return frames
        return [downscale_to_fit(frame, MAX_FRAME_SIZE) for frame in frames]

    def postprocess(
        self,
        identification: Identification[Array],
        outputs: Mapping[TaskType, Any],
        frame_size: Size,
        settings: Settings,
    ) -> list[Result]:
        """Return the result of each frame of a batch, in frame coordinates."""
        fields = {
            task_type.result_field: task.postprocess(
                outputs[task_type], task.compute_geometry(frame_size), settings
            )
            for task_type, task in self.tasks.items()
        }
        return [
            Result(corruption, **{name: values[row] for name, values in fields.items()})
            for row, corruption in enumerate(self.identifier.describe_frames(identification))
        ]

    def check_classes(self, settings: Settings) -> None:
        """Raise `ConfigurationError` unless the detector has each class in `settings.classes`."""
        if settings.classes and TaskType.DETECTOR not in self.tasks:
            raise ConfigurationError("classes filters detections, but no detector is named")
        for name in split_list(settings.classes):
            if name not in (class_names := self.tasks[TaskType.DETECTOR].class_names):
                raise ConfigurationError(
                    f"the detector has no class {name!r}. It has: {', '.join(class_names)}"
                )

    def _compile_stages(self, engine: Engine, *, force_fusion: bool = False) -> None:
        self.engine, self.identifier = engine, Identifier(copy.deepcopy(self._cim), engine)
        self.executors = {
            x: self.create_executor(self.tasks[x], config) for x, config in self.configs.items()
        }
        self.steps: dict[bool, CompiledModel] = {}
        for adapts in (True, False):
            function = partial(self._step_function, adapts=adapts)
            if engine.fuses_step or force_fusion:  # `exact`, since each stage has its precision already.
                self.steps[adapts] = engine.compile(
                    FusedStep(function, self.identifier, self.executors), None, exact=True
                )
            else:
                self.steps[adapts] = partial(function, self.identifier, self.executors)

    def _compile_and_verify_stages(self, engine: Engine, iou: float) -> str:
        """Compile for `engine`. Return why it disagrees with the reference on a sample frame, if it does."""
        # The user's `confidence` or `classes` could remove every detection of the sample.
        frame, settings = create_sample_frame(), Settings(iou=iou)
        self._compile_stages(EagerEngine(), force_fusion=True)
        state = stack_states([self.create_state()])

        def run_sample() -> Any:
            identification, outputs, next_state = self.steps[True]([frame], state)
            # Too few of the outputs describe NMS for a fault in it to show there.
            (result,) = self.postprocess(identification, outputs, frame.shape[:2], settings)
            return (
                identification,
                outputs,
                next_state,
                summarize_detections(result.detections, settings.confidence),
            )

        expected = run_sample()
        try:
            self._compile_stages(engine)
            self.steps[True]([frame // 2], state)  # The second call replays a graph, on other input values.
            return describe_mismatch(run_sample(), expected)
        except torch.OutOfMemoryError:  # It may pass, so the node exits and respawns.
            raise
        except RuntimeError as error:
            return str(error)

    def _create_config(self, task: Task, codebook: Codebook | None, settings: Settings) -> AdaptationConfig:
        """Return the sets for `settings.adaptation`. `off` gets those of `pan`, as it can change to that."""
        layers, names = find_batchnorm_layers(task.network), self._cim.condition_names
        disabled_sets = split_list(settings.disabled_sets)
        if unknown_names := sorted(set(disabled_sets) - set(names)):
            raise ConfigurationError(
                f"disabled_sets has no {', '.join(unknown_names)}: choose from {', '.join(names[1:-1])}"
            )
        if settings.adaptation == "paper":
            config = create_paper_config(layers, names)
        else:
            config = create_pan_config(task, layers, names, codebook)
        if codebook is None and settings.adaptation == "pan":
            logger.warning(
                "%s has no codebook, so it gets the online update alone. For the full gain, run: "
                "pan calibrate %s --from DIRECTORY_OF_CLEAN_FRAMES", task.name, task.name,
            )  # fmt: skip
        return replace(config, disabled_indices=[names.index(name) for name in disabled_sets])


def check_codebook_paths(paths: Iterable[Path], fingerprints: Collection[str]) -> None:
    """Raise `ConfigurationError` unless each of `paths` is a codebook for one of `fingerprints`."""
    for path in paths:
        header = read_header(path, "codebook")
        if header["fingerprint"] not in fingerprints:
            raise ConfigurationError(
                f"{path} was made for other weights ({header['model']}): run pan calibrate on this model"
            )


def load_cim_for_codebooks(cim_path: str, codebooks: Iterable[Codebook]) -> Cim:
    """Return a CIM that identifies the custom conditions of `codebooks`.

    It is the one at `cim_path`, else the first that a codebook holds, else the bundled one.
    """
    embedded_cims = [deserialize_cim(*codebook.cim) for codebook in codebooks if codebook.cim]
    cim = load_cim(cim_path) if cim_path or not embedded_cims else embedded_cims.pop(0)
    for other in embedded_cims:
        for recognizer in other.recognizers:
            if not cim.has_same_features(other):
                logger.warning(
                    "%s was learned with another CIM, so it is not identified: calibrate it again",
                    recognizer.name,
                )
            else:
                cim.add_recognizer(recognizer)
    return cim
