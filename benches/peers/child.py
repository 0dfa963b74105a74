"""Run a program that prints JSON, within a time limit."""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

from memory import RSS_UNIT

Report = dict[str, Any]


def wait(child: subprocess.Popen[bytes]) -> int:
    """Returns its peak RSS in bytes, which Windows does not give."""
    if sys.platform == "win32":
        child.wait()
        return 0
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    return usage.ru_maxrss * RSS_UNIT


def run(command: list[str], threads: int, timeout: float) -> Report:
    """What it printed (under `items`, if that is a list), its seconds and peak RSS, and why it failed if it did."""
    if timeout < 1:
        return {"failed": "no time was left"}
    env = os.environ | dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], str(threads))
    env |= {"PYTHONPATH": os.pathsep.join(filter(None, [str(Path(__file__).parent), env.get("PYTHONPATH")]))}
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # they can hold NumPy to older instructions
        env.pop(name, None)
    with tempfile.TemporaryFile("w+", encoding="utf-8") as out, tempfile.TemporaryFile("w+", errors="replace") as err:
        start, child = time.monotonic(), subprocess.Popen(command, stdout=out, stderr=err, env=env)
        limit = threading.Timer(timeout, child.kill)
        limit.daemon = True
        limit.start()
        usage = {"peak_rss": wait(child), "wall_seconds": time.monotonic() - start}
        limit.cancel()
        out.seek(0)
        err.seek(0)
        text, log = out.read(), err.read()
    try:
        printed = json.loads(text)
        report = (printed if isinstance(printed, dict) else {"items": printed}) | usage
    except ValueError:
        report = {"failed": "its output is not JSON", "log": text[-8000:]}
    if child.returncode:
        errors = [line for line in log.splitlines() if "error:" in line.lower()] or [f"exit status {child.returncode}"]
        report |= {
            "failed": "timed out" if usage["wall_seconds"] >= timeout else errors[-1].strip(),
            "log": log[-8000:],
        }
    return report
