"""A standalone Spark cluster on loopback: a master and two workers, each in its own process."""

import os
import signal
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

lazy import pyspark
lazy from pyspark.sql import SparkSession


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class SparkCluster:
    def __init__(self, directory, memory="1g"):
        self.directory, self.memory = Path(directory), memory
        self.port = find_free_port()
        self.url = f"spark://127.0.0.1:{self.port}"
        self.processes = []

    def __enter__(self):
        self._start_process("master.Master", "--port", self.port)
        self._wait_for_log("0.log", "I have been elected leader")
        for _ in range(2):
            self.add_worker()
        return self

    def __exit__(self, *_):
        for process in self.processes:
            self.kill(process)

    def add_worker(self):
        work = self.directory / f"worker{len(self.processes)}"
        self._start_process("worker.Worker", "--cores", 1, "--memory", self.memory, "--work-dir", work, self.url)

    def kill(self, process):
        """Kill a process with everything that it started, as a lost machine would."""
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    def session(self, **settings):

        os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
        settings = {
            "spark.executor.memory": self.memory,
            "spark.sql.shuffle.partitions": 4,
            "spark.sql.warehouse.dir": self.directory / "warehouse",
            "spark.ui.enabled": "false",
            "spark.ui.showConsoleProgress": "false",
            "spark.log.level": "ERROR",
            "spark.shuffle.io.retryWait": "1s",
            "spark.shuffle.io.maxRetries": 1,
        } | settings
        config = {name: str(value) for name, value in settings.items()}
        return SparkSession.builder.master(self.url).config(map=config).getOrCreate()

    def _start_process(self, role, *arguments):

        home = Path(pyspark.__file__).parent
        command = [home / "bin/spark-class", f"org.apache.spark.deploy.{role}", "--host", "127.0.0.1"]
        environment = os.environ | {
            "SPARK_HOME": str(home),
            "SPARK_LOCAL_IP": "127.0.0.1",
            "SPARK_MASTER_OPTS": "-Dspark.master.rest.enabled=false",
        }
        with (self.directory / f"{len(self.processes)}.log").open("w") as log:
            self.processes.append(
                subprocess.Popen(
                    [*map(str, [*command, "--webui-port", find_free_port(), *arguments])],
                    env=environment,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
            )

    def _wait_for_log(self, log, text):
        deadline = time.monotonic() + 120
        while text not in (self.directory / log).read_text():
            assert time.monotonic() < deadline, (self.directory / log).read_text()
            time.sleep(0.2)
