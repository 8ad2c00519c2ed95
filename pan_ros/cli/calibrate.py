"""`pan calibrate`."""

import logging
import math
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path

import numpy as np

from pan_ros.adaptation.batchnorm import compute_fingerprint
from pan_ros.adaptation.codebook import Codebook
from pan_ros.adaptation.codebook_store import (
    get_archive_path,
    get_user_codebook_path,
    load_codebook,
    save_codebook,
)
from pan_ros.cli.options import (
    add_camera_arguments,
    add_condition_argument,
    add_settings_arguments,
    get_settings,
    load_frames,
    parse_positive_int,
)
from pan_ros.conditions import CORRUPTIONS
from pan_ros.datasets import open_dataset
from pan_ros.datasets.base import Dataset, DatasetQuery
from pan_ros.engines import resolve_torch_device
from pan_ros.errors import ConfigurationError
from pan_ros.pipeline import check_codebook_paths, load_cim_for_codebooks
from pan_ros.settings import Settings, split_list
from pan_ros.storage import prepare_output_path, read_header
from pan_ros.tables import format_table
from pan_ros.task_type import TaskType
from pan_ros.tasks import infer_task_type, load_task
from pan_ros.tasks.base import MIN_INPUT_SIZE
from pan_ros.training.calibration.calibrate import MIN_INT8_FRAME_COUNT, Calibration, SetReport
from pan_ros.training.calibration.config import REAL_FRAME_CONFIGS, SYNTHETIC_CONFIGS, CalibrationConfig

logger = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `pan calibrate`."""
    parser.add_argument("model", help="A detector, segmenter or classifier, by name or path.")
    parser.add_argument(
        "--from", dest="sources", nargs="+", default=[], metavar="SOURCE",
        help="Directories, videos or bags of clean frames. Without --condition, the sets are learned from "
        "synthetic corruptions of them. With it, they limit the loss on other classes and scenes.",
    )  # fmt: skip
    add_condition_argument(parser, "Learn the set NAME from real frames, with their labels if they have any.")
    parser.add_argument(
        "--corruptions",
        help="The synthetic sets to learn, comma-separated. `none` only updates the int8 ranges. "
        "Default: all, or none with --condition.",
    )
    parser.add_argument(
        "--teacher", help="The model that labels unlabeled frames. Default: the model itself."
    )
    parser.add_argument(
        "--specialize",
        action="store_true",
        help="Gain more on the source's classes, and let the others degrade.",
    )
    parser.add_argument(
        "--split", default="", help="The split of each --condition dataset. Default: train, if it has one."
    )
    parser.add_argument(
        "--conditions", default="", help="Keep only these conditions of each dataset, such as dusk."
    )
    parser.add_argument(
        "--task", choices=list(map(str, TaskType)), help="Default: inferred from the model's name."
    )
    parser.add_argument(
        "--output", type=Path, help="Default: the user's data directory, where it is found automatically."
    )
    parser.add_argument(
        "--steps",
        type=parse_positive_int,
        help="Default: 1000 to 3000, or on a CPU as many as take about 10 minutes.",
    )
    parser.add_argument(
        "--refit", action="store_true",
        help="Do not train the synthetic sets in use: only fit their strengths to the frames of --from.",
    )  # fmt: skip
    parser.add_argument(
        "--crop", type=parse_positive_int,
        help="The side of the training crops in pixels. Default: 256 to 384, and at most the model's input.",
    )  # fmt: skip
    add_camera_arguments(parser)
    add_settings_arguments(parser, only=("device", "image_size", "codebook", "cim"))
    parser.set_defaults(run_command=run_command)


def _apply_flags(config: CalibrationConfig, options: Namespace, job_count: int) -> CalibrationConfig:
    time_limit_seconds = math.inf if options.steps else config.time_limit_seconds / max(1, job_count)
    step_count, crop_size = options.steps or config.step_count, options.crop or config.crop_size
    return replace(config, step_count=step_count, crop_size=crop_size, time_limit_seconds=time_limit_seconds)


def _get_corruptions(options: Namespace) -> list[str]:
    text = options.corruptions or ("none" if options.condition else "all")
    names = {"all": list(CORRUPTIONS), "none": []}.get(text, split_list(text))
    if unknown_names := sorted(set(names) - set(CORRUPTIONS)):
        raise ConfigurationError(
            f"--corruptions has no {', '.join(unknown_names)}: choose from {', '.join(CORRUPTIONS)}"
        )
    if options.refit and (options.condition or options.steps or options.crop or not names):
        raise ConfigurationError(
            "--refit trains nothing, so it does not take --condition, --steps, --crop or --corruptions none"
        )
    if not options.sources and (names or not options.condition):
        raise ConfigurationError("give clean frames with --from, or real frames with --condition NAME=SOURCE")
    return list(dict.fromkeys(names))


def _open_training_dataset(options: Namespace, source: str, task_type: TaskType) -> Dataset:
    query = DatasetQuery(
        task_type, options.split, tuple(split_list(options.conditions)), options.topic, options.bit_depth
    )
    try:
        dataset = open_dataset(source, replace(query, split=options.split or "train"))
    except ConfigurationError:
        if options.split:
            raise
        dataset = open_dataset(source, query)
        if dataset.task_type:
            logger.info("%s has no train split, so calibration uses the frames that pan eval scores", source)
    return replace(dataset, name=Path(source).resolve().name)


def _format_reports(reports: list[SetReport]) -> str:
    rows = []
    for report in reports:
        for comparison in report.comparisons:
            low, high = np.percentile(comparison.after[1:] - comparison.before[1:], [5, 95])
            fraction = comparison.identified_fraction
            rows.append([
                report.condition, comparison.measure, comparison.frame_count, float(comparison.before[0]),
                float(comparison.after[0]), f"{low:+.1f} to {high:+.1f}",
                "" if fraction is None else f"{fraction:.0%}", "new" if report.is_accepted else "unchanged",
            ])  # fmt: skip
    header = ["condition", "validation score", "frames", "before", "after", "gain (90%)", "identified", "set"]
    return format_table(header, rows)


def _describe_int8(codebook: Codebook, error: float | None) -> str:
    decision = f"A CPU will {'' if codebook.input_ranges else 'not '}use int8"
    if error is None:
        return f"{decision}, as before. Checking it needs {MIN_INT8_FRAME_COUNT} clean frames in --from."
    if math.isnan(error):
        return f"{decision}, as before. No layer runs in int8 on this machine, so it was not checked."
    return f"{decision}: its output error is {error:.0%} of the limit."


def run_command(options: Namespace) -> None:
    """Calibrate, print each set's validation, and save the codebook."""
    settings, corruptions = Settings(**get_settings(options)), _get_corruptions(options)
    if options.crop and (options.crop < MIN_INPUT_SIZE or options.crop % 32):
        raise ConfigurationError(
            f"--crop must be a multiple of 32, at least {MIN_INPUT_SIZE}, not {options.crop}"
        )
    device, task_type = (
        resolve_torch_device(settings.device),
        TaskType(options.task or infer_task_type(options.model)),
    )
    task = load_task(task_type, options.model, settings.image_size)
    teacher = load_task(task_type, options.teacher) if options.teacher else None
    fingerprint = compute_fingerprint(task.network)
    output_path = options.output or get_user_codebook_path(fingerprint)
    prepare_output_path(output_path)
    check_codebook_paths(settings.codebook_paths, [fingerprint])
    paths = settings.codebook_paths
    if output_path.exists() and output_path.stat().st_size:
        read_header(output_path, "codebook")  # Any other kind of file is never overwritten.
        paths.append(output_path)
    codebook = load_codebook(task.network, fingerprint, paths) or Codebook(
        Path(task.name).name, fingerprint, {}
    )
    datasets: dict[str, list[Dataset]] = {}
    for name, source in options.condition:
        datasets.setdefault(name, []).append(_open_training_dataset(options, source, task_type))
    job_count = len(datasets) + bool(corruptions)
    synthetic_config, real_frame_config = (
        _apply_flags(configs[device.type], options, job_count)
        for configs in (SYNTHETIC_CONFIGS, REAL_FRAME_CONFIGS)
    )

    calibration = Calibration(
        task, codebook, load_cim_for_codebooks(settings.cim, [codebook]), device, output_path
    )
    if options.sources:
        limit, side = synthetic_config.max_frame_count // len(options.sources), max(640, task.image_size)
        calibration.add_clean_frames(
            {source: load_frames(options, source, limit, side) for source in options.sources}
        )
    elif not options.specialize:
        logger.warning(
            "without --from, a new set can lose accuracy on classes and scenes that its source lacks"
        )
    if options.refit:
        synthetic_config = replace(synthetic_config, step_count=0)
    calibration.learn_synthetic_sets(corruptions, synthetic_config)
    for name, sources in datasets.items():
        calibration.learn_real_set(
            name, sources, real_frame_config, teacher=teacher, specialize=options.specialize
        )
    int8_error = calibration.update_input_ranges()
    calibration.update_screen()

    if calibration.reports:
        print(_format_reports(calibration.reports))
    print(_describe_int8(calibration.codebook, int8_error))
    if codebook.screen and not calibration.codebook.screen:
        print(
            "The anchor screen failed its check with the new sets, so a CPU will run the whole class branch."
        )
    if options.output or not calibration.codebook.has_same_content(codebook):
        archived_id = save_codebook(calibration.codebook, output_path)
        print(
            f"Wrote {output_path}.",
            "Name it with the codebook setting." if options.output else "It is found automatically.",
        )
        if archived_id and options.output:
            print(f"The file that it replaced is now {get_archive_path(archived_id)}.")
        elif archived_id:
            print(f"To return to the previous codebook: pan codebooks restore {archived_id}")
    else:
        print("No new set outperformed the one in use, so nothing was written.")
    for path in calibration.checkpoint_paths:
        path.unlink(missing_ok=True)
