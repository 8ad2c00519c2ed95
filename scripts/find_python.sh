#!/usr/bin/env bash
# Prints "KIND VERSION EXECUTABLE" for the base interpreter of the venv. KIND is one of:
#   ros         it imports the rclpy of a sourced ROS 2
#   jetson      the system interpreter of a Jetson, which has the vendor's torch
#   standalone  the version in .python-version
# PYTHON overrides the search. With --standalone, only the last kind is considered, and PYTHON must have
# that version. PAN_SYSROOT is a prefix for the system paths, for tests.
set -euo pipefail
cd "$(dirname "$0")/.."
read -r default_version < .python-version
sysroot=${PAN_SYSROOT:-}

exit_with_error() {
  printf '%s\n' "$@" >&2
  exit 1
}

# Sets `version` and `executable` from a command, or fails if it does not run, as a pyenv shim may not.
# A venv is resolved to its base interpreter, so the packages of an active venv have no effect.
probe_interpreter() {
  local output
  output=$("$1" -I -S -c '
import os, sys
version = "%d.%d" % sys.version_info[:2]
base = os.path.join(sys.base_prefix, "bin", "python" + version)
print(version, base if os.path.exists(base) else os.path.realpath(sys.executable))
' 2>/dev/null < /dev/null) || return 1
  read -r version executable <<< "$output"
  [ -x "$executable" ]
}

can_import_rclpy() {
  "$executable" -c 'import rclpy' &> /dev/null < /dev/null
}

print_selection() {
  echo "$1 $version $executable"
  exit 0
}

select_requested_interpreter() {
  probe_interpreter "$PYTHON" || exit_with_error "PYTHON=$PYTHON is not a working Python interpreter."
  if can_import_rclpy; then print_selection ros; fi
  require_no_sourced_ros
  if [ "${version%.*}" != 3 ] || (( ${version#*.} < 10 || ${version#*.} > ${default_version#*.} )); then
    exit_with_error "PYTHON=$PYTHON is Python $version. pan_ros needs 3.10 to $default_version."
  fi
  if [ -f "$sysroot/etc/nv_tegra_release" ]; then print_selection jetson; fi
  print_selection standalone
}

# The system interpreter is first: pyenv's shim follows .python-version, and lacks apt's packages.
select_ros_interpreter() {
  local candidate
  while IFS= read -r candidate; do
    if probe_interpreter "$candidate" && can_import_rclpy; then print_selection ros; fi
  done < <(echo "$sysroot/usr/bin/python3"; type -aP python3)
  require_no_sourced_ros
}

# An rclpy on PYTHONPATH would shadow the one from the ROS wheels.
require_no_sourced_ros() {
  local directories directory
  IFS=: read -ra directories <<< "${PYTHONPATH:-}"
  for directory in "${directories[@]}"; do
    [ ! -d "$directory/rclpy" ] || exit_with_error \
      "PYTHONPATH has $directory/rclpy, but the interpreter cannot import it." \
      "Set PYTHON to the interpreter of that ROS 2, or use a shell in which it is not sourced."
  done
}

list_default_candidates() {
  local pyenv_root=${PYENV_ROOT:-${HOME:-}/.pyenv}
  printf '%s\n' "${PYTHON:-}" .venv/bin/python
  type -aP "python$default_version" python3 python || true
  printf '%s\n' "$pyenv_root/versions/$default_version"{,.*}/bin/python3 | sort -rV
  uv python find --no-project --system --offline "$default_version" 2>/dev/null || true
}

select_default_interpreter() {
  local candidate
  while IFS= read -r candidate; do
    if probe_interpreter "$candidate" && [ "$version" = "$default_version" ]; then
      # A free-threaded build reports the same version, but the wheels do not support its ABI.
      "$executable" -I -S -c 'import sys; sys.exit("t" in sys.abiflags)' < /dev/null || continue
      print_selection standalone
    fi
  done < <(list_default_candidates)
  exit_with_error \
    "Python $default_version was not found. Install it with one of these commands, then run make again:" \
    "  uv python install $default_version" \
    "  pyenv install $default_version" \
    "  sudo apt install python$default_version-venv python$default_version-dev   # if the distribution has it" \
    "Or source ROS 2, or name an interpreter: make PYTHON=/path/to/python$default_version"
}

if [ "${1:-}" != --standalone ]; then
  [ -z "${PYTHON:-}" ] || select_requested_interpreter
  select_ros_interpreter
  if [ -f "$sysroot/etc/nv_tegra_release" ] && probe_interpreter "$sysroot/usr/bin/python3"; then
    print_selection jetson
  fi
fi
select_default_interpreter
