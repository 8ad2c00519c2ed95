import cv2
import numpy as np
import pytest
from fixtures import get_test_frame
from PIL import Image

from pan_ros.errors import InvalidFrameError
from pan_ros.media.images import IMAGE_SUFFIXES, list_files, read_image, write_image

FRAME = get_test_frame()[:40, :60]


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "P"])
def test_any_png_reads_as_rgb(tmp_path, mode):
    image = Image.fromarray(FRAME).convert(mode)
    image.save(tmp_path / "a.png")
    assert np.array_equal(read_image(tmp_path / "a.png"), image.convert("RGB"))


def test_16_bit_image_is_scaled_to_8_bits(tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), FRAME[..., ::-1].astype(np.uint16) * 257)
    assert np.array_equal(read_image(tmp_path / "a.png"), FRAME)


@pytest.mark.parametrize("suffix", ["jpg", "png"])
@pytest.mark.parametrize("orientation", range(10))
def test_exif_orientation_matches_opencv(tmp_path, suffix, orientation):
    exif, path = Image.Exif(), tmp_path / f"a.{suffix}"
    exif[0x0112] = orientation
    Image.fromarray(FRAME).save(path, exif=exif)
    assert np.array_equal(read_image(path), cv2.imread(str(path))[..., ::-1])


@pytest.mark.parametrize("suffix", ["jpg", "png"])
@pytest.mark.parametrize("orientation", range(10))
def test_exif_orientation_can_be_ignored(tmp_path, suffix, orientation):
    exif, path = Image.Exif(), tmp_path / f"a.{suffix}"
    exif[0x0112] = orientation
    Image.fromarray(FRAME).save(path, exif=exif)
    assert read_image(path, apply_exif=False).shape == FRAME.shape


@pytest.mark.parametrize(
    ("mode", "options"),
    [
        ("L", {}),
        ("CMYK", {}),
        ("RGB", {"progressive": True}),
        ("RGB", {"exif": b"Exif\0\0nonsense", "dpi": (72, 72)}),
        ("RGB", {"exif": b"Exif\0\0II*\0\x08", "dpi": (72, 72)}),
        ("RGB", {"format": "MPO", "save_all": True, "append_images": [Image.new("RGB", (8, 8))]}),
    ],
)
def test_any_jpeg_reads_as_rgb(tmp_path, mode, options):
    Image.fromarray(FRAME).convert(mode).save(tmp_path / "a.jpg", **options)
    expected = np.array(Image.open(tmp_path / "a.jpg").convert("RGB"), int)
    assert np.abs(read_image(tmp_path / "a.jpg") - expected).max() <= 1


def test_rejects_jpeg_with_missing_bytes(tmp_path):
    jpeg = cv2.imencode(".jpg", get_test_frame())[1].tobytes()
    for data in (jpeg[:9000], jpeg[:9000] + jpeg[12000:]):
        (tmp_path / "a.jpg").write_bytes(data)
        with pytest.raises(InvalidFrameError, match=r"a\.jpg: .*damaged or truncated"):
            read_image(tmp_path / "a.jpg")


def test_invalid_image_error_names_the_file(tmp_path):
    (tmp_path / "a.jpg").write_text("not an image")
    with pytest.raises(InvalidFrameError, match=r"a\.jpg: .*not an image"):
        read_image(tmp_path / "a.jpg")


def test_list_files_skips_hidden_and_unrelated_files(tmp_path):
    (tmp_path / "__MACOSX").mkdir()
    for name in ("b.JPG", "a.png", ".DS_Store", "._a.png", "__MACOSX/a.png", "notes.txt"):
        (tmp_path / name).touch()
    assert [path.name for path in list_files(tmp_path, IMAGE_SUFFIXES)] == ["a.png", "b.JPG"]


def test_list_files_follows_symlinks_without_cycles(tmp_path):
    for name in ("set/own/a.png", "elsewhere/b.png"):
        write_image(tmp_path / name, FRAME)
    (tmp_path / "set/linked").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "set/own/back").symlink_to(tmp_path / "set")
    assert [path.name for path in list_files(tmp_path / "set", IMAGE_SUFFIXES)] == ["b.png", "a.png"]


def test_jpeg_with_an_inconsistent_icc_profile_is_decoded(tmp_path):
    data = cv2.imencode(".jpg", get_test_frame())[1].tobytes()
    segment = b"\xff\xe2\x00\x14ICC_PROFILE\x00\x02\x01data"  # Chunk 2 of 1.
    (tmp_path / "plain.jpg").write_bytes(data)
    (tmp_path / "icc.jpg").write_bytes(data[:2] + segment + data[2:])
    assert np.array_equal(read_image(tmp_path / "icc.jpg"), read_image(tmp_path / "plain.jpg"))
