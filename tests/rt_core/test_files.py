"""Files that another program has open, and names that Windows minds."""

import sys
import threading
from pathlib import Path

import pytest
from parts import WINDOWS

import qube_rt
from qube_rt.rt_core.io import files
from qube_rt.rt_core.io.shell import shell_words


def write(path, text):
    with files.replacing(path) as scratch:
        scratch.write_text(text)


def test_a_reader_that_lets_go_does_not_keep_a_file_from_being_replaced_or_removed(monkeypatch):
    monkeypatch.setattr(files, "IN_USE_TIME", 60.0)
    write(path := Path("study.json"), "old")
    threading.Timer(0.2, path.open().close).start()
    write(path, "new")
    assert path.read_text() == "new"
    threading.Timer(0.2, path.open().close).start()
    files.remove(path)
    assert not list(Path().iterdir())


@pytest.mark.skipif(not WINDOWS, reason="other systems replace a file that is open")
def test_a_result_whose_file_stays_open_is_kept_under_another_name():
    write(path := Path("table.csv"), "old")
    with path.open(), pytest.raises(qube_rt.InputError, match="open in another program") as refusal:
        write(path, "new")
    kept = Path(str(refusal.value).rpartition(" ")[2])
    assert (path.read_text(), kept.read_text(), kept.suffix) == ("old", "new", ".csv")


@pytest.mark.skipif(not WINDOWS, reason="other systems allow these names")
@pytest.mark.parametrize("name", ["sim:furuta.mcap", "what?.mcap"])
def test_a_name_that_windows_forbids_is_refused(name):
    with pytest.raises(qube_rt.InputError, match="Windows allows no"):
        qube_rt.run(fast=True, duration=0.1, log=name)
    assert not list(Path().glob("sim*"))


def test_a_destination_that_cannot_be_made_is_refused_before_the_work():
    with pytest.raises(qube_rt.InputError, match="cannot write"):
        files.check_writable(Path("x" * 250 + ".npz"), overwrite=False)
    files.check_writable(Path("model.npz"), overwrite=False)
    assert not list(Path().iterdir())


def test_printed_commands_stay_text_in_windows_shells(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        printed = shell_words("run", r"C:\lab\a.npz", "a&b.npz", "my rig.toml", "it's $x.npz")
    assert printed == r"""run C:\lab\a.npz "a&b.npz" "my rig.toml" 'it''s $x.npz' """.strip()
