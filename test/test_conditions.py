import pytest

from pan_ros import conditions


def test_corruption_order_is_stable():
    assert conditions.CORRUPTIONS == (
        "gaussian_noise", "shot_noise", "impulse_noise", "defocus_blur", "glass_blur", "motion_blur",
        "zoom_blur", "snow", "frost", "fog", "brightness", "contrast", "elastic_transform", "pixelate",
        "jpeg_compression", "dark", "rain",
    )  # fmt: skip


@pytest.mark.parametrize(
    ("name", "expected"),
    [("clean", "clean"), ("fog", "fog"), ("haze", "fog"), ("spatter", None), ("fog+snow", None)],
)
def test_get_cim_class(name, expected):
    assert conditions.get_cim_class(name) == expected
