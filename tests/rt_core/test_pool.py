import importlib
from pathlib import Path

from qube_rt.rt_core.process.pool import spread


def test_workers_import_nothing_from_the_working_folder():
    Path("signal.py").write_text("open('imported', 'w')")
    assert list(spread([lambda: 1, lambda: 2, lambda: 3], 2, None)) == [1, 2, 3]
    assert not Path("imported").exists()


def test_workers_load_extension_modules_while_they_wait_for_their_parents_end():
    jobs = [lambda: importlib.import_module("scipy.linalg").det([[2.0]])] * 3
    assert list(spread(jobs, 2, None)) == [2.0] * 3
