"""Counting finished work, for whoever is watching: bars in a terminal or a notebook, plain lines in a log."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import TaskID

NOTEBOOK_SECONDS = 1.0
LOG_SECONDS = 30.0
"""The time between two drawings of the bars under a cell, and between two lines in a log."""


class _Display:
    """One bar for each `track` under way. It takes the screen only while there is one."""

    def __init__(self) -> None:
        from rich import progress
        from rich.console import Console

        self.console = Console(stderr=True)
        self._bars = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            progress.TimeRemainingColumn(),
            console=self.console,
            refresh_per_second=4,
            redirect_stdout=False,
        )
        self._lock = threading.Lock()
        self._drawing = contextlib.ExitStack()

    def add(self, label: str, total: int) -> TaskID:
        with self._lock:
            bar = self._bars.add_task(label, total=total)
            if self._bars.task_ids == [bar]:
                self._drawing.enter_context(self._draw())
            return bar

    def advance(self, bar: TaskID) -> None:
        with contextlib.suppress(KeyError):  # the work of a thread may outlast its cell
            self._bars.advance(bar)

    def remove(self, bar: TaskID) -> None:
        with self._lock:
            if self._bars.task_ids == [bar]:
                self.close()
            if bar in self._bars.task_ids:
                self._bars.remove_task(bar)

    def _end_with_the_cell(self, _result: object) -> None:
        """A notebook keeps an error's traceback, and with it a `track` that would otherwise never end."""
        for bar in self._bars.task_ids:
            self.remove(bar)

    def close(self) -> None:
        self._drawing.close()

    def _draw(self) -> contextlib.AbstractContextManager[object]:
        if self.console.is_jupyter:
            return self._under_the_cell()
        return self._bars if self.console.is_interactive else self._in_the_log()

    @contextlib.contextmanager
    def _under_the_cell(self) -> Iterator[None]:
        """Rich's own live display would need ipywidgets."""
        from IPython import get_ipython
        from IPython.display import display

        events = get_ipython().events
        output = display(self._bars, display_id=True)
        with _repeating(lambda: output.update(self._bars), NOTEBOOK_SECONDS):
            events.register("post_run_cell", self._end_with_the_cell)
            yield
            events.unregister("post_run_cell", self._end_with_the_cell)

    @contextlib.contextmanager
    def _in_the_log(self) -> Iterator[None]:
        written = ""

        def write_if_changed() -> None:
            nonlocal written
            line = ", ".join(f"{bar.description}: {bar.completed:.0f}/{bar.total:.0f}" for bar in self._bars.tasks)
            if line != written:
                print(line, file=sys.stderr, flush=True)
            written = line

        with _repeating(write_if_changed, LOG_SECONDS):
            yield


@contextlib.contextmanager
def _repeating(draw: Callable[[], None], seconds: float) -> Iterator[None]:
    """Call `draw` at intervals, so that the clock runs while nothing finishes, and once more at the end."""
    ended = threading.Event()

    def repeat() -> None:
        while not ended.wait(seconds):
            draw()

    clock = threading.Thread(target=repeat, name="pangeo-fi-progress", daemon=True)
    clock.start()
    try:
        yield
    finally:
        ended.set()
        clock.join()
        draw()


_display: _Display | None = None
_watchers = 0


@contextlib.contextmanager
def show_progress() -> Iterator[None]:
    """Show the progress of the work done inside, on standard error or under the notebook's cell.

    A notebook's connections may end in any order, so the display lasts until the last of them does.
    """
    global _display, _watchers
    _display = display = _display or _Display()
    _watchers += 1
    try:
        yield
    finally:
        _watchers -= 1
        if not _watchers:
            _display = None
            display.close()


def track[T](items: Iterable[T], label: str, total: int) -> Iterator[T]:
    """Yield `items`, counting each under `label` on the progress display if one is open."""
    display = _display
    if display is None:
        yield from items
        return
    bar = display.add(label, total)
    try:
        for item in items:
            yield item
            display.advance(bar)
    finally:
        display.remove(bar)


def say(text: str, link: str = "") -> None:
    """Show a line, and a link that can be clicked, on the progress display if one is open."""
    if _display is not None:
        from rich.style import Style
        from rich.text import Text

        _display.console.print(Text.assemble(text, (link, Style(link=link or None))), soft_wrap=True)


def notify(text: str) -> None:
    """Show a line that the user must see, even with no progress display."""
    with show_progress():
        say(text)
