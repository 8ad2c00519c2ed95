"""A fixed stream, and a summary of the outputs on it. Run this file to rewrite `pinned_outputs.json`."""

import json
from pathlib import Path

import numpy as np
from fixtures import MODELS, RESNET, YOLOV8N, get_test_frame

from pan_ros import Perception

PINNED_OUTPUTS_PATH = Path(__file__).with_name("pinned_outputs.json")
MODES = ("pan", "paper", "off")
MODEL_SETTINGS = {
    "yolov8n": {"detector": YOLOV8N},
    "yolo26n": {"detector": str(MODELS / "yolo26n.pt"), "image_size": 320},
    "deeplab-camvid": {"segmenter": "deeplab-camvid", "image_size": 320},
    "resnet18": {"classifier": RESNET},
}


def make_stream():
    """Eight frames. numpy alone corrupts them, so that no codec's release changes them."""
    clean = get_test_frame().astype(float)
    noisy = clean + np.random.default_rng(0).normal(0, 40, clean.shape)
    faint = 0.15 * clean + 110
    pixelated = clean[::4, ::4].repeat(4, 0).repeat(4, 1)
    frames = [clean, faint, 0.9 * faint, noisy, 0.2 * clean, pixelated[:400, :300], faint, clean]
    return [np.roll(frame, 4 * n, 1).clip(0, 255).astype(np.uint8) for n, frame in enumerate(frames)]


def summarize_result(result, state):
    """The names in `result`, and its numbers and those of `state` by group."""
    corruption = result.corruption
    (statistics,) = state.statistics.values()
    names = [corruption.name]
    values = {
        "corruption": [corruption.confidence, corruption.severity],
        "statistics": np.abs(np.asarray(statistics)).mean(2).sum(0),
    }
    if result.detections is not None:
        names += result.detections.names
        values |= {"score": result.detections.score, "xyxy": result.detections.xyxy.ravel() / 640}
    if result.mask is not None:
        halves = np.array_split(result.mask, 2, 1)
        values["mask"] = np.ravel([np.bincount(half.ravel(), minlength=11) / half.size for half in halves])
    if result.classification is not None:
        names += [name for name, _ in result.classification.top(3)]
        values["score"] = result.classification.score[:3]
    rounded = {key: np.asarray(array, float).round(5).tolist() for key, array in values.items()}
    return {"names": names, "values": rounded}


def summarize_stream(model, mode, **settings):
    perception = Perception(**MODEL_SETTINGS[model], adaptation=mode, device="reference", **settings)
    return [summarize_result(perception(frame), perception.state) for frame in make_stream()]


if __name__ == "__main__":
    summaries = {
        f"{model} {mode}": summarize_stream(model, mode) for model in MODEL_SETTINGS for mode in MODES
    }
    lines = (f"{json.dumps(key)}: {json.dumps(frames)}" for key, frames in summaries.items())
    PINNED_OUTPUTS_PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")
