"""conda-forge's Open MPI and MPICH, across two hosts. They bring their own UCX, libfabric and rdma-core."""

import subprocess

import pytest

from apps.cluster import Cluster
from support.stage import BUILD, SOURCE

pytestmark = pytest.mark.long
VALUES = sum(16**n for n in range(5)) * 3 * 2

# As ssh does, it starts the command on the other host with a fresh environment.
SSH = """#!/bin/sh
while [ "${{1#-}}" != "$1" ]; do shift; done
shift
exec ip netns exec {namespace} unshare --uts env -i HOME="$HOME" PATH="$PATH" sh -c "hostname other; $*"
"""


def compile_for(prefix, scratch, source, *libraries):
    program = scratch / source.stem
    subprocess.run(["cc", "-xc", source, "-o", program, f"-I{prefix}/include", f"-L{prefix}/lib", *libraries,
                    f"-Wl,-rpath,{prefix}/lib,--allow-shlib-undefined"], check=True)
    return program


@pytest.mark.parametrize("name, protocol", [
    ("openmpi", "roce"), ("openmpi", "auto"), ("mpich", "roce"), ("mpich", "auto")])
def test_two_hosts(network, scratch, name, protocol):
    prefix = BUILD / ".conda" / name
    program = compile_for(prefix, scratch, SOURCE / "tests/apps/mpi_collectives.c", "-lmpi")
    ssh = scratch / "ssh"
    ssh.write_text(SSH.format(namespace=network.b.namespace))
    ssh.chmod(0o755)
    cluster = Cluster.on(network, protocol, "auto")
    hosts = f"{network.a.address},{network.b.address}"
    if name == "mpich":
        options = f"-launcher ssh -launcher-exec {ssh} -iface veth0 -hosts {hosts}"
        if protocol == "auto":
            options += " -genv MPIR_CVAR_CH4_NETMOD ofi -genv FI_PROVIDER verbs"
            options += " -genv MPIR_CVAR_CH4_OFI_ENABLE_DATA 0"
    else:
        options = f"--allow-run-as-root --prtemca plm_ssh_agent {ssh} --host {hosts} --bind-to none "
        options += f"$({network.a.weft} env --format mpirun) "
        options += ("--mca pml ucx --mca opal_common_ucx_devices any" if protocol == "roce"
                    else "--mca pml cm --mca mtl ofi --mca mtl_ofi_provider_include verbs "
                         "--mca mtl_ofi_tag_mode ofi_tag_1")
    output = cluster.a.run("sh", "-c", f"{prefix}/bin/mpirun -n 2 {options} {program}", user=0,
                           env={"TMPDIR": str(scratch)}, timeout=90).stdout
    assert f"2 ranks: {VALUES} of {VALUES} values are right" in output
    assert sum(figure >= 8 * 2**16 for figure in cluster.counted("in")) == 2


def test_a_program_writes_its_own_cm_events(host, scratch):
    """rdma-core has these calls from release 60 on."""
    program = compile_for(BUILD / ".conda/mpich", scratch, SOURCE / "tests/apps/own_cm_events.c.in",
                          "-lrdmacm")
    assert host.run(program, user=0).stdout == "RDMA_CM_EVENT_USER 7 0x1122334455667788\n1 address\n"
