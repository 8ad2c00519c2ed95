"""Calibration: learn sets, keep those that outperform the ones in use, and update int8 and the screen."""

import copy
import logging
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from statistics import mean, median

import torch

from pan_ros.adaptation.batchnorm import find_batchnorm_layers
from pan_ros.adaptation.codebook import KNOT_COUNT, SYNTHETIC_ORIGIN, BatchNormSet, Codebook
from pan_ros.adaptation.config import create_pan_config
from pan_ros.adaptation.network import interpolate_sets
from pan_ros.conditions import CLEAN
from pan_ros.datasets.base import Dataset
from pan_ros.errors import ConfigurationError
from pan_ros.evaluation.metrics import METRICS
from pan_ros.identification.inputs import MAX_FRAME_SIZE
from pan_ros.identification.model import Cim
from pan_ros.media.images import load_sample_image
from pan_ros.media.resize import downscale_to_fit
from pan_ros.results import Corruption, Frame
from pan_ros.tasks.base import Task
from pan_ros.tasks.detection.detector import Detector
from pan_ros.training.calibration import int8_ranges, screen
from pan_ros.training.calibration.config import CalibrationConfig
from pan_ros.training.calibration.int8_examples import RANGE_FRAME_COUNT, ExampleFactory
from pan_ros.training.calibration.real_set import is_detector_self_training, learn_real_set
from pan_ros.training.calibration.real_sources import load_frames, prepare_real_sources
from pan_ros.training.calibration.recognizer import train_recognizer
from pan_ros.training.calibration.retention import limit_forgetting
from pan_ros.training.calibration.strength import fit_set_strengths, prepare_refit
from pan_ros.training.calibration.synthetic import learn_synthetic_sets
from pan_ros.training.calibration.validation import (
    Comparison,
    compare_scores,
    compare_synthetic_sets,
    get_set,
    identify_frames,
    is_improvement,
    score_codebook,
)
from pan_ros.training.loop import get_checkpoint_path
from pan_ros.training.split import MIN_VALIDATION_COUNT, split_frames, subsample

logger = logging.getLogger(__name__)

MIN_INT8_FRAME_COUNT = 50  # Clean frames. Ranges from fewer clip in other scenes.
_RECOGNIZER_FRAME_COUNT = 600
_MIN_IDENTIFIED_FRACTION = 0.75  # Of the frames of a known condition. With fewer, it gets a recognizer.
_MAX_RENAMED_FRACTION = 0.1  # Of the clean validation frames, that a new recognizer may accept.
_SELF_TRAINING_FRACTION = 0.7  # Of the learned change. A fraction of 1 overfits the pseudo-labels.


@dataclass(frozen=True)
class SetReport:
    """The validation of one new set."""

    condition: str
    comparisons: Sequence[Comparison]
    is_accepted: bool


@dataclass
class Calibration:
    """Updates `codebook` and `cim`, which start as those in use for `task`. It writes only checkpoints.

    Attributes:
        output_path: The checkpoints are saved beside it.
        training_frames: Clean frames to learn from.
        validation_frames: Clean frames to validate on.
        reports: One for each set that was learned.
        checkpoint_paths: The files to delete once the codebook is saved.
    """

    task: Task
    codebook: Codebook
    cim: Cim
    device: torch.device
    output_path: Path
    training_frames: list[Frame] = field(default_factory=list)
    validation_frames: list[Frame] = field(default_factory=list)
    reports: list[SetReport] = field(default_factory=list)
    checkpoint_paths: list[Path] = field(default_factory=list)
    # For int8: training and validation frames of each real condition whose set changed.
    _real_frames: dict[str, tuple[list[Frame], list[Frame]]] = field(default_factory=dict)

    def add_clean_frames(self, sources: Mapping[str, Sequence[Frame]]) -> None:
        """Split the frames of `sources`, leaving out those that the CIM does not identify as clean."""
        min_validation_count = math.ceil(MIN_VALIDATION_COUNT / len(sources))
        for source, frames in sources.items():
            names = [corruption.name for corruption in identify_frames(self.cim, frames)]
            clean_frames = [frame for frame, name in zip(frames, names, strict=True) if name == CLEAN]
            if counts := Counter(name for name in names if name != CLEAN):
                logger.warning(
                    "%s: %d of %d frames are not clean, and are left out (%s)",
                    source, counts.total(), len(frames),
                    ", ".join(f"{name} {count}" for name, count in counts.most_common()),
                )  # fmt: skip
            training_frames, validation_frames = split_frames(clean_frames, source, min_validation_count)
            self.training_frames += training_frames
            self.validation_frames += validation_frames

    def learn_synthetic_sets(self, conditions: Sequence[str], config: CalibrationConfig) -> None:
        """Learn the sets of `conditions` from the clean frames. A set learned from real frames is kept."""
        real_names = [
            x
            for x in conditions
            if x in self.codebook.sets and self.codebook.sets[x].origin != SYNTHETIC_ORIGIN
        ]
        if real_names:
            logger.info("keeping the sets learned from real frames: %s", ", ".join(real_names))
        if not (conditions := [name for name in conditions if name not in real_names]):
            return
        task, frames = self.task, self.training_frames
        sets = {name: self.codebook.sets[name] for name in conditions if name in self.codebook.sets}
        if config.step_count:
            initial_sets = {x: get_set(task, self.codebook, x) if x in sets else {} for x in conditions}
            sets = learn_synthetic_sets(
                task, frames, initial_sets, config, self.device, self._add_checkpoint("")
            )
        else:
            sets = prepare_refit(sets, task.image_size)
        sets = fit_set_strengths(task, frames, sets, config, self.device)
        versions = self.codebook, replace(self.codebook, sets=sets)
        comparisons = compare_synthetic_sets(
            task, self.validation_frames, [*sets], versions, config, self.device
        )
        for name in sets:
            self._report_set(name, sets[name], comparisons[name])

    def learn_real_set(
        self,
        condition: str,
        datasets: Sequence[Dataset],
        config: CalibrationConfig,
        *,
        teacher: Task | None = None,
        specialize: bool = False,
    ) -> None:
        """Learn the set of `condition` from `datasets`.

        `teacher`, or else the model itself, labels the datasets that have no labels.
        """
        before = self.cim, self.codebook
        sources = prepare_real_sources(self.task, datasets, config, teacher, before, self.device)
        training_sets, validation_sets = [x.training for x in sources], [x.validation for x in sources]
        is_self_training = is_detector_self_training(training_sets)
        if specialize and is_self_training:
            logger.warning("%s has no labels and no teacher, so --specialize does not apply", condition)
            specialize = False
        self._update_recognizer(condition, load_frames(training_sets, _RECOGNIZER_FRAME_COUNT))
        values = learn_real_set(
            self.task, condition, training_sets, initial_set=get_set(self.task, self.codebook, condition),
            replay_frames=self.training_frames, cim=self.cim, specialize=specialize, config=config,
            device=self.device, checkpoint_path=self._add_checkpoint(condition),
        )  # fmt: skip
        new_set = BatchNormSet(values, self.task.image_size, ", ".join(x.origin for x in sources))
        guards: list[Comparison] = []
        if not specialize:
            new_set, guards = limit_forgetting(
                self.task, self.cim, self.codebook, condition, new_set, self.validation_frames, self.device,
                max_fraction=_SELF_TRAINING_FRACTION if is_self_training else 1.0,
            )  # fmt: skip
        new_codebook = replace(self.codebook, sets=self.codebook.sets | {condition: new_set})
        comparisons, does_renaming_lose = [], False
        for dataset, source in zip(validation_sets, sources, strict=True):
            compute_scores = partial(score_codebook, self.task, dataset=dataset, device=self.device)
            old_scores, new_scores = compute_scores(*before), compute_scores(self.cim, new_codebook)
            measure = f"{METRICS[self.task.task_type].name} on {dataset.name}, against {source.reference}"
            comparisons += compare_scores(old_scores, new_scores, measure, condition)
            if self.cim is not before[0]:  # The renamed frames could also take the set that is in use.
                renamed_scores = compute_scores(self.cim, self.codebook)
                guard, *_ = compare_scores(renamed_scores, new_scores, "the same, both renamed", condition)
                comparisons.append(replace(guard, is_guard=True))
                renaming, *_ = compare_scores(old_scores, renamed_scores, measure, condition)
                does_renaming_lose |= renaming.has_significant_loss
        if self._report_set(condition, new_set, [*comparisons, *guards]):
            frames = (
                load_frames(training_sets, RANGE_FRAME_COUNT),
                load_frames(validation_sets, RANGE_FRAME_COUNT),
            )
            self._real_frames[condition] = frames
        elif condition in before[0].condition_names or does_renaming_lose:
            self.cim, self.codebook = before
        else:
            logger.info("%s is added as a condition, with the set that its frames got before", condition)

    def update_input_ranges(self) -> float | None:
        """Measure and check the int8 ranges. Return the check's error, or None if they stay unchecked."""
        has_clean_frames = len(self.training_frames) + len(self.validation_frames) >= MIN_INT8_FRAME_COUNT
        has_new_sets = any(report.is_accepted for report in self.reports)
        if not (has_clean_frames or (self.codebook.input_ranges and has_new_sets)):
            return None
        layers, factory = find_batchnorm_layers(self.task.network), ExampleFactory(self.task, self.cim)
        config = create_pan_config(self.task, layers, self.cim.condition_names, self.codebook)
        training, validation = ({name: x[part] for name, x in self._real_frames.items()} for part in (0, 1))
        examples = factory.create_range_examples(self.training_frames, training)
        groups = factory.create_check_groups(self.validation_frames, validation)
        measured = int8_ranges.measure_input_ranges(self.task, config, examples)
        input_ranges, error = int8_ranges.select_input_ranges(self.task, config, measured, groups)
        self.codebook = replace(self.codebook, input_ranges=input_ranges)
        return error

    def update_screen(self) -> None:
        """Train a detector's screen if there are enough frames. Else check it with the new sets."""
        task, codebook = self.task, self.codebook
        self.codebook = replace(codebook, screen={})  # The screen is restored once it passes its checks.
        if not (isinstance(task, Detector) and task.network.can_screen and codebook.input_ranges):
            return
        if not codebook.screen and len(self.training_frames) < screen.MIN_FRAME_COUNT:
            return
        layers = find_batchnorm_layers(task.network)
        config = create_pan_config(task, layers, self.cim.condition_names, codebook)
        record_samples = partial(screen.record_neck_samples, task, config, self.cim)
        torch.manual_seed(0)
        anchor_screen, weights, sets = task.network.create_screen(), codebook.screen, dict(codebook.sets)
        if weights:
            anchor_screen.load_state_dict(weights)
        else:
            checkpoint_path = self._add_checkpoint("screen")
            screen.train_screen(anchor_screen, record_samples(self.training_frames), checkpoint_path)
            weights = anchor_screen.state_dict()
        for name, frames in self._select_margin_frames(is_new_screen=not codebook.screen).items():
            if (margin := screen.fit_screen_margin(anchor_screen, record_samples(2 * frames, name))) is None:
                logger.info("the anchor screen failed its check with the set of %s", name)
                return
            if name != CLEAN:
                sets[name] = replace(sets[name], screen_margin=margin)
            elif margin:  # Otherwise `weights` keeps its identity, which marks the codebook as unchanged.
                anchor_screen.shift_estimates(margin)
                weights = anchor_screen.state_dict()
        self.codebook = replace(codebook, sets=sets, screen=weights)

    def _select_margin_frames(self, is_new_screen: bool) -> dict[str, list[Frame]]:
        """Map each set whose screen margin must be fitted to its validation frames.

        `CLEAN` is first. Its frames get random corruptions, so its margin serves every synthetic set.
        """
        groups = {}
        if is_new_screen or any(x.is_accepted and x.condition not in self._real_frames for x in self.reports):
            groups[CLEAN] = self.validation_frames
        if is_new_screen:  # The frames of an earlier real set are not stored, so it runs on the clean ones.
            groups |= {
                name: self.validation_frames
                for name, x in self.codebook.sets.items()
                if x.origin != SYNTHETIC_ORIGIN and name in self.cim.condition_names
            }
        groups |= {name: validation_frames for name, (_, validation_frames) in self._real_frames.items()}
        return {name: frames for name, frames in groups.items() if frames}

    def _add_checkpoint(self, part: str) -> Path:
        self.checkpoint_paths.append(get_checkpoint_path(self.output_path, part))
        return self.checkpoint_paths[-1]

    def _report_set(self, condition: str, new_set: BatchNormSet, comparisons: Sequence[Comparison]) -> bool:
        """Put `new_set` into the codebook if it is an improvement, and return whether it is."""
        self.reports.append(SetReport(condition, comparisons, is_improvement(comparisons)))
        if self.reports[-1].is_accepted:
            self.codebook = replace(self.codebook, sets=self.codebook.sets | {condition: new_set})
        return self.reports[-1].is_accepted

    def _update_recognizer(self, condition: str, frames: Sequence[Frame]) -> None:
        """Make the CIM identify `frames` as `condition`, unless it does so by itself."""
        corruptions = list(identify_frames(self.cim, frames))
        if condition not in self.cim.names:
            sets = {condition: self._copy_most_frequent_set(corruptions)} | self.codebook.sets
            self.codebook = replace(self.codebook, sets=sets)
        elif (fraction := mean(x.name == condition for x in corruptions)) < _MIN_IDENTIFIED_FRACTION:
            logger.info(
                "%.0f%% of the frames are identified as %s: training a recognizer", 100 * fraction, condition
            )
        else:
            return
        clean_frames = subsample(self.training_frames, _RECOGNIZER_FRAME_COUNT) or [
            downscale_to_fit(load_sample_image(name), MAX_FRAME_SIZE) for name in ("bus.jpg", "zidane.jpg")
        ]
        other_frames = [frame for frames, _ in self._real_frames.values() for frame in frames]
        cim = copy.deepcopy(self.cim)
        cim.add_recognizer(train_recognizer(cim, condition, frames, clean_frames, other_frames))
        names = [corruption.name for corruption in identify_frames(cim, self.validation_frames)]
        if names.count(condition) > _MAX_RENAMED_FRACTION * len(names):
            message = (
                f"{names.count(condition)} of {len(names)} clean frames would be identified as {condition}"
            )
            if condition not in self.cim.names:
                raise ConfigurationError(f"{message}: the frames of --condition look like those of --from")
            logger.warning("%s, so the CIM stays as it is", message)
            return
        self.cim, self.codebook = cim, replace(self.codebook, cim=cim.serialize())

    def _copy_most_frequent_set(self, corruptions: Sequence[Corruption]) -> BatchNormSet:
        """Return the set that most of `corruptions` select, fixed at their median severity."""
        ((name, _),) = Counter(corruption.name for corruption in corruptions).most_common(1)
        severity = torch.tensor([median(x.severity for x in corruptions if x.name == name)])
        values = {
            layer: interpolate_sets(tensor[None], severity).repeat(KNOT_COUNT, 1, 1)
            for layer, tensor in get_set(self.task, self.codebook, name).items()
        }
        margin = self.codebook.sets[name].screen_margin if name in self.codebook.sets else 0.0
        return BatchNormSet(values, self.task.image_size, f"a copy of {name}", screen_margin=margin)
