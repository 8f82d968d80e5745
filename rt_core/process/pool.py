"""One way to spread jobs: over this machine's cores, or over a Dask cluster.

In both, a thread hands each job to a process of its own, because jobs seed the global random generators.
loky does not serve: it cannot start inside a Dask worker, its helpers import a `signal.py` from the working folder,
and Ctrl-C while it starts prints tracebacks.
"""

import base64
import os
import socket
import sys
import threading
import traceback
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from importlib.metadata import version
from queue import SimpleQueue
from typing import Any, TypeVar

import cloudpickle
import psutil
from threadpoolctl import threadpool_limits

from qube_rt.rt_core.errors import DeviceError, InputError, whole_number
from qube_rt.rt_core.io.user_code import MODULE_PREFIX, describe
from qube_rt.rt_core.process.helper import WAKE_INTERVAL, HelperProcess, serve

Result = TypeVar("Result")

MAX_WORKERS, MAX_PENDING = 1024, 2048
CLUSTER_TIMEOUT = 30.0
_thread = threading.local()  # holds the worker `process` that this thread feeds


def count_workers(workers: int | None, scheduler: str | None, useful: int) -> int:
    """How many workers to use. The default is one for each core, up to the number that is `useful`."""
    if scheduler and workers is not None:
        raise InputError("give either --workers or --scheduler: a cluster has its own workers")
    cores = psutil.cpu_count() or 1
    if sys.platform == "linux":
        cores = len(os.sched_getaffinity(0))
    wanted = cores if workers is None else whole_number("workers", workers, 1, MAX_WORKERS)
    return MAX_WORKERS if scheduler else max(1, min(wanted, useful) if workers is None else wanted)


def pack(thing: object, name: str) -> bytes:
    """Pickle `thing` for another process, with the code of a user's file inside. Errors call it `name`."""
    for module in [module for key, module in sys.modules.items() if key.startswith(MODULE_PREFIX)]:
        cloudpickle.register_pickle_by_value(module)
    try:
        return bytes(cloudpickle.dumps(thing))
    except Exception as error:
        message = f"{name} cannot be sent to another process ({describe(error)}). Use --workers 1"
        raise InputError(message) from None


def spread(
    jobs: Iterable[Callable[[], Result]], workers: int, scheduler: str | None
) -> Generator[Result, None, None]:
    """Yield each job's result, in order. One worker means this process. Closing it cancels the jobs left."""
    if workers == 1:
        yield from map(_on_one_thread, jobs)
        return
    pending: deque[Future[Result]] = deque()
    own_version = version("qube-rt")
    with _cluster(scheduler) if scheduler else _cores(workers) as executor:
        for job in jobs:
            pending.append(executor.submit(_work, own_version, pack(job, "the job")))
            if len(pending) >= min(MAX_PENDING, 4 * workers):
                yield _result(pending.popleft())
        while pending:
            yield _result(pending.popleft())


def _result(future: Future[Result]) -> Result:
    while not future.done():
        wait([future], WAKE_INTERVAL)
    return future.result()


def _on_one_thread(job: Callable[[], Result]) -> Result:
    """The number of threads changes how BLAS rounds, so every job gets one, wherever it runs."""
    with threadpool_limits(1):
        return job()


def _work(sender_version: str, packed: bytes) -> Any:
    if sender_version != version("qube-rt"):
        raise InputError(
            f"a worker has qube-rt {version('qube-rt')}, not {sender_version}. Install the same on each"
        )
    _thread.process = getattr(_thread, "process", None) or HelperProcess("worker", __name__, {})
    try:
        answer = _thread.process.ask(base64.b64encode(packed) + b"\n")
        result, error = cloudpickle.loads(base64.b64decode(answer))
    except DeviceError:
        _thread.process.close()
        _thread.process = None
        raise
    if error:
        raise error
    return result


def _take_jobs(link: socket.socket) -> None:
    def listen() -> None:
        with suppress(OSError):
            for line in link.makefile("rb"):
                lines.put(line)
        os._exit(0)  # the parent has gone, and a job may never end

    os.dup2(2, 1)  # a controller's prints would fill the pipe
    sys.stdout = sys.stderr
    lines: SimpleQueue[bytes] = SimpleQueue()
    threading.Thread(target=listen, daemon=True).start()
    while line := lines.get():
        try:
            job = cloudpickle.loads(base64.b64decode(line))
            answer: tuple[object, Exception | None] = _on_one_thread(job), None
        except ImportError as error:
            answer = None, InputError(f"a worker lacks what the job imports: {error}")
        except Exception as error:
            error.add_note(traceback.format_exc())
            answer = None, error
        link.sendall(base64.b64encode(cloudpickle.dumps(answer)) + b"\n")


@contextmanager
def _cores(workers: int) -> Iterator[Executor]:
    started: list[HelperProcess] = []
    closing = threading.Event()

    def start() -> None:
        _thread.process = HelperProcess("worker", __name__, {})
        started.append(_thread.process)
        if closing.is_set():
            _thread.process.kill()

    executor = ThreadPoolExecutor(workers, initializer=start)
    try:
        yield executor
    finally:
        executor.shutdown(wait=False, cancel_futures=True)
        closing.set()
        for worker in started:
            worker.kill()
        executor.shutdown()
        for worker in started:
            worker.close()


@contextmanager
def _cluster(address: str) -> Iterator[Executor]:
    """The scheduler gives a dead worker's jobs to another."""
    try:
        import distributed
    except ImportError:
        message = '--scheduler needs Dask. From the clone, install it with: pip install ".[dask]"'
        raise InputError(message) from None
    try:
        client: Any = distributed.Client(address, timeout=CLUSTER_TIMEOUT / 3, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"no Dask scheduler answers at {address}: {error}") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=CLUSTER_TIMEOUT)
        except TimeoutError:
            message = f"the cluster at {address} has no workers. Start one: dask worker {address}"
            raise DeviceError(message) from None
        try:
            yield client.get_executor(pure=False)
        except (distributed.KilledWorker, CancelledError) as error:
            raise DeviceError(f"the cluster lost a job: {error}") from None


if __name__ == "__main__":
    serve(lambda settings: _take_jobs)
