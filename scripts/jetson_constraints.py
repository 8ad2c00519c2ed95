"""Print pip constraints that keep a Jetson's CUDA build of torch, and the numpy that it needs.

PyPI's torch does not use the GPU on JetPack 6. With these constraints pip reports a conflict, where it would
otherwise replace the vendor's build.
"""

import re
import sys
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

MINIMUM_TORCH_VERSION = (2, 6)  # The lower bound in requirements.txt.
JETPACK_6_L4T_RELEASE = 36
DOCUMENTATION_HINT = "See the Jetson section of docs/install.md."


def main() -> None:
    """Print the constraints. The optional argument is the path of `nv_tegra_release`."""
    release_file = Path(sys.argv[1] if len(sys.argv) > 1 else "/etc/nv_tegra_release")
    try:
        versions = {name: version(name) for name in ("torch", "torchvision")}
    except PackageNotFoundError:
        sys.exit(f"Install the JetPack builds of torch and torchvision first. {DOCUMENTATION_HINT}")
    if tuple(map(int, re.findall(r"\d+", versions["torch"])[:2])) < MINIMUM_TORCH_VERSION:
        minimum = ".".join(map(str, MINIMUM_TORCH_VERSION))
        sys.exit(f"torch is {versions['torch']}, but pan_ros needs {minimum} or later. {DOCUMENTATION_HINT}")
    for name, installed_version in versions.items():
        print(f"{name}=={installed_version}")
    l4t_release = re.search(r"\bR(\d+)", release_file.read_text())
    if l4t_release is None or int(l4t_release[1]) <= JETPACK_6_L4T_RELEASE:
        print("numpy<2")


if __name__ == "__main__":
    main()
