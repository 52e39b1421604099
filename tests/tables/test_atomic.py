import os
import stat
from pathlib import Path

import pytest

from omm_dsl.base.files import atomic_write


def test_the_old_content_stays_until_the_block_ends(tmp_path):
    path = tmp_path / "state"
    path.write_bytes(b"old")
    with atomic_write(path) as file:
        file.write(b"new")
        file.flush()
        assert path.read_bytes() == b"old"
    assert path.read_bytes() == b"new"
    assert os.listdir(tmp_path) == ["state"]


@pytest.mark.parametrize("fault", [ValueError, KeyboardInterrupt])
def test_an_exception_leaves_nothing_behind(tmp_path, fault):
    with pytest.raises(fault), atomic_write(tmp_path / "state") as file:
        file.write(b"half")
        raise fault
    assert os.listdir(tmp_path) == []


def test_a_new_file_has_ordinary_permissions_and_an_old_one_keeps_its_own(tmp_path):
    path = tmp_path / "state"
    ordinary = tmp_path / "ordinary"
    ordinary.touch()
    with atomic_write(path):
        pass
    assert path.stat().st_mode == ordinary.stat().st_mode
    path.chmod(0o600)
    with atomic_write(path):
        pass
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_a_link_is_written_through(tmp_path):
    link = tmp_path / "link"
    link.symlink_to("target")
    with atomic_write(link) as file:
        file.write(b"new")
    assert link.is_symlink()
    assert (tmp_path / "target").read_bytes() == b"new"


def test_a_pipe_is_written_directly(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        with atomic_write(pipe) as file:
            file.write(b"rows")
        assert reader.read() == b"rows"
    assert pipe.is_fifo()


def test_redirected_standard_output_is_not_replaced(capfd):
    with atomic_write("/dev/stdout") as file:
        file.write(b"rows")
    assert capfd.readouterr().out == "rows"


def test_a_draft_stays_locked_until_it_has_its_name(tmp_path, monkeypatch):
    first, second = (tmp_path / f"{'long' * 10}.{suffix}" for suffix in ("csv", "state"))
    replace = Path.replace

    def let_another_writer_in(draft, target):
        if target == first:
            with atomic_write(second) as other:
                other.write(b"second")
        return replace(draft, target)

    monkeypatch.setattr(Path, "replace", let_another_writer_in)
    with atomic_write(first) as file:
        file.write(b"first")
    assert first.read_bytes() == b"first"
    assert second.read_bytes() == b"second"
