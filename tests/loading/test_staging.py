"""The lock that writers of one folder take, whose file is deleted after each use."""

import time
from concurrent.futures import ThreadPoolExecutor

from ortgen.sources.staging import locked


def test_one_writer_at_a_time_holds_the_lock_and_none_leaves_a_file(tmp_path):
    def take_turns(_):
        for _ in range(50):
            with locked(tmp_path):
                (tmp_path / "held").mkdir()  # Raises if another holds it too.
                time.sleep(0)
                (tmp_path / "held").rmdir()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(take_turns, range(4)))
    assert list(tmp_path.iterdir()) == []
