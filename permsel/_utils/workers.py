"""Run tasks on the workers of the active joblib backend."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from functools import partial

import joblib
from joblib.parallel import get_active_backend
from sklearn import get_config
from sklearn.utils.parallel import Parallel, delayed

from permsel._utils.threads import call_with_config, get_thread_count, is_inside_joblib_task

# A task is called as `task(shared_data, n_threads)`.
type Task[SharedData, Result] = Callable[[SharedData, int], Result]

# Per call of `run_tasks`. If Dask loses the data more often, the tasks are crashing the workers.
_MAX_RESENDS = 3


class WorkerPool[SharedData]:
    """Run tasks that all read `shared_data` on the active joblib backend.

    `is_active` is False if the caller should run the tasks in its own process instead, and
    `n_workers` is the number of tasks that the backend runs concurrently.
    """

    def __init__(
        self, shared_data: SharedData, n_jobs: int | None, prefer_threads: bool = False
    ) -> None:
        backend, _ = get_active_backend(prefer="threads" if prefer_threads else None)
        self._shared_data = shared_data
        self._n_jobs = n_jobs
        self._return_as = "generator" if backend.supports_return_generator else "list"
        self._dask_client = getattr(backend, "client", None)
        self._scattered_data = None  # The Dask future of `shared_data`, once it is scattered.

        # An enclosing joblib loop is the only level of parallelism, and a caller that prefers
        # threads has its own thread pool.
        uses_threads = prefer_threads and getattr(backend, "uses_threads", False)
        is_local = is_inside_joblib_task() or uses_threads
        self.n_workers = 1 if is_local else joblib.effective_n_jobs(n_jobs)
        self.is_active = not is_local and (self.n_workers > 1 or self._dask_client is not None)

    def run_tasks[Result](self, tasks: Sequence[Task[SharedData, Result]]) -> Iterator[Result]:
        """Run `tasks`, and return an iterator over their results in order."""
        if self._dask_client is not None:
            return self._run_on_dask(
                [partial(call_with_config, get_config(), task) for task in tasks]
            )
        parallel = Parallel(self._n_jobs, return_as=self._return_as, batch_size=1)
        # `delayed` copies a function's lazy annotations, which the standard pickler rejects. A
        # partial object has none.
        calls = (delayed(partial(_run_task, task))(self._shared_data) for task in tasks)
        return iter(parallel(calls))

    def _run_on_dask[Result](self, tasks: Sequence[Task[SharedData, Result]]) -> Iterator[Result]:
        """Run `tasks` with one thread each, and scatter the shared data again if Dask loses it.

        Dask drops replicas of scattered data, and cancels the tasks if the last replica is lost
        with its worker. joblib's Dask backend is no substitute: with `scatter=` it then raises
        `FutureCancelledError`, and without it, it serializes the data in every call (65 times
        instead of 2, for 5 calls of 5 tasks).
        """
        client = self._dask_client
        assert client is not None
        n_completed = 0
        n_resends = 0
        while n_completed < len(tasks):
            if self._scattered_data is None:
                (self._scattered_data,) = client.scatter(
                    [self._shared_data], broadcast=True, hash=False
                )
            try:
                futures = [
                    client.submit(task, self._scattered_data, 1, pure=False)
                    for task in tasks[n_completed:]
                ]
                for future in futures:
                    yield future.result()
                    n_completed += 1
            except CancelledError:
                self._scattered_data = None
                if n_resends == _MAX_RESENDS:
                    raise
                n_resends += 1


def _run_task[SharedData, Result](
    task: Task[SharedData, Result], shared_data: SharedData
) -> Result:
    """Run `task` with the thread count of the current worker."""
    return task(shared_data, get_thread_count())
