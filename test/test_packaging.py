import os
import re
import shutil
import subprocess
import sys
import tarfile
from importlib.util import find_spec
from pathlib import Path
from xml.etree import ElementTree
from zipfile import ZipFile

import pytest
from fixtures import ROOT
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

EXECUTABLES = ("pan", "pan_node", "pan_demo_camera", "pan_replay")


def copy_source(destination):
    ignored = shutil.ignore_patterns(".*", "build", "install", "log", "runs", "*.egg-info", "__pycache__")
    return shutil.copytree(ROOT, destination, symlinks=True, ignore=ignored)


def run_build_hook(hook, source_directory, output_directory):
    code = f"from setuptools import build_meta; build_meta.{hook}({str(output_directory)!r})"
    subprocess.run([sys.executable, "-c", code], cwd=source_directory, check=True, capture_output=True)


def read_requirements(name):
    lines = [line for line in (ROOT / name).read_text().splitlines() if line and not line.startswith("#")]
    return {canonicalize_name(item.name): item for item in map(Requirement, lines)}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """A wheel built from the sdist, so that a file missing from either one is detected."""
    directory = tmp_path_factory.mktemp("wheel")
    run_build_hook("build_sdist", copy_source(directory / "source"), directory)
    with tarfile.open(next(directory.glob("*.tar.gz"))) as sdist:
        sdist.extraction_filter = getattr(tarfile, "data_filter", None)
        sdist.extractall(directory / "sdist")
    run_build_hook("build_wheel", next((directory / "sdist").iterdir()), directory)
    with ZipFile(next(directory.glob("*.whl"))) as archive:
        yield archive


def test_the_wheel_contains_every_package_file_and_the_launch_files(wheel):
    expected = {
        Path(directory, name).relative_to(ROOT).as_posix()
        for directory, _, names in os.walk(ROOT / "pan_ros", followlinks=True)
        for name in names
        if "__pycache__" not in directory and not name.startswith(".")
    }
    assert {"pan_ros/models/cim.safetensors", "pan_ros/config/fastdds.xml"} <= expected
    assert expected - set(wheel.namelist()) == set()
    assert any(name.endswith("share/pan_ros/launch/pan.launch.py") for name in wheel.namelist())


def test_the_wheel_has_the_version_in_package_xml(wheel):
    version = ElementTree.parse(ROOT / "package.xml").findtext("version")
    assert Path(wheel.filename).name.startswith(f"pan_ros-{version}-")


def read_wheel_requirements(wheel):
    metadata = wheel.read(next(name for name in wheel.namelist() if name.endswith("/METADATA"))).decode()
    return [Requirement(text) for text in re.findall(r"^Requires-Dist: (.+)$", metadata, re.MULTILINE)]


def test_requirements_have_no_upper_bounds(wheel):
    operators = {bound.operator for item in read_wheel_requirements(wheel) for bound in item.specifier}
    assert operators - {"!="} == {">="}


def test_the_lock_file_satisfies_every_requirement(wheel):
    locked = read_requirements("requirements.lock")
    for item in [*read_wheel_requirements(wheel), *read_requirements("scripts/ros-wheels.txt").values()]:
        if item.marker and not item.marker.evaluate({"extra": "test", "python_version": "3.14"}):
            continue
        assert canonicalize_name(item.name) in locked, f"{item} is not locked: run `make lock`"
        (pin,) = locked[canonicalize_name(item.name)].specifier
        assert pin.version in item.specifier, f"{item} excludes {pin.version}: run `make lock`"


def test_the_lock_file_has_only_names_and_versions():
    header, *lines = (ROOT / "requirements.lock").read_text().splitlines()
    assert f"Python {(ROOT / '.python-version').read_text().strip()} " in header
    assert [line for line in lines if not re.fullmatch(r"[a-z0-9-]+==[0-9a-z.]+", line)] == []


@pytest.mark.parametrize(
    ("name", "numpy_1_version"),
    [
        ("contourpy", "1.2.0"),
        ("matplotlib", "3.8.3"),
        ("numba", "0.59.1"),
        ("opencv-python", "4.9.0.80"),
        ("scikit-image", "0.22.0"),
        ("scipy", "1.12.0"),
    ],
)
def test_lower_bounds_exclude_builds_for_numpy_1(name, numpy_1_version):
    assert numpy_1_version not in read_requirements("requirements.txt")[name].specifier


@pytest.mark.skipif(not find_spec("colcon_ros"), reason="needs colcon")
@pytest.mark.parametrize("options", [[], ["--symlink-install"]], ids=["copy", "symlink"])
def test_a_colcon_workspace_uses_the_active_python_and_finds_the_bundled_models(tmp_path, options):
    copy_source(tmp_path / "src/pan_ros")
    command = [sys.executable, "-m", "colcon", "build", *options]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr

    prefix = tmp_path / "install/pan_ros"
    for name in EXECUTABLES:
        assert (prefix / "lib/pan_ros" / name).read_text().startswith("#!/usr/bin/env python3\n")
    assert (prefix / "share/pan_ros/launch/pan.launch.py").is_file()
    script = (
        'source install/local_setup.bash && export PATH="$1:$PATH" && '
        "install/pan_ros/lib/pan_ros/pan --help >&2 && "
        "python3 -c 'import pan_ros; print(pan_ros.__path__[0])'"
    )
    command = ["bash", "-c", script, "bash", Path(sys.executable).parent]
    package_directory = Path(subprocess.check_output(command, cwd=tmp_path, text=True).strip())
    assert package_directory.is_relative_to(tmp_path)
    assert (package_directory / "models/cim.safetensors").is_file()
    assert (package_directory / "config/fastdds.xml").is_file()


def test_settings_import_without_torch():
    check = "import sys, pan_ros.ros.settings; sys.exit('torch' in sys.modules or 'numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
