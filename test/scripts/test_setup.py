"""The Makefile and the set-up scripts, run in a copy of the checkout with fake interpreters."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from fixtures import ROOT

SYSTEM_COMMANDS = "bash cat chmod cksum cp dirname make mkdir printenv rm sed sort touch"
SETUP_FILES = ("Makefile", ".python-version", "setup.py", "requirements.txt", "requirements.lock")
FAKE_INTERPRETER = r"""#!/bin/bash
version={version} base='{base}' has_rclpy={has_rclpy}
case "$*" in
  *base_prefix*) echo "$version $base" ;;
  *version_info*) echo "$version" ;;
  "-c import rclpy") $has_rclpy ;;
  "-m venv "*)
    echo "$version $*" >> "$CALL_LOG"
    venv=${{!#}}
    mkdir -p "$venv/bin"
    sed 's/has_rclpy=false/has_rclpy=true/' "$0" > "$venv/bin/python"
    chmod +x "$venv/bin/python"
    echo "export VIRTUAL_ENV='$venv' PATH='$venv/bin':\$PATH" > "$venv/bin/activate" ;;
  "-m pip "*) echo "$*" >> "$CALL_LOG"; exit "${{PIP_EXIT_STATUS:-0}}" ;;
  "-m pan_ros."*) printf '%s\0' "${{@:3}}" > "$CALL_LOG.arguments" ;;
esac
"""


def write_executable(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


class FakeHost:
    """A file system root whose default `python3` is 3.15, with a checkout of the set-up files."""

    def __init__(self, root):
        self.root, self.checkout = root, root / "check out"
        for directory in ("scripts", "pan_ros/messages/vision_msgs"):
            shutil.copytree(ROOT / directory, self.checkout / directory)
        for name in SETUP_FILES:
            shutil.copy(ROOT / name, self.checkout)
        self.add_interpreter("bin/python3", "3.15")
        for name in SYSTEM_COMMANDS.split():
            (root / "bin" / name).symlink_to(shutil.which(name))
        self.set_architecture("x86_64")
        self.call_log = root / "calls"
        self.environment = {
            "PATH": f"{root}/shims:{root}/bin",
            "HOME": str(root),
            "PAN_SYSROOT": str(root),
            "CALL_LOG": str(self.call_log),
        }

    def add_interpreter(self, name, version, *, has_rclpy=False, base=None):
        path = self.root / name
        text = FAKE_INTERPRETER.format(version=version, base=base or path, has_rclpy=str(has_rclpy).lower())
        return write_executable(path, text)

    def add_failing_shims(self):
        for name in ("python", "python3", "python3.14"):
            write_executable(self.root / "shims" / name, "#!/bin/bash\necho 'not installed' >&2\nexit 127\n")

    def set_architecture(self, architecture):
        write_executable(self.root / "bin/uname", f"#!/bin/bash\necho Linux {architecture}\n")

    def run_command(self, *command, **variables):
        self.call_log.write_text("")
        environment = self.environment | variables
        return subprocess.run(command, cwd=self.checkout, env=environment, capture_output=True, text=True)

    def find_python(self, **variables):
        result = self.run_command("bash", "scripts/find_python.sh", **variables)
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout.strip()

    def run_make(self, *arguments, **variables):
        """Return the `venv` and `pip` calls that make caused."""
        result = self.run_command("make", *arguments, **variables)
        assert result.returncode == 0, result.stderr
        return self.call_log.read_text()

    def read_module_arguments(self):
        return (self.root / "calls.arguments").read_text().split("\0")[:-1]


@pytest.fixture
def host(tmp_path):
    return FakeHost(tmp_path)


@pytest.fixture
def host_with_python(host):
    host.add_interpreter("bin/python3.14", "3.14")
    return host


@pytest.mark.parametrize("has_failing_shims", [False, True])
@pytest.mark.parametrize("location", ["bin/python3.14", ".pyenv/versions/3.14.2/bin/python3"])
def test_the_default_version_is_found_when_python3_is_newer(host, location, has_failing_shims):
    expected = host.add_interpreter(location, "3.14")
    if has_failing_shims:
        host.add_failing_shims()
    assert host.find_python() == f"standalone 3.14 {expected}"


def test_an_interpreter_that_uv_manages_is_found(host):
    expected = host.add_interpreter("uv/bin/python3.14", "3.14")
    write_executable(host.root / "bin/uv", f"#!/bin/bash\necho '{expected}'\n")
    assert host.find_python() == f"standalone 3.14 {expected}"


def test_without_the_default_version_the_error_says_how_to_install_it_and_the_venv_is_kept(host):
    host.add_failing_shims()
    old_interpreter = host.add_interpreter("check out/.venv/bin/python", "3.11")
    result = host.run_command("make", "setup")
    assert result.returncode != 0
    assert "pyenv install 3.14" in result.stderr
    assert old_interpreter.exists()


@pytest.mark.parametrize(("version", "is_accepted"), [("3.9", False), ("3.12", True), ("3.15", False)])
def test_the_python_variable_must_name_a_supported_version(host, version, is_accepted):
    path = host.add_interpreter('my $HOME `python` "x"/python', version)
    result = host.run_command("make", "setup", f"PYTHON={path}")
    assert (result.returncode == 0) == is_accepted
    assert host.call_log.read_text().startswith(f"{version} -m venv") == is_accepted
    assert ("needs 3.10 to 3.14" in result.stderr) != is_accepted


@pytest.mark.parametrize("version", ["3.10", "3.12", "3.14"])
def test_a_sourced_ros_keeps_its_interpreter_and_uses_open_ranges(host, version):
    host.add_interpreter("shims/python3", "3.14")
    expected = host.add_interpreter("usr/bin/python3", version, has_rclpy=True)
    assert host.find_python() == f"ros {version} {expected}"
    calls = host.run_make("setup")
    assert "--system-site-packages" in calls
    assert "ros-wheels.txt" not in calls
    assert "requirements.lock" not in calls


def test_an_rclpy_on_pythonpath_that_no_interpreter_imports_is_an_error(host_with_python):
    (host_with_python.root / "ros/rclpy").mkdir(parents=True)
    result = host_with_python.run_command("make", "setup", PYTHONPATH=str(host_with_python.root / "ros"))
    assert result.returncode != 0
    assert "Set PYTHON to the interpreter of that ROS 2" in result.stderr


def test_another_venv_on_path_does_not_count_as_a_sourced_ros(host):
    base = host.add_interpreter("opt/python3.14", "3.14")
    host.add_interpreter("shims/python3", "3.14", has_rclpy=True, base=base)
    calls = host.run_make("setup")
    assert "--system-site-packages" not in calls
    assert "--requirement scripts/ros-wheels.txt" in calls
    assert "--requirement requirements.lock" in calls


def test_activation_removes_the_ros_paths_of_another_venv(tmp_path):
    (tmp_path / "pyvenv.cfg").touch()
    script = 'set -eu; source "$1"; echo "$AMENT_PREFIX_PATH $CMAKE_PREFIX_PATH $LD_LIBRARY_PATH"'
    environment = {
        "PATH": os.environ["PATH"],
        "VIRTUAL_ENV": "/new",
        "AMENT_PREFIX_PATH": f"{tmp_path}:/ros",
        "LD_LIBRARY_PATH": f"/ros/lib:{tmp_path}/lib",
    }
    command = ["bash", "-c", script, "bash", ROOT / "scripts/activate_ros.sh"]
    output = subprocess.check_output(command, env=environment, text=True)
    assert output.split() == ["/ros:/new", "/new", "/ros/lib:/new/lib"]


@pytest.mark.parametrize("old_version", ["3.11", "3.14", "3.15"])
def test_a_venv_from_release_0_1_0_is_replaced(host_with_python, old_version):
    host_with_python.add_interpreter("check out/.venv/bin/python", old_version, base="/removed")
    old_stamp_file = host_with_python.checkout / ".venv/.installed"
    old_stamp_file.touch()
    assert host_with_python.run_make("setup").startswith("3.14 -m venv")
    assert not old_stamp_file.exists()


def test_pip_runs_again_only_after_a_failure_or_a_change(host_with_python):
    assert host_with_python.run_command("make", "setup", PIP_EXIT_STATUS="1").returncode != 0
    assert "-m pip" in host_with_python.run_make("setup")
    assert host_with_python.run_make("setup") == host_with_python.run_make("demo") == ""
    (host_with_python.checkout / "requirements.lock").write_text("numpy==2.0.0\n")
    calls = host_with_python.run_make("demo")
    assert "-m pip" in calls
    assert "-m venv" not in calls


def test_test_latest_ignores_the_lock_file_and_uses_its_own_venv(host_with_python):
    for _ in range(2):
        calls = host_with_python.run_make("test-latest")
        assert ".venv-latest" in calls
        assert "ros-wheels.txt" in calls
        assert "requirements.lock" not in calls
    assert not (host_with_python.checkout / ".venv").exists()


def test_aarch64_uses_open_ranges_and_no_ros_wheels(host_with_python):
    host_with_python.set_architecture("aarch64")
    calls = host_with_python.run_make("setup")
    assert "--editable .[test]" in calls
    assert "--requirement" not in calls


def test_a_jetson_uses_the_system_interpreter_with_constraints(host_with_python):
    host_with_python.set_architecture("aarch64")
    host_with_python.add_interpreter("usr/bin/python3", "3.10")
    (host_with_python.root / "etc").mkdir()
    (host_with_python.root / "etc/nv_tegra_release").touch()
    calls = host_with_python.run_make("setup")
    assert calls.startswith("3.10 -m venv --system-site-packages")
    assert "--constraint .venv/jetson-constraints.txt" in calls


def run_jetson_constraints(directory: Path, l4t_release, versions):
    for name, version in versions.items():
        (directory / f"{name}-0.dist-info").mkdir()
        (directory / f"{name}-0.dist-info/METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
    (directory / "release").write_text(f"# R{l4t_release} (release), REVISION: 4.3\n")
    command = [sys.executable, "-S", ROOT / "scripts/jetson_constraints.py", directory / "release"]
    environment = os.environ | {"PYTHONPATH": str(directory)}
    return subprocess.run(command, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize(("l4t_release", "numpy_constraints"), [(36, ["numpy<2"]), (39, [])])
def test_jetson_constraints_pin_the_installed_torch(tmp_path, l4t_release, numpy_constraints):
    result = run_jetson_constraints(tmp_path, l4t_release, {"torch": "2.10.0a0+nv", "torchvision": "0.25.0"})
    assert result.stdout.split() == ["torch==2.10.0a0+nv", "torchvision==0.25.0", *numpy_constraints]


@pytest.mark.parametrize("versions", [{}, {"torch": "2.5.0a0+872d972e41.nv24.8", "torchvision": "0.20.0"}])
def test_jetson_constraints_reject_a_missing_or_old_torch(tmp_path, versions):
    result = run_jetson_constraints(tmp_path, 36, versions)
    assert (result.returncode, result.stdout) == (1, "")
    assert "docs/install.md" in result.stderr


@pytest.mark.parametrize(
    "text",
    [
        "a  b.mp4",
        "$HOME $$ ${x} $(x",
        "$(shell touch executed)",
        "`touch executed`",
        '"; touch executed; "',
        "it's",
        "--help",
        "a,b#c%d\\ * é=\nx",
    ],
)
@pytest.mark.parametrize(
    ("target", "names"),
    [
        ("demo", "DETECTOR SEGMENTER INPUT"),
        ("replay", "BAG TOPIC DETECTOR SEGMENTER CLASSIFIER LOCK_STEP REPORT"),
    ],
)
def test_make_variables_are_literal_text(host_with_python, target, names, text):
    expected = [f"--{name.lower().replace('_', '-')}={text}" for name in names.split()]
    host_with_python.run_make(target, *(f"{name}={text}" for name in names.split()))
    assert host_with_python.read_module_arguments() == expected
    host_with_python.run_make(target, **dict.fromkeys(names.split(), text))
    assert host_with_python.read_module_arguments() == expected
    assert not (host_with_python.checkout / "executed").exists()


def test_an_empty_make_variable_gives_no_argument(host_with_python):
    host_with_python.run_make("demo", "INPUT=", "DETECTOR=a.pt")
    assert host_with_python.read_module_arguments() == ["--detector=a.pt"]


def test_wrap_is_split_into_words_and_not_evaluated(host_with_python):
    host_with_python.run_make("test-latest", "WRAP=python -m pan_ros.wrapper * `x` $(x)")
    assert host_with_python.read_module_arguments() == ["*", "`x`", "$(x)", "python", "-m", "pytest"]
