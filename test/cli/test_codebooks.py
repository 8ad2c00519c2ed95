import re

import pytest
import torch
from cli_fixtures import run_pan
from fixtures import TinyNetwork

from pan_ros.adaptation.codebook import BatchNormSet, Codebook
from pan_ros.adaptation.codebook_store import get_user_codebook_path, load_codebook, save_codebook

FINGERPRINT = "f" * 64


@pytest.fixture(autouse=True)
def _empty_data_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))


def install_codebook(condition):
    sets = {condition: BatchNormSet({"body.1": torch.ones(3, 4, 4)}, origin="a bag")}
    return save_codebook(Codebook("tiny.pt", FINGERPRINT, sets), get_user_codebook_path(FINGERPRINT))


def get_conditions_in_use():
    codebook = load_codebook(TinyNetwork(), FINGERPRINT)
    return codebook and list(codebook.sets)


def list_rows(capsys):
    capsys.readouterr()
    assert run_pan("codebooks", "list") == 0
    return [re.split(r" *\| *", line)[1:-1] for line in capsys.readouterr().out.splitlines()[2:]]


def find_id(capsys, model, location):
    return next(row[0] for row in list_rows(capsys) if row[1:3] == [model, location])


def test_the_list_shows_which_codebook_each_model_uses(capsys):
    install_codebook("steam")
    install_codebook("dust")
    rows = [(*row[1:4], row[5]) for row in list_rows(capsys)]
    assert {("tiny.pt", "user", "in use", "dust"), ("tiny.pt", "archived", "", "steam")} < set(rows)
    assert ("yolov8n.pt", "bundled", "in use") in [row[:3] for row in rows]


def test_a_replaced_codebook_can_be_restored_and_that_can_be_undone(capsys):
    install_codebook("steam")
    assert run_pan("codebooks", "restore", install_codebook("dust")) == 0
    assert get_conditions_in_use() == ["steam"]
    assert run_pan("codebooks", "restore", capsys.readouterr().out.split()[-1]) == 0
    assert get_conditions_in_use() == ["dust"]


def test_removing_archives_a_codebook_in_use_and_deletes_an_archived_one(capsys):
    install_codebook("steam")
    codebook_id = find_id(capsys, "tiny.pt", "user")
    assert run_pan("codebooks", "remove", codebook_id) == 0
    assert get_conditions_in_use() is None and find_id(capsys, "tiny.pt", "archived") == codebook_id
    assert run_pan("codebooks", "remove", codebook_id) == 0
    assert "tiny.pt" not in [row[1] for row in list_rows(capsys)]


def test_a_damaged_codebook_is_listed_and_can_be_removed(capsys):
    install_codebook("steam")
    (path := get_user_codebook_path(FINGERPRINT)).write_bytes(b"damaged")
    (row,) = [row for row in list_rows(capsys) if row[3] == "damaged"]
    assert run_pan("codebooks", "remove", row[0]) == 0 and not path.exists()


def test_a_bundled_codebook_cannot_be_removed(capsys):
    assert run_pan("codebooks", "remove", find_id(capsys, "yolov8n.pt", "bundled")) == 2
    assert "is bundled" in capsys.readouterr().err


def test_an_unknown_id_is_an_error(capsys):
    assert run_pan("codebooks", "restore", "abc") == 2
    assert "no codebook has the id 'abc'" in capsys.readouterr().err
