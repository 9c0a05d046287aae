"""Determine how many threads a call may use, and run functions in a thread pool."""

import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext, suppress
from contextvars import ContextVar
from functools import cache, partial

import joblib
from joblib.parallel import get_active_backend
from sklearn import config_context, get_config
from threadpoolctl import ThreadpoolController

_PID_AT_IMPORT = os.getpid()
_PF_FORKNOEXEC = 0x40  # The Linux process flag for "forked but did not exec".
# The flags are field 9 of /proc/self/stat, which is index 6 after the parenthesized process name.
_STAT_FLAGS_INDEX = 6

# Defined in the threads of a `map_in_threads` pool. The event is set when the consumer has left.
_cancel_event: ContextVar[threading.Event] = ContextVar("cancel_event")


def get_thread_count(n_jobs: int | None = None) -> int:
    """Return the number of threads that the current call may use.

    The default is the number of physical cores, capped by the OpenMP limit, which joblib lowers in
    its worker processes and users lower with threadpoolctl. A positive `n_jobs` overrides the
    default, except that inside a joblib task it can only lower it. A negative `n_jobs` counts back
    from the default, and is ignored inside a joblib task.
    """
    is_nested = is_inside_joblib_task()
    if _is_forked_process():  # OpenMP would wait forever for the threads of the parent process.
        return 1
    if is_nested and threading.current_thread() is not threading.main_thread():
        return 1  # joblib's worker threads share the cores of one process.

    openmp_limits = [library["num_threads"] for library in _get_openmp_controller().info()]
    max_threads = min([_count_physical_cores(), *openmp_limits])
    if n_jobs is None:
        return max_threads
    if is_nested:
        return min(max_threads, n_jobs) if n_jobs > 0 else max_threads
    return n_jobs if n_jobs > 0 else max(1, max_threads + 1 + n_jobs)


def is_inside_joblib_task() -> bool:
    """Return whether the caller runs in a task of a `joblib.Parallel` loop."""
    backend, _ = get_active_backend()
    if not hasattr(backend, "client"):
        return bool(backend.nesting_level)

    # The Dask backend does not track its nesting level.
    from distributed import get_worker

    try:
        return get_worker() is not None
    except ValueError:
        return False


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], n_threads: int
) -> Iterator[Result]:
    """Yield `function(item)` for all `items` in order, computed on up to `n_threads` threads.

    The threads inherit the caller's scikit-learn configuration. joblib is not used because it
    polls for results every 10 ms, which is longer than most of these calls take.
    """
    if n_threads == 1 or len(items) <= 1:
        for item in items:
            check_interrupt()
            yield function(item)
        return

    cancel_event = threading.Event()
    pool = ThreadPoolExecutor(
        max_workers=min(n_threads, len(items)),
        initializer=_cancel_event.set,
        initargs=(cancel_event,),
    )
    try:
        with _limit_blas_to_one_thread():
            yield from pool.map(partial(call_with_config, get_config(), function), items)
    finally:
        # After Ctrl-C or an error, running calls stop at their next `check_interrupt`.
        cancel_event.set()
        pool.shutdown(wait=False, cancel_futures=True)


def check_interrupt(*_: object) -> None:
    """Raise `CancelledError` in a `map_in_threads` thread whose result is no longer awaited.

    The arguments are ignored, so that the function can serve as a training callback.
    """
    cancel_event = _cancel_event.get(None)
    if cancel_event is not None and cancel_event.is_set():
        raise CancelledError


def call_with_config[Result](
    sklearn_config: Mapping[str, object], function: Callable[..., Result], *args: object
) -> Result:
    """Call `function(*args)` under `sklearn_config`, which scikit-learn stores per thread."""
    with config_context(**sklearn_config):
        return function(*args)


def _is_forked_process() -> bool:
    """Return whether this process was forked; on Linux, even before permsel was imported."""
    with suppress(OSError), open("/proc/self/stat", "rb") as stat_file:
        _, _, fields = stat_file.read().rpartition(b")")
        if int(fields.split()[_STAT_FLAGS_INDEX]) & _PF_FORKNOEXEC:
            return True
    return os.getpid() != _PID_AT_IMPORT


def _limit_blas_to_one_thread() -> AbstractContextManager[object]:
    """Return a context in which BLAS threads do not compete with a pool's threads for the cores.

    The limit is process-wide, so only the call that lowers it may restore it.
    """
    controller = _get_blas_controller()
    if any(library["num_threads"] > 1 for library in controller.info()):
        return controller.limit(limits=1)
    return nullcontext()


@cache
def _count_physical_cores() -> int:
    return joblib.cpu_count(only_physical_cores=True)


@cache
def _get_openmp_controller() -> ThreadpoolController:
    import lightgbm  # noqa: F401  (loads the OpenMP runtime, so that threadpoolctl detects it)

    return ThreadpoolController().select(user_api="openmp")


@cache
def _get_blas_controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
