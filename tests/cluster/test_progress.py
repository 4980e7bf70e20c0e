import re

import pytest

from pangeo_fi.cluster.progress import say, show_progress, track
from pangeo_fi.cluster.tasks import stream


def test_nothing_is_shown_unless_asked(capsys):
    say("hello")
    assert list(track("abc", "letters", 3)) == ["a", "b", "c"]
    assert capsys.readouterr() == ("", "")


def test_a_log_gets_one_plain_line_for_nested_work_on_threads(capsys):
    with show_progress():
        totals = list(track(stream(lambda n: sum(track(range(n), "inner", n)), range(20)), "runs", 20))
    assert totals == [sum(range(n)) for n in range(20)]
    assert capsys.readouterr() == ("", "runs: 20/20\n")


def test_a_terminal_gets_a_bar_and_its_cursor_back_after_an_error(capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    with pytest.raises(ZeroDivisionError), show_progress():
        [1 / (2 - n) for n in track(range(5), "[/bold] tas", 5)]
    shown = capsys.readouterr().err
    assert re.search(r"\[/bold\] tas .*━.*2/5", shown)
    assert shown.rfind("\x1b[?25h") > shown.rfind("\x1b[?25l")
