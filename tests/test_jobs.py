"""Slides side by side: on this machine's cores, and on a Dask cluster of two worker processes."""

import json
import os
import re
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from conftest import command, contents, step

from lib import jobs
from lib.errors import InputError
from lib.messages import say
from lib.phantoms.kidney import write_kidneys
from lib.phantoms.liver import write_livers
from lib.run import Run
from lib.sheet import Entry, write_sheet


def test_slides_are_under_way_together_and_are_reported_in_order(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(jobs, "CORE_COUNT", 3)
    entries, all_begun = [Entry(Path(name), name=name) for name in "xyz"], threading.Barrier(3, timeout=60)

    def work(entry):
        say(f"note on {entry.name}")
        all_begun.wait()
        if entry.name == "y":
            raise InputError("it is bad")
        return "fine"

    slides = jobs.Jobs(Run(tmp_path), entries)
    assert slides.for_each(entries, work) == {"x": "fine", "z": "fine"}
    assert capsys.readouterr() == ("note on x\nx: fine\nnote on y\nnote on z\nz: fine\n", "error: y: it is bad\n")
    assert slides.failed == [entries[1]]


@pytest.fixture
def cluster(tmp_path_factory):
    """Its address and its workers. They start elsewhere, and know nothing of histoscout."""
    distributed = pytest.importorskip("distributed")
    folder, processes = tmp_path_factory.mktemp("cluster"), []

    def start(role, *args):
        arguments = [sys.executable, "-m", f"distributed.cli.dask_{role}", "--host", "127.0.0.1", *args]
        arguments += ["--no-dashboard", "--dashboard-address", "127.0.0.1:0", "--scheduler-file", "scheduler.json"]
        processes.append(subprocess.Popen(arguments, cwd=folder, stderr=subprocess.DEVNULL))

    try:
        start("scheduler", "--port", "0")
        for _ in range(2):
            start("worker", "--nthreads", "1", "--no-nanny")
        with distributed.Client(scheduler_file=str(folder / "scheduler.json"), timeout=120) as client:
            client.wait_for_workers(2, timeout=120)
            yield client, json.loads((folder / "scheduler.json").read_text())["address"]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def without_times(text):
    return re.sub(r"[\d.]+ s\b|\S*/run\b", "", text)


def test_the_cluster_writes_what_this_machine_does_though_a_worker_is_killed(tmp_path, cluster, monkeypatch):
    client, address = cluster
    monkeypatch.chdir(tmp_path)  # all paths are relative, and mean nothing where the workers are
    write_kidneys(Path("kidneys"), 6, (3000, 2400))
    write_sheet(Path("livers.csv"), write_livers(Path("livers"), 1, (2400, 2000)))
    steps = [
        (1, "liver", "--study", "liver", "--slides", "livers.csv"),
        (2, "liver"),
        (6, "liver", "--use", "annotations"),
        (1, "kidney", "--study", "glomeruli", "--slides", "kidneys"),
        (4, "kidney", "--model", "glomeruli"),
        (6, "kidney"),
    ]
    for number, name, *options in steps:
        expected = step(number, f"here/{name}/run", *options).stdout
        arguments = command(number, f"there/{name}/run", *options, "--scheduler", address)
        with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as process:
            if number == 4:
                kill_a_busy_worker(client, process)
            printed = process.stdout.read()
        assert process.returncode == 0
        assert number == 4 or without_times(printed) == without_times(expected)
    assert len(client.nthreads()) == 1
    here, there = contents(Path("here")), contents(Path("there"))
    assert here.keys() == there.keys()
    assert [name for name in here if here[name] != there[name]] == []


def kill_a_busy_worker(client, process):
    pids = client.run(os.getpid)
    while not (busy := [worker for worker, tasks in client.processing().items() if tasks]):
        assert process.poll() is None
        time.sleep(0.01)
    os.kill(pids[busy[0]], 9)


def test_a_bad_slide_fails_alone_on_the_cluster_and_other_code_there_is_refused(tmp_path, cluster):
    client, address = cluster
    write_kidneys(tmp_path / "slides", 2, (2000, 1600))
    (tmp_path / "slides" / "broken.svs").write_text("no slide")
    options = "--model", "glomeruli", "--slides", tmp_path / "slides", "--scheduler", address
    result = step(4, tmp_path / "run", *options, fails=True)
    assert result.stderr.splitlines()[1:] == ["1 of 3 slides failed: broken"]
    assert len(list(tmp_path.glob("run/detections/*.geojson"))) == 2
    client.run(exec, "import sys; 'lib' in sys.modules and setattr(sys.modules['lib'], 'code_digest', 'old')")
    assert "restart them" in step(4, tmp_path / "run", *options, fails=True).stderr
