"""Cancel running statements: the main thread's on Ctrl-C, and other threads' through their token."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from weakref import WeakSet

from rulescore.db.engine import Engine

SIGNAL_POLL = 0.1
"""Seconds. A signal that reaches another thread does not end the main thread's wait."""

_opened_by_main: WeakSet[Engine] = WeakSet()


class CancellationToken:
    def __init__(self) -> None:
        self.requested = threading.Event()
        self._engines: WeakSet[Engine] = WeakSet()
        self._lock = threading.Lock()

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Register the connections that this thread opens in the block, so that `cancel` reaches them."""
        self.raise_if_cancelled()
        token = _active_token.set(self)
        try:
            yield
        finally:
            _active_token.reset(token)

    def register_engine(self, engine: Engine) -> None:
        if _is_main_thread():
            _opened_by_main.add(engine)
        with self._lock:
            # A connection that is opened after the request is for cleaning up.
            if not self.requested.is_set():
                self._engines.add(engine)

    def cancel(self) -> None:
        """Cancel the running statements. One may be just starting, so repeat this until the work has ended."""
        with self._lock:
            self.requested.set()
            engines = list(self._engines)
        for engine in engines:
            engine.cancel()

    def raise_if_cancelled(self) -> None:
        if self.requested.is_set():
            raise KeyboardInterrupt


_active_token: ContextVar[CancellationToken | None] = ContextVar("cancellation_token", default=None)


def get_cancellation_token() -> CancellationToken:
    """Return this thread's active token, or else one that is never cancelled."""
    return _active_token.get() or CancellationToken()


def run_interruptibly[T](work: Callable[[], T]) -> T:
    """Call `work` in another thread, since DuckDB ignores Ctrl-C within a long task, and wait for it or a signal.

    A signal cancels all connections of the main thread, since `work` may be waiting for another one's rows.
    """
    if not _is_main_thread():
        return work()
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(copy_context().run, work)
        try:
            while not future.done():
                wait([future], SIGNAL_POLL)
            return future.result()
        finally:
            while not future.done():
                for engine in list(_opened_by_main):
                    engine.cancel()
                wait([future], SIGNAL_POLL)


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
