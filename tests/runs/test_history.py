from app.runs import history
from app.runs.journal import Journal
from app.runs.session import Session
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
