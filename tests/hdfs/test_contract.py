"""Hadoop's own tests of a file system, unchanged, against the gateways."""

from harness import run
from hdfs.deployment import Deployment


def test_hadoops_file_system_contract(hdfs: Deployment) -> None:
    command = hdfs.hadoop.java(1, f"-Dtest.build.data={hdfs.hadoop.directory}", "Contract",
                               classes="contract", test_jars=True)
    lines = run(*command, timeout_s=500).text.splitlines()
    print("\n".join(sorted(lines, reverse=True)))
    outcomes = [line.partition(" ")[0] for line in lines]
    print({outcome: outcomes.count(outcome) for outcome in set(outcomes)})
    assert "FAILED" not in outcomes
    assert outcomes.count("SUCCESSFUL") >= 329
