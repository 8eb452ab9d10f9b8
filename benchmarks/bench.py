"""What the comparisons share: data, databases, and the table of results."""

import uuid
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import rulescore
from benchmarks.measure import Timing, measure
from benchmarks.workloads import Data, Mining
from tests.support.postgres_server import PostgresServer


@dataclass
class Bench:
    data: Data
    repeats: int
    resources: ExitStack
    databases: dict[str, str] = field(default_factory=dict)
    servers: dict[str, list[int]] = field(default_factory=dict)
    created: set[tuple[str, str]] = field(default_factory=set)

    def get_database(self, engine: str) -> str:
        """The one that the comparisons share."""
        if engine not in self.databases:
            self.databases[engine] = self.create_database(engine)
        return self.databases[engine]

    def create_database(self, engine: str) -> str:
        name = f"bench_{uuid.uuid4().hex}"
        if engine == "DuckDB":
            return str(self.data.scratch / f"{name}.duckdb")
        rulescore.connect(self._postgres).sql(f"create database {name} owner analyst")
        return self._postgres.replace("postgres@/postgres", f"analyst@/{name}")

    @cached_property
    def _postgres(self) -> str:
        """A server with the stock configuration, and an ordinary role."""
        server = self.resources.enter_context(PostgresServer(options=""))
        self.servers["PostgreSQL"] = [int((server.directory / "data/postmaster.pid").read_text().split()[0])]
        rulescore.connect(server.url).sql("create role analyst login")
        return str(server.url)

    def ensure_dataset(self, engine: str, data: str) -> str:
        if (engine, data) not in self.created:
            rs = rulescore.connect(self.get_database(engine))
            rs.load(self.data.get_path(data), name=data, item="item", basket="basket")
            self.created.add((engine, data))
        return data

    def ensure_model(self, engine: str, mining: Mining) -> str:
        name = str(mining)
        if (engine, name) not in self.created:
            rs = rulescore.connect(self.get_database(engine))
            rs.mine(self.ensure_dataset(engine, mining.data), model=name, **get_mining_options(mining))
            self.created.add((engine, name))
        return name

    def time(
        self, engine: str, implementation: Callable[..., Any], *arguments: Any, timeout_seconds: float = 3600
    ) -> Timing:
        return measure(
            implementation,
            *arguments,
            repeats=self.repeats,
            servers=self.servers.get(engine, ()),
            timeout_seconds=timeout_seconds,
        )

    def print_heading(self, title: str, columns: Sequence[str] = ()) -> None:
        columns = columns or ["Work", "Method", "Wall s", "CPU s", "Peak MB", "rulescore is faster by", "Answers"]
        print(f"\n### {title}\n\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}", flush=True)

    def print_row(self, *cells: object) -> None:
        print(
            f"| {' | '.join(format_figure(each) if isinstance(each, float) else str(each) for each in cells)} |",
            flush=True,
        )

    def print_our_timing(self, work: str, timing: Timing, answer: str, method: str = "**rulescore**") -> None:
        self.print_row(work, method, timing.wall, timing.cpu, timing.peak_mb, "", answer)

    def print_peer_timing(
        self, work: str, name: str, timing: Timing, ours: Timing, agrees: bool | None, share: float = 1
    ) -> None:
        """A peer that did only a share of the work has its times scaled up to the whole."""
        if timing.finished and agrees is False:
            raise AssertionError(f"{name} disagrees with rulescore on {work}")
        ratio = timing.wall / share / ours.wall
        over = "" if timing.finished else "over "
        answer = "stopped" if over else "agree" if agrees else "not comparable"
        name += f", on {share:.2%} of the customers" if share < 1 else ""
        wall, cpu = (over + format_figure(seconds / share) for seconds in (timing.wall, timing.cpu))
        self.print_row("", name, wall, cpu, timing.peak_mb, f"{over}{format_figure(ratio)}×", answer)


def get_mining_options(mining: Mining) -> dict[str, Any]:
    return {name: value for name, value in asdict(mining).items() if name != "data"}


def format_figure(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:.1f}" if number >= 10 else f"{number:.2f}"
