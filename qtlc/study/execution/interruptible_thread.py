"""Runs steps on a background thread, so that the main thread handles Ctrl-C during a long call into C."""

import ctypes
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from threading import Thread
from typing import Any


class InterruptibleThread:
    """Runs functions one at a time. Unlike a thread pool's threads it is a daemon, so it never delays an exit."""

    def __init__(self) -> None:
        self._calls: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        self._thread = Thread(target=self._process_calls, name="qtlc step", daemon=True)
        self._thread.start()

    def call_function[T](self, function: Callable[[], T]) -> T:
        """Run `function` on the thread, and return its result. KeyboardInterrupt abandons the call."""
        future: Future[T] = Future()
        self._calls.put((function, future))
        try:
            while True:
                try:
                    future.exception(timeout=0.2)  # Windows cannot interrupt a wait without a timeout
                    break
                except TimeoutError:
                    continue
        except KeyboardInterrupt:
            # Raise SystemExit in the thread, which takes effect when it next executes Python code.
            exception_type = ctypes.py_object(SystemExit)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(self._thread.ident or 0), exception_type)
            raise
        return future.result()

    def close(self) -> None:
        """Let the thread exit after its current call."""
        self._calls.put(None)

    def _process_calls(self) -> None:
        for function, future in iter(self._calls.get, None):
            try:
                future.set_result(function())
            except BaseException as error:
                future.set_exception(error)
