from fixtures import YOLOV8N

from pan_ros import Settings
from pan_ros.tools.benchmark.commands import benchmark_commands


def test_pan_run_is_timed_beside_predict_and_both_write_a_video(tmp_path):
    case = next(benchmark_commands(Settings(detector=YOLOV8N, device="reference"), tmp_path, 3))
    assert list(case.measurements) == ["pan", "predict, save"]
    assert (tmp_path / "from-video/overlay.mp4").is_file() and list(tmp_path.glob("predict/fog.*"))
