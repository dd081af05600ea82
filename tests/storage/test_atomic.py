import os
import stat
import subprocess
import sys

import numpy as np
import pytest

from convexdml.storage import load, read_metadata, save
from tests.storage.models import fitted

STALLS_WHILE_WRITING = """
import sys
import numpy as np
from convexdml.storage import load, save

def stall(*args, **kwargs):
    print("writing", flush=True)
    sys.stdin.read()

np.lib.format.write_array = stall
save(load(sys.argv[1]), sys.argv[1], metadata={"second": True})
"""


@pytest.fixture
def path(tmp_path):
    save(fitted("gmml"), tmp_path / "model.cdml")
    return tmp_path / "model.cdml"


def test_a_killed_writer_leaves_the_earlier_model_whole(path):
    earlier = path.read_bytes()
    command = [sys.executable, "-c", STALLS_WHILE_WRITING, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        assert writer.stdout.readline().strip() == b"writing"
        writer.kill()
    assert len(list(path.parent.glob(".*.tmp"))) == 1
    assert path.read_bytes() == earlier
    save(load(path), path, metadata={"third": True})
    assert read_metadata(path) == {"third": True}


@pytest.mark.parametrize("error", [OSError("No space left on device"), KeyboardInterrupt()])
def test_a_failed_write_leaves_nothing_else_behind(error, path, monkeypatch):
    def fail(*args, **kwargs):
        raise error

    earlier = path.read_bytes()
    monkeypatch.setattr(np.lib.format, "write_array", fail)
    with pytest.raises(type(error)):
        save(fitted("kissme"), path)
    assert list(path.parent.iterdir()) == [path]
    assert path.read_bytes() == earlier


def test_a_bad_place_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent.+model'"):
        save(fitted("gmml"), tmp_path / "absent" / "model")
    with pytest.raises(OSError, match="is a folder"):
        save(fitted("gmml"), tmp_path)


@pytest.mark.skipif(os.name != "posix", reason="needs links and modes")
def test_a_link_and_a_private_mode_stay(path):
    path.chmod(0o600)
    link = path.with_name("latest")
    link.symlink_to(path)
    save(fitted("gmml"), link, metadata={"new": 1})
    assert link.is_symlink()
    assert read_metadata(path) == {"new": 1}
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
