"""Open MPI and Gloo, each with four ranks that check their results."""

import pytest

RANKS = 4
MPI_VALUES = sum(16**n for n in range(5))
# Debian's configuration turns ofi and ucx off, and Open MPI takes UCX by itself only on Mellanox cards.
MPI_OPTIONS = {
    "auto": "--mca pml cm --mca mtl ofi --mca mtl_ofi_provider_include verbs;ofi_rxm",
    "roce": "--mca pml ucx --mca opal_common_ucx_devices any -x UCX_TLS=rc_verbs,ud_verbs,self",
}


@pytest.mark.parametrize("protocol", MPI_OPTIONS, ids=["ofi", "ucx"])
def test_open_mpi(on_path, scratch, protocol):
    cluster = on_path(protocol)
    mpirun = ["mpirun.openmpi", "-n", RANKS, "--oversubscribe", "--mca", "btl", "self"]
    output = cluster.a.run(*mpirun, *MPI_OPTIONS[protocol].split(), cluster.program("mpi_collectives"),
                           env={"TMPDIR": str(scratch)}).stdout
    values = MPI_VALUES * (1 + RANKS) * RANKS
    assert f"{RANKS} ranks: {values} of {values} values are right" in output
    # The all-to-all brings each rank a share from every other, and the allreduce at least one more.
    assert sum(figure >= RANKS * MPI_VALUES * 8 for figure in cluster.counted("in")) == RANKS


def test_gloo(cluster, scratch):
    ranks = [host.start(cluster.program("gloo_allreduce"), rank, RANKS, scratch)
             for rank, host in enumerate([cluster.a, cluster.b] * 2)]
    sums = 3 * 2**18
    for rank in ranks:
        assert rank.wait().stdout == f"{sums} of {sums} sums are right\n"
    cluster.assert_each(RANKS, "peer_write", at_least=sums * 8)
