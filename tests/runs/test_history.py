from app.runs import history
from app.runs.journal import Journal
from app.runs.served import ServedStore
from app.runs.session import Session
from app.system import cache_folder, paths
from tests.support.made_up import made_up_events


def test_each_line_is_read_once_however_often_the_history_is_listed(monkeypatch):
    lines, decoder = [], history._DECODER

    class Counting:
        def decode(self, line):
            lines.append(line)
            return decoder.decode(line)

    monkeypatch.setattr(history, "_DECODER", Counting())
    journal, stored = Journal(Session()), history.History()
    for text in ("Apples and pears", "Plums"):
        for event in made_up_events(text):
            journal.append(event)
            [found] = stored.list()
    assert lines == journal.path.read_bytes().splitlines(keepends=True)
    assert (found.matches("plums APPLES"), found.matches("figs")) == (True, False)
    journal.rename("Figs")
    assert [(chat.title, chat.matches("figs plums")) for chat in stored.list()] == [("Figs", True)]


def test_cached_prompts_are_deleted_with_their_owner_though_no_engine_runs():
    (parent := cache_folder.folder() / "parent").mkdir(parents=True)
    files = {
        owner: parent / f"0-key{cache_folder.suffix_for(owner)}"
        for owner in ("first", "second", cache_folder.SERVED)
    }
    for path in files.values():
        path.touch()
    history.delete_stored(paths.sessions_folder() / "first.jsonl")
    assert set(parent.iterdir()) == {files["second"], files[cache_folder.SERVED]}
    ServedStore(is_on=True, megabytes=1).clear()
    assert set(parent.iterdir()) == {files["second"]}
