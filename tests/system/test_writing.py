import os
import stat
import threading
from pathlib import Path

import pytest

from app.protocol.errors import DraftscopeError, InputError
from app.system.writing import require_free_space, write_output
from tests.support.running import files_limited_to


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder/file").write_text("earlier")
    return tmp_path / "folder/file"


@pytest.mark.parametrize("name", ["folder/../folder/./file", "soft", "hard", "alias/file"])
@pytest.mark.posix
def test_an_input_is_refused_by_any_name(file, name):
    Path("soft").symlink_to(file)
    Path("hard").hardlink_to(file)
    Path("alias").symlink_to("folder")
    for output, source in ((Path(name), file), (file, Path(name))):
        with pytest.raises(InputError, match="one of the inputs"):
            write_output(output, b"new", [Path("absent"), source])
    assert file.read_text() == "earlier"


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o755])
@pytest.mark.parametrize("content", [b"new", Path("finished")], ids=["bytes", "file"])
@pytest.mark.posix
def test_a_replaced_file_keeps_its_mode_and_its_link(file, mode, content):
    Path("finished").write_text("new")
    Path("link").symlink_to(file)
    file.chmod(mode)
    write_output(Path("link"), content)
    assert (file.read_text(), stat.S_IMODE(file.stat().st_mode)) == ("new", mode)
    assert Path("link").is_symlink()


def test_a_new_file_gets_the_usual_mode(file):
    write_output(Path("new"), b"")
    assert Path("new").stat().st_mode == file.stat().st_mode


def test_a_failed_write_names_its_cause_and_leaves_the_earlier_file_whole(file):
    with pytest.raises(DraftscopeError, match="ulimit -f"), files_limited_to(100):
        write_output(file, bytes(1000))
    assert [(path.name, path.read_text()) for path in file.parent.iterdir()] == [
        ("file", "earlier")
    ]


@pytest.mark.posix
def test_an_open_descriptor_is_written_where_it_stands(file):
    with file.open("ab") as log:
        Path("link").symlink_to(f"/dev/fd/{log.fileno()}")
        write_output(Path(f"/dev/fd/{log.fileno()}"), b", second")
        write_output(Path("link"), b", third")
    assert file.read_text() == "earlier, second, third"


@pytest.mark.posix
def test_a_pipe_gets_the_content_and_stays_a_pipe(file):
    os.mkfifo("pipe")
    writer = threading.Thread(target=write_output, args=(Path("pipe"), file))
    writer.start()
    assert Path("pipe").read_text() == "earlier"
    writer.join()
    assert Path("pipe").is_fifo()


def test_moving_the_home_is_advised_only_where_it_would_help(file, home):
    with pytest.raises(DraftscopeError, match="set DRAFTSCOPE_HOME"):
        require_free_space(home / "models", 10**18)
    with pytest.raises(DraftscopeError, match="or write to a folder on another disk"):
        require_free_space(file.parent, 10**18)


def test_a_reader_is_waited_for_and_one_that_stays_is_named(file, monkeypatch):
    """Windows refuses for real. Elsewhere, the rename refuses as it would."""
    rename = Path.replace

    def as_on_windows(scratch, path):
        if not reader.closed:
            error = PermissionError(13, "Access is denied")
            error.winerror = 5
            raise error
        return rename(scratch, path)

    if os.name != "nt":
        monkeypatch.setattr(Path, "replace", as_on_windows)
    with file.open() as reader:
        with pytest.raises(DraftscopeError, match="open in another program"):
            write_output(file, b"refused")
        assert [path.read_text() for path in file.parent.iterdir()] == ["earlier"]
        monkeypatch.setattr("time.sleep", lambda _: reader.close())
        write_output(file, b"new")
    assert file.read_text() == "new"
