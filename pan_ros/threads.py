"""Running one call on another thread."""

from collections.abc import Callable
from concurrent.futures import Future
from threading import Thread
from typing import TypeVar

ResultT = TypeVar("ResultT")


def run_in_thread(name: str, function: Callable[..., ResultT], *arguments: object) -> Future[ResultT]:
    """Start `function` on a new thread. An executor would refuse it once the main thread has returned."""
    future: Future[ResultT] = Future()

    def set_result() -> None:
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)

    Thread(target=set_result, name=name).start()
    return future
