import cv2
import numpy as np
from fixtures import get_test_crops, get_test_frame, write_camvid_dataset, write_frames, write_mask

from pan_ros import Perception
from pan_ros.cli import main
from pan_ros.media.images import write_image
from pan_ros.tasks import load_task
from pan_ros.visualization import colorize_mask


def test_a_segmenter_learns_its_frames_and_loads(tmp_path):
    root, output = write_camvid_dataset(tmp_path / "camvid", "train"), tmp_path / "model.safetensors"
    target = write_frames(tmp_path / "target", get_test_crops(4))
    frame = colorize_mask(cv2.imread(str(root / "trainannot/Seq05VD_1.png"), cv2.IMREAD_GRAYSCALE))
    for path in (root / "train").iterdir():
        write_image(path, frame)
    arguments = (
        f"train segmenter {root} --conditions day --steps 40 --batch 4 --image-size 96 --target {target}"
    )
    assert main([*arguments.split(), "--output", str(output), "--device", "cpu"]) == 0
    mask = Perception(segmenter=output, adaptation="off", device="reference")(frame).mask
    assert np.mean(mask[:96] == np.repeat([1, 8, 9, 3], 24)[:, None]) > 0.5


def test_a_dataset_with_no_splits_is_trained_on_whole_with_its_own_classes(tmp_path, capsys):
    root, output = tmp_path / "labelme", tmp_path / "model.safetensors"
    write_image(root / "JPEGImages/a.jpg", get_test_frame())
    write_mask(root / "SegmentationClass/a.png", np.full((480, 640), 2))
    train = f"train segmenter --steps 1 --batch 2 --image-size 96 --device cpu --output {output}".split()
    (root / "class_names.txt").write_text("floor\nwall\n")
    assert main([*train, str(root)]) != 0
    assert "a.jpg holds 2, but the set has 2 classes" in capsys.readouterr().err
    (root / "class_names.txt").write_text("floor\nwall\ndoor\n")
    assert main(["pack", str(root), str(tmp_path / "bag"), "--task", "segmenter"]) == 0
    for source in (root, tmp_path / "bag"):
        assert main([*train, str(source)]) == 0
        assert load_task("segmenter", str(output)).class_names == ["floor", "wall", "door"]
        output.unlink()
        assert main([*train, str(source), "--split", "train"]) != 0
