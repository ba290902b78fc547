"""Running work that may crash or hang in a child process, under caps on memory and processor time."""

import faulthandler
import json
import os
import resource
import signal
import tempfile
import traceback
import warnings
from pathlib import Path


def status_bytes(field):
    """A size from the kernel's account of this process, such as `VmRSS`."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024 * next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:"))


def faults(work, items, seconds=20, memory=2 << 30):
    """Calls `work` on each item, and says by item what went wrong: an exception, a panic, a crash or a cap.

    The time is the processor's and for each item, so a busy machine does not matter.
    """
    found, left = {}, list(items)
    while left:
        with tempfile.TemporaryFile("w+") as log, tempfile.TemporaryFile("w+", errors="replace") as errors:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", DeprecationWarning)
                child = os.fork()
            if child == 0:
                try:
                    _serve(work, left, log, errors, seconds, memory)
                finally:
                    os._exit(0)
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            log.seek(0)
            outcomes = [json.loads(line) for line in log]
            if len(outcomes) < len(left):
                errors.seek(0)
                end = f"over {seconds} s" if status == -signal.SIGPROF else f"exit status {status}"
                outcomes.append(f"{end}: {errors.read()[:2000]}")
        found |= {item: fault for item, fault in zip(left, outcomes, strict=False) if fault}
        left = left[len(outcomes) :]
    return found


def _serve(work, items, log, errors, seconds, memory):
    faulthandler.disable()
    os.dup2(errors.fileno(), 2)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_AS, (status_bytes("VmSize") + memory,) * 2)
    for item in items:
        errors.truncate(errors.seek(0))
        signal.setitimer(signal.ITIMER_PROF, seconds)
        try:
            work(item)
            fault = None
        except BaseException:  # noqa: BLE001
            fault = traceback.format_exc()
        # A panic counts even if it was caught.
        errors.seek(0)
        if (printed := errors.read()).count("panicked at"):
            fault = printed[printed.index("panicked at") :][:2000]
        print(json.dumps(fault), file=log, flush=True)
