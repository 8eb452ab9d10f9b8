"""Run the manual's sh, sql and python blocks, page by page, in a directory where the demo has run."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

import rulescore
from rulescore.cli.main import build_root_command
from rulescore.demo import store

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```(sh|sql|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if BLOCK.search(page.read_text())]


@pytest.fixture(scope="session")
def demo_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("demo")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        rulescore.connect("rules.duckdb").demo()
    return directory


def run_page(page, database):
    variables, block_count = {}, 0
    for language, code in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(code, variables)
        elif language == "sql":
            result = rulescore.connect(database).sql(code)
            assert result.table is None or len(result), f"No rows from:\n{code}"
        else:
            for line in re.sub(r"\\\n", "", code).splitlines():
                words = shlex.split(line, comments=True)
                if words and words[0] == "rulescore":
                    build_root_command().main(words[1:], standalone_mode=False)
        block_count += 1
    return block_count


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_of_a_page_run(page, demo_directory, tmp_path, monkeypatch):
    shutil.copytree(demo_directory, tmp_path, dirs_exist_ok=True)
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("RULESCORE_DB", raising=False)
    assert run_page(page, "rules.duckdb")


def test_the_cookbook_runs_on_postgres(postgres_database, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RULESCORE_DB", postgres_database)
    monkeypatch.setattr(store, "CUSTOMERS", store.CUSTOMERS[:400])  # The queries need only some rows.
    rulescore.connect().demo()
    assert run_page(ROOT / "docs/sql.md", postgres_database)


def test_links_between_pages_resolve():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
