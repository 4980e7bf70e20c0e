"""Counting finished work, for whoever is watching: bars in a terminal or a notebook, plain lines in a log."""

import contextlib
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from typing import Any

NOTEBOOK_SECONDS = 0.5
LOG_SECONDS = 30.0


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
        self._live = self.console.is_terminal and not self.console.is_jupyter
        self._lock = threading.Lock()
        self._cell: Any = None
        self._drawn = 0.0

    def add(self, label: str, total: int) -> Any:
        with self._lock:
            bar = self._bars.add_task(label, total=total)
            if len(self._bars.tasks) == 1:
                self._drawn = time.monotonic()
                if self._live:
                    self._bars.start()
                elif self.console.is_jupyter:  # rich's own live display needs ipywidgets
                    from IPython.display import display

                    self._cell = display(self._bars, display_id=True)
            return bar

    def advance(self, bar: Any) -> None:
        with self._lock:
            self._bars.advance(bar)
            if time.monotonic() - self._drawn > (NOTEBOOK_SECONDS if self._cell else LOG_SECONDS):
                self._draw()

    def remove(self, bar: Any) -> None:
        with self._lock:
            if self._bars.task_ids == [bar]:
                self._draw()
                self.close()
            self._bars.remove_task(bar)

    def close(self) -> None:
        if self._live and self._bars.live.is_started:
            self._bars.stop()

    def _draw(self) -> None:
        self._drawn = time.monotonic()
        if self._cell:
            self._cell.update(self._bars)
        elif not self._live:
            counts = (f"{bar.description}: {bar.completed:.0f}/{bar.total:.0f}" for bar in self._bars.tasks)
            print(", ".join(counts), file=sys.stderr, flush=True)


_display: _Display | None = None


@contextlib.contextmanager
def show_progress() -> Iterator[None]:
    """Show the progress of the work done inside, on standard error or under the notebook's cell."""
    global _display
    if _display is not None:
        yield
        return
    _display = opened = _Display()
    try:
        yield
    finally:
        _display = None
        opened.close()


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
