"""What a save asks of the server, by the clients' own counts."""

import re

from jobs import each_of, saver, scripted
from support.faults import MAIN_STACKS
from support.hosts import results

MIB = 1 << 20
FLOATS_IN_MIB = MIB // 4


def counts_of(cluster, mount, words):
    before = cluster.counts(mount)
    cluster.mpirun("h1 h2", *words)
    return cluster.counts(mount) - before


@each_of(mount=["nfs3", "nfs4.2"], stack=MAIN_STACKS, quick=[("nfs4.2", "ompio")])
def test_a_save_takes_no_lock_on_a_data_file(cluster, run, stack):
    trace = "/run/tmp/locks"
    strace = ["strace", "-f", "-y", "-e", "trace=fcntl,flock", "-o", trace]
    output = cluster.mpirun("h1 h2", *strace, *scripted(run, stack, "rows=20000 save:1"))
    assert results(output) == [1], output
    calls = "".join(cluster.run(host, "cat", trace).stdout for host in ("h1", "h2"))
    locked = re.findall(rf"<({run}/.*?)>, (?:F_(?:OFD_)?SETLK|LOCK_)", calls)
    assert locked, "not even the run's own lock was traced"
    # ROMIO locks and unlocks a file to get its size, in the one open that tells a job of ROMIO.
    assert sum(path.endswith(".h5") for path in locked) == (2 if stack == "romio" else 0)


@each_of(mount=["nfs3", "nfs4.2"], stack=MAIN_STACKS, quick=[("nfs4.2", "ompio")])
def test_locks_and_writes_do_not_grow_with_the_tensors_or_the_rounds(cluster, mount, run, stack):
    def counts(name, tensors, **options):
        sizes = [(32 * FLOATS_IN_MIB // tensors + 1, tensors)]
        return counts_of(cluster, mount, saver(f"{run}-{name}", stack, sizes, **options))

    few = counts("few", 4)
    for more in counts("tensors", 500), counts("rounds", 4, budget_bytes=16 * MIB):
        assert more["LOCK"] <= few["LOCK"] + 2, (few, more)  # One may have had to be tried again.
        assert more["WRITE"] <= 1.25 * few["WRITE"], (few, more)


@each_of(
    mount=["nfs3", "nfs4.2"], stack=MAIN_STACKS, quick=[("nfs3", "ompio"), ("nfs4.2", "romio")]
)
def test_saves_read_at_most_a_hundredth_of_what_they_write(cluster, mount, run, stack):
    sizes = [(2 * FLOATS_IN_MIB + 1, 6), (1001, 40)]
    counts = counts_of(cluster, mount, saver(run, stack, sizes, saves=3, keep_last=2))
    assert counts["bytes written"] >= 36 * MIB
    assert counts["bytes read"] <= counts["bytes written"] / 100, counts


@each_of(mount=["nfs3", "nfs4.2"], stack=MAIN_STACKS, quick=[("nfs4.2", "ompio")])
def test_reading_a_save_back_takes_at_most_two_calls_for_a_mib(cluster, mount, run, stack):
    words = saver(run, stack, [(16 * FLOATS_IN_MIB, 2)], read_back_all=True)
    counts = counts_of(cluster, mount, words)
    assert counts["bytes read"] >= 32 * MIB, "it was read from the hosts' caches"
    assert counts["READ"] <= 2 * 32, counts
