"""Real jobs. Starting one costs more than most checks, so each script in jobs/ holds many."""

import re
from pathlib import Path

import pytest

import gradsmith as gs

HERE = Path(__file__).parent


@pytest.mark.parametrize(
    "script, ranks",
    [
        ("sharded_tensors.py", 4),
        ("random_programs.py", 4),
        ("every_operator.py", 2),
        ("collectives.py", 4),
        ("data_parallel.py", 2),
        ("parameter_servers.py", 4),
        ("manual.py", 4),
    ],
)
@pytest.mark.sweep
def test_every_check_passes_in_a_real_job(launch, script, ranks):
    job = launch(ranks, script)
    assert job.returncode == 0, job.stdout + job.stderr
    checks = re.findall(r"(?m)^def (check_\w+)", (HERE / "jobs" / script).read_text())
    assert checks and re.findall(r"passed (\w+)", job.stdout) == checks


@pytest.mark.parametrize(
    "fault, message",
    [
        ("raises", "rank 1 ends the job: ZeroDivisionError"),
        ("exits", "rank 1 has exited without joining it"),
        ("finalizes", "rank 1 has exited without joining it"),
        ("killed", "signal 9"),
        ("stalls", "took over 1 s"),
        ("trainer_forgets_to_close", "rank 0 has exited"),
    ],
)
@pytest.mark.sweep
def test_a_fault_ends_the_job_and_the_last_checkpoint_loads(launch, tmp_path, fault, message):
    job = launch(2, "faults.py", fault, runner=())
    assert job.returncode != 0
    assert message in job.stdout + job.stderr
    assert gs.load(tmp_path / "last.safetensors")["extra"] == {"step": 1}


@pytest.mark.parametrize(
    "example, ranks", [("data_parallel", 2), ("tensor_parallel", 2), ("parameter_server", 3)]
)
@pytest.mark.sweep
def test_an_example_learns(launch, example, ranks):
    job = launch(ranks, HERE.parents[2] / "examples" / f"{example}.py")
    assert job.returncode == 0, job.stdout + job.stderr
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", job.stdout)]
    assert losses[-1] < losses[0] / 2
