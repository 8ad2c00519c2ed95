"""Where codebook files are kept, which one a model uses, and the archive of replaced ones."""

import hashlib
import logging
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from torch import nn

from pan_ros.adaptation.batchnorm import find_batchnorm_layers
from pan_ros.adaptation.codebook import Codebook
from pan_ros.errors import FileFormatError
from pan_ros.storage import BUNDLED_MODELS_DIRECTORY, get_data_directory, read_header, write_atomically

logger = logging.getLogger(__name__)

SUFFIX = ".codebook.safetensors"


@dataclass(frozen=True)
class CodebookEntry:
    """A stored codebook. `header` is empty if the file is damaged."""

    path: Path
    location: Literal["user", "bundled", "archived"]
    codebook_id: str
    header: dict[str, Any]


def get_user_codebook_path(fingerprint: str) -> Path:
    """Return the default output of `pan calibrate` for the model with `fingerprint`."""
    return get_data_directory() / f"{fingerprint[:16]}{SUFFIX}"


def _get_archive_directory() -> Path:
    return get_data_directory() / "archive"


def get_archive_path(codebook_id: str) -> Path:
    """Return the file of the archived codebook with `codebook_id`."""
    return _get_archive_directory() / f"{codebook_id}{SUFFIX}"


def _compute_id(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:8]


def _list_files(directory: Path) -> list[Path]:
    """Return the codebooks in `directory`, newest first. Hidden files are unfinished writes."""
    return sorted(directory.glob(f"[!.]*{SUFFIX}"), key=lambda path: -path.stat().st_mtime)


def find_codebook_path(fingerprint: str, explicit_paths: Sequence[Path] = ()) -> Path | None:
    """Return the model's codebook: one of `explicit_paths`, else the user's, else a bundled one."""
    paths = [*explicit_paths, *filter(Path.is_file, [get_user_codebook_path(fingerprint)])]
    paths += _list_files(BUNDLED_MODELS_DIRECTORY)
    return next((path for path in paths if read_header(path, "codebook")["fingerprint"] == fingerprint), None)


def load_codebook(
    network: nn.Module, fingerprint: str, explicit_paths: Sequence[Path] = ()
) -> Codebook | None:
    """Load the codebook that `find_codebook_path` finds for `network`, and log which one it is."""
    if not (path := find_codebook_path(fingerprint, explicit_paths)):
        return None
    codebook = Codebook.load(path, find_batchnorm_layers(network))
    logger.info("loaded the codebook for %s from %s", codebook.model, path)
    return codebook


def _copy_file(source: Path, destination: Path) -> None:
    with write_atomically(destination) as temporary_path:
        shutil.copy2(source, temporary_path)


def archive_codebook(path: Path) -> str | None:
    """Copy the file at `path`, if it has content, to the archive. Return its id."""
    if not (path.is_file() and path.stat().st_size):
        return None
    codebook_id = _compute_id(path)
    _copy_file(path, get_archive_path(codebook_id))
    return codebook_id


def save_codebook(codebook: Codebook, path: Path) -> str | None:
    """Write `codebook` to `path`. Return the id under which the file that it replaces was archived."""
    archived_id = archive_codebook(path)
    codebook.save(path)
    return archived_id


def list_codebooks() -> list[CodebookEntry]:
    """Return the user's, the bundled and the archived codebooks."""
    directories: dict[Literal["user", "bundled", "archived"], Path] = {
        "user": get_data_directory(),
        "bundled": BUNDLED_MODELS_DIRECTORY,
        "archived": _get_archive_directory(),
    }
    entries = []
    for location, directory in directories.items():
        for path in _list_files(directory):
            try:
                header = read_header(path, "codebook")
            except FileFormatError:
                header = {}
            entries.append(CodebookEntry(path, location, _compute_id(path), header))
    return entries


def restore_codebook(entry: CodebookEntry) -> str | None:
    """Make `entry` its model's codebook. Return the id under which the one in use was archived."""
    path = get_user_codebook_path(read_header(entry.path, "codebook")["fingerprint"])
    archived_id = archive_codebook(path)
    if entry.location == "bundled":
        path.unlink(missing_ok=True)
    elif entry.path != path:
        _copy_file(entry.path, path)
        if entry.location == "archived":
            entry.path.unlink()
    return archived_id
