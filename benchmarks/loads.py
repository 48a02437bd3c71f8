"""Larger loads from smaller ones, and what a whole process costs."""

import contextlib
import json
import re
import struct
import subprocess
import sys
import threading
import time
import urllib.request
from pathlib import Path

import psutil
import workload


def make(file, traces, seed=1, batch=512):
    """Write the workload, and give its right answers."""
    words = ["make", file, "--traces", traces, "--seed", seed, "--batch", batch]
    return json.loads(subprocess.check_output([sys.executable, workload.__file__, *map(str, words)]))


def renewed(body, copy, later_ns=0):
    """A request of the workload under other trace ids. Different copies share no trace."""
    if body.startswith(b"{"):
        return re.sub(rb'"traceId":"....', b'"traceId":"%04x' % copy, body)
    request = workload.ExportTraceServiceRequest.FromString(body)
    for span in request.resource_spans[0].scope_spans[0].spans:
        span.trace_id = copy.to_bytes(4) + span.trace_id[4:]
        span.start_time_unix_nano += later_ns
        span.end_time_unix_nano += later_ns
    return request.SerializeToString()


def multiply(source, target, copies):
    with Path(target).open("wb") as out:
        for copy in range(copies):
            for original in workload.bodies_of(source):
                body = renewed(original, copy)
                out.write(body if body.startswith(b"{") else struct.pack(">I", len(body)) + body)


def post(url, body, *, as_json=False):
    """Send an export request, again and again until it is acknowledged."""
    request = urllib.request.Request(url, body, {"Content-Type": f"application/{'json' if as_json else 'x-protobuf'}"})
    for _ in range(600):
        with contextlib.suppress(OSError), urllib.request.urlopen(request, timeout=60):
            return
        time.sleep(0.1)
    raise SystemExit("a request was never acknowledged")


def cpu_seconds(process):
    root = psutil.Process(process.pid)
    return sum(sum(each.cpu_times()[:2]) for each in [root, *root.children(recursive=True)])


@contextlib.contextmanager
def watched(process):
    """A list that gains the megabytes which the process and its children hold, ten times a second."""
    samples, done = [0], threading.Event()

    def watch():
        while not done.wait(0.1):
            with contextlib.suppress(psutil.NoSuchProcess):
                samples.append(sum(each.memory_info().rss for each in [root, *root.children(recursive=True)]) // 10**6)

    root = psutil.Process(process.pid)
    threading.Thread(target=watch, daemon=True).start()
    try:
        yield samples
    finally:
        done.set()


def timed(*words, **options):
    """Run a command. Gives its seconds, its peak megabytes, its exit code and its output."""
    began = time.perf_counter()
    process = subprocess.Popen(list(map(str, words)), stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, **options)
    with watched(process) as memory:
        out = process.communicate()[0]
    return time.perf_counter() - began, max(memory), process.returncode, out


def percentile(values, share):
    return sorted(values)[min(len(values) - 1, int(len(values) * share))]
