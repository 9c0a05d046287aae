"""Report the model fits of a selection to a progress bar and to scikit-learn's callbacks."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from itertools import count

from sklearn.callback import CallbackSupportMixin
from tqdm import tqdm


@contextmanager
def track_progress(
    max_fits: int, verbose: bool, estimator: CallbackSupportMixin
) -> Iterator[Callable[[], object]]:
    """Yield a function to call after each model fit. Only `verbose` shows a progress bar.

    For the callbacks of `estimator`, each of the first `max_fits` fits is a subtask.
    """
    root_task = estimator._init_callback_context(max_subtasks=max_fits)
    root_task.call_on_fit_task_begin(estimator=estimator)
    fit_indices = count()

    def record_fit() -> None:
        if progress_bar is not None:
            progress_bar.update()
        if next(fit_indices) < max_fits:
            task = root_task.subcontext(task_name="fit-model")
            task.call_on_fit_task_begin(estimator=estimator)
            task.call_on_fit_task_end(estimator=estimator)

    # Even tqdm(disable=True) starts a monitor thread.
    with tqdm(total=max_fits, unit="fit") if verbose else nullcontext() as progress_bar:
        yield record_fit
        if progress_bar is not None:
            progress_bar.total = progress_bar.n  # Rescue usually needs fewer than `max_fits`.
    root_task.call_on_fit_task_end(estimator=estimator)
