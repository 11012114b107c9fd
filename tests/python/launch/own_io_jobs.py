"""Programs that use parallel HDF5 or MPI-IO themselves, beside background saves."""

import sys
from pathlib import Path

import numpy as np
from mpi4py import MPI
from mpi4py.MPI import File

import shardkeep as sk

WORLD = MPI.COMM_WORLD
WRITING = MPI.MODE_CREATE | MPI.MODE_WRONLY
FIELD = np.zeros(1000)
STATE = {"field": sk.Shard(FIELD, (1000 * WORLD.size,), (1000 * WORLD.rank,))}


def simulate(folder, write_output):
    with sk.Checkpointer(folder / "run", every_steps=1, timeout_seconds=15) as ckpt:
        for step in range(1, 11):
            FIELD[:] = step
            ckpt.step(STATE, step)
            for _ in range(3):
                write_output()
        ckpt.finish(STATE)


def write_with_h5py(folder):
    import h5py

    with h5py.File(folder / "output.h5", "w", driver="mpio", comm=WORLD) as file:
        values = file.create_dataset("field", (WORLD.size, 1000), "f8")
        with values.collective:
            values[WORLD.rank] = FIELD


def open_output(folder):
    return File.Open(WORLD, str(folder / "output"), WRITING)


def write_to(file):
    file.Set_view(WORLD.rank * FIELD.nbytes)
    file.Write_all(FIELD)


def nothing(folder):
    simulate(folder, WORLD.Barrier)


def h5py_imported_late(folder):
    simulate(folder, lambda: write_with_h5py(folder))


def files_opened_between_steps(folder):
    def write():
        file = open_output(folder)
        write_to(file)
        file.Close()

    simulate(folder, write)


def open_under_another_name(folder):
    open_file = File.Open
    simulate(folder, lambda: open_file(WORLD, str(folder / "output"), WRITING).Close())


def file_opened_before(folder):
    file = open_output(folder)
    simulate(folder, lambda: write_to(file))
    file.Close()


def hdf5_without_a_lock(folder):
    write_with_h5py(folder)
    with sk.Checkpointer(folder / "run", overlap=True) as ckpt:
        ckpt.save_async(STATE, 1)
        assert list(folder.glob("run/versions/*/field.h5")), "HDF5 may still be in use"
        ckpt.fence()


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]))
