#!/usr/bin/env bash
# Creates or updates .venv: the package, its test extra, ROS 2 if none is sourced, and vision_msgs if that
# is missing. A step is skipped, with no network access, if its inputs have not changed.
#   --latest       create .venv-latest from the newest releases, ignoring requirements.lock
#   --test-models  also download the models that the tests use
set -euo pipefail
cd "$(dirname "$0")/.."
venv=$PWD/.venv use_latest=false download_models=false
for argument; do
  case $argument in
    --latest) venv=$PWD/.venv-latest use_latest=true ;;
    --test-models) download_models=true ;;
    *) echo "Unknown argument: $argument" >&2; exit 2 ;;
  esac
done

selection=$(bash scripts/find_python.sh)
read -r kind version python <<< "$selection"
tegra_release_file=${PAN_SYSROOT:-}/etc/nv_tegra_release
use_ros_wheels=false
if [ "$kind $(uname -sm)" = "standalone Linux x86_64" ]; then use_ros_wheels=true; fi

# run_step FUNCTION FILE...: calls FUNCTION unless it has succeeded with the same contents of each FILE.
run_step() {
  local stamp_file=$venv/.$1 checksum
  checksum=$(cat scripts/setup.sh "${@:2}" | cksum)
  if [ "$(cat "$stamp_file" 2>/dev/null)" != "$checksum" ]; then
    rm -f "$stamp_file"
    "$1"
    echo "$checksum" > "$stamp_file"
  fi
}

run_pip_install() {
  python -m pip install -qq --disable-pip-version-check "$@"
}

create_venv() {
  local options=()
  # A sourced ROS needs the system's packages; a Jetson, its vendor's torch.
  [ "$kind" = standalone ] || options=(--system-site-packages)
  if [ -e "$venv" ] || [ -L "$venv" ]; then
    echo "Replacing ${venv##*/} with a new environment for Python $version."
    rm -rf "$venv"
  fi
  "$python" -m venv "${options[@]}" "$venv"
  touch "$venv/COLCON_IGNORE"
  cat scripts/activate_ros.sh >> "$venv/bin/activate"
}

install_packages() {
  echo "Installing the packages for Python $version in ${venv##*/}. This can take several minutes."
  local options=()
  # A distribution's pip can be years old: Ubuntu 22.04 has 22.0.
  [ "$kind" = standalone ] || run_pip_install --upgrade pip
  if [ -f "$tegra_release_file" ]; then
    python scripts/jetson_constraints.py "$tegra_release_file" > "$venv/jetson-constraints.txt"
    options=(--constraint "${venv##*/}/jetson-constraints.txt")
  elif $use_ros_wheels; then
    options=(--requirement scripts/ros-wheels.txt)
    if ! $use_latest && [ "$version" = "$(< .python-version)" ]; then
      run_pip_install --no-deps --requirement requirements.lock
      # Without build isolation, setuptools is the locked release too.
      options+=(--constraint requirements.lock --no-build-isolation)
    fi
  fi
  run_pip_install --editable '.[test]' "${options[@]}"

  # opencv-python needs libGL, which robots and containers often lack.
  if ! python -c 'import cv2' 2>/dev/null; then
    local opencv_version
    opencv_version=$(python -c 'from importlib.metadata import version; print(version("opencv-python"))')
    run_pip_install --force-reinstall --no-deps "opencv-python-headless==$opencv_version"
  fi
}

build_vision_msgs() {
  if ! python -c 'import rclpy' 2>/dev/null; then
    if $use_ros_wheels; then python -c 'import rclpy'; fi  # Fails with the traceback.
    echo "No ROS 2 is sourced, and its wheels are for Linux x86_64 only. The pan command works; the node needs ROS." >&2
    return
  fi
  # A stand-in from an earlier run is rebuilt, since the message definitions may have changed.
  if [ ! -d "$venv/share/vision_msgs" ] && python -c 'import vision_msgs.msg' 2>/dev/null; then return; fi
  echo "Building vision_msgs."
  # The wheels embed an include path of the machine that built them.
  if $use_ros_wheels; then
    find "$venv/share" -name '*_pyExport.cmake' -exec sed -i -E 's#"/opt/python/[^"]*"#""#g' {} +
  fi
  source_directory=$(mktemp -d)
  trap 'rm -rf "$source_directory"' EXIT
  cp scripts/vision_msgs/CMakeLists.txt scripts/vision_msgs/package.xml "$source_directory"
  cp -r pan_ros/messages/vision_msgs "$source_directory/msg"
  {
    cmake -S "$source_directory" -B "$source_directory/build" -DCMAKE_INSTALL_PREFIX="$venv" \
      -DPython3_EXECUTABLE="$venv/bin/python" &&
      cmake --build "$source_directory/build" --parallel "$(nproc)" --target install
  } > "$source_directory/log" 2>&1 || {
    tail -n 40 "$source_directory/log" >&2
    echo "Building vision_msgs failed. It needs CMake, a C and C++ compiler and the Python $version headers." >&2
    exit 1
  }
}

download_test_models() {
  python scripts/download_models.py
}

# A venv cannot be moved, or used with another Python version or ROS distribution.
identity="$kind $version $venv"
[ "$kind" != ros ] || identity+=" ${ROS_DISTRO:-}"
if $use_latest || [ "$(cat "$venv/.identity" 2>/dev/null)" != "$identity" ] ||
  [ "$("$venv/bin/python" -I -S -c 'import sys; print("%d.%d" % sys.version_info[:2])' 2>/dev/null)" != "$version" ]; then
  create_venv
  echo "$identity" > "$venv/.identity"
fi
source "$venv/bin/activate"

package_files=(setup.py requirements.txt requirements.lock scripts/ros-wheels.txt)
run_step install_packages "${package_files[@]}" scripts/jetson_constraints.py
run_step build_vision_msgs scripts/ros-wheels.txt scripts/vision_msgs/* pan_ros/messages/vision_msgs/*.msg
if $download_models; then run_step download_test_models scripts/download_models.py; fi
