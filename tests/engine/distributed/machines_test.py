"""Two ranks that share nothing but a network: each has a namespace and a host name of its own."""

import json
import os
import subprocess

import pytest

from tests.support.environment import require_tool
from tests.support.program import Program

ADDRESSES = ["10.0.0.1", "10.0.0.2"]
# mpirun calls this in place of ssh, with a host and then a command for a shell.
AGENT = """#!/bin/sh
shift
exec ip netns exec {namespace} unshare --uts sh -c 'hostname second && eval "$*"' - "$@"
"""


@pytest.fixture
def namespaces():
    ip = Program(require_tool("ip"))
    names = [f"tilewright-{os.getpid()}-{side}" for side in "ab"]
    if ip("netns", "add", names[0], status=None).returncode != 0:
        pytest.skip("this process may not make network namespaces")
    try:
        ip("netns", "add", names[1])
        ip("-n", names[0], "link", "add", "wire", "type", "veth", "peer", "name", "wire", "netns", names[1])
        for name, address in zip(names, ADDRESSES, strict=True):
            ip("-n", name, "address", "add", f"{address}/24", "dev", "wire")
            for link in ("lo", "wire"):
                ip("-n", name, "link", "set", link, "up")
        yield names
    finally:
        for name in names:
            ip("netns", "delete", name, status=None)


def test_two_ranks_work_across_two_network_namespaces(tilewright, model, namespaces, tmp_path):
    agent = tmp_path / "agent"
    agent.write_text(AGENT.format(namespace=namespaces[1]))
    agent.chmod(0o755)
    job = ["generate", "--model", model, "--prompt", "Hello", "--max-tokens", 16, "--device", "cpu", "--tp", 2]
    mpirun = [require_tool("mpirun"), "--allow-run-as-root", "--bind-to", "none", "--host", ",".join(ADDRESSES)]
    settings = ["--mca", "plm_rsh_agent", agent, "--mca", "btl", "self,tcp", "--mca", "pml", "ob1"]
    command = ["ip", "netns", "exec", namespaces[0], *mpirun, *settings, tilewright.path, *job, "--json"]

    def packets_received():
        shown = subprocess.check_output(["ip", "-n", namespaces[1], "-json", "-stats", "link", "show", "wire"])
        return json.loads(shown)[0]["stats64"]["rx"]["packets"]

    result = Program(require_tool("ip"))(*command[1:], env={"TILEWRIGHT_LOG": "info", "TMPDIR": tmp_path}, timeout=300)
    (across,) = map(json.loads, result.stdout.splitlines())
    (together,) = tilewright.json(*job)
    assert (across["output_ids"], across["logprobs"]) == (together["output_ids"], together["logprobs"])
    assert result.stderr.count("has cpu, which no others use") == 2
    # Each step has two all-reduces.
    assert packets_received() > 2 * 16
