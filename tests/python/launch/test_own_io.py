"""Background saves beside a program's own parallel HDF5 and MPI-IO."""

import os
import sys
from pathlib import Path

import pytest
from support.faults import IO_STACKS, injected
from support.programs import cli, cli_json, mpirun

DIRECT = "take the direct writer"


def launch(job, folder, stack="ompio", faults="", variables=None):
    program = [sys.executable, "-m", "mpi4py", Path(__file__).with_name("own_io_jobs.py")]
    env = os.environ | IO_STACKS[stack][0] | (variables or {})
    return mpirun(3, *injected(folder / "run", faults), *program, job, folder, env=env).stderr


@pytest.mark.parametrize("stack", ["ompio", "romio"])
@pytest.mark.parametrize(
    "job",
    [
        "h5py_imported_late",
        "files_opened_between_steps",
        "open_under_another_name",
        "file_opened_before",
    ],
)
def test_a_program_with_io_of_its_own_runs_to_its_end(tmp_path, job, stack):
    said = launch(job, tmp_path, stack, "1 open field.h5 2 sleep500")
    assert said.count(DIRECT) == 1
    assert [one["step"] for one in cli_json("ls", tmp_path / "run")] == list(range(1, 11))
    cli("verify", tmp_path / "run", "--all")


def test_any_other_program_keeps_collective_io(tmp_path):
    assert DIRECT not in launch("nothing", tmp_path)


def test_beside_an_hdf5_without_a_lock_the_call_waits_until_the_files_are_laid_out(tmp_path):
    slow = "0 mkdir 1.partial 1 sleep1000"
    launch("hdf5_without_a_lock", tmp_path, faults=slow, variables={"FAULT_UNSAFE_HDF5": "1"})
    cli("verify", tmp_path / "run")
