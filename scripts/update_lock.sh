#!/usr/bin/env bash
# Rewrites requirements.lock with the newest releases that the open ranges allow. It changes no venv.
set -euo pipefail
cd "$(dirname "$0")/.."
if [ "$(uname -sm)" != "Linux x86_64" ]; then
  echo "requirements.lock is for Linux x86_64, and must be updated there." >&2
  exit 1
fi
selection=$(bash scripts/find_python.sh --standalone)
read -r _ _ python <<< "$selection"
unset PYTHONPATH
temporary_directory=$(mktemp -d)
trap 'rm -rf "$temporary_directory"' EXIT
"$python" -m venv "$temporary_directory/venv"
"$temporary_directory/venv/bin/python" -m pip install -qq --disable-pip-version-check --dry-run \
  --ignore-installed --report "$temporary_directory/report.json" --editable '.[test]' \
  --requirement scripts/ros-wheels.txt
"$python" scripts/format_lock.py "$temporary_directory/report.json" > "$temporary_directory/requirements.lock"
cp "$temporary_directory/requirements.lock" requirements.lock
