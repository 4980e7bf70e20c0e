import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from pangeo_fi.cluster import progress
from pangeo_fi.cluster.progress import say, show_progress, track
from tests.servers import wait_until


def test_nothing_is_shown_unless_asked(capsys):
    say("hello")
    assert list(track("abc", "letters", 3)) == ["a", "b", "c"]
    assert capsys.readouterr() == ("", "")


def test_a_log_gets_one_plain_line_for_nested_work_on_threads(capsys):
    def runs():
        with ThreadPoolExecutor(2) as pool:
            yield from pool.map(lambda n: sum(track(range(n), "inner", n)), range(20))

    with show_progress():
        totals = list(track(runs(), "runs", 20))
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


def test_a_slow_jobs_last_line_is_written_once(capsys, monkeypatch):
    monkeypatch.setattr(progress, "LOG_SECONDS", 0.001)
    written = []

    def last_line_is_there():
        written.extend(capsys.readouterr().err.splitlines())
        return "runs: 2/2" in written

    def two_runs():
        yield from "ab"
        wait_until(last_line_is_there, "the line")

    with show_progress():
        list(track(two_runs(), "runs", 2))
    last_line_is_there()
    assert written.count("runs: 2/2") == 1
