"""People are estimated from cookies, on cases with known answers and on simulated people."""

import hashlib
import itertools
import json
import random
from datetime import date, datetime, timedelta

import psycopg
import pyarrow as pa
import pyarrow.csv
import pytest

from rulescore.errors import RulescoreError
from tests.support.helpers import get_column


def build_log(rows):
    return pa.table(dict(zip(("cookie", "time", "user"), zip(*rows, strict=True), strict=True)))


def simulate_visits(seed, person_count, registered=0.3, start=datetime(2025, 1, 1)):
    """Four weeks of visits by people with several machines and browsers, who keep, delete or never store cookies."""
    draw, numbers = random.Random(seed), itertools.count()
    for person in range(person_count):
        user = f"u{person}" if draw.random() < registered else None
        browser_count = draw.choice([1, 1, 2, 3]) * draw.choice([1, 1, 1, 2])
        loss_probability = draw.choices([0, 0.2, 1], [70, 25, 5])[0]
        cookies = {}
        for hour in sorted(draw.sample(range(28 * 24), min(60, 1 + int(draw.expovariate(1 / 4))))):
            browser = draw.randrange(browser_count)
            if browser not in cookies or draw.random() < loss_probability:
                cookies[browser] = f"{seed}-{next(numbers)}"
            yield cookies[browser], start + timedelta(hours=hour), user


def hash_cookies(rows, bits):
    return [(int(hashlib.md5(cookie.encode()).hexdigest(), 16) % 2**bits, *rest) for cookie, *rest in rows]


@pytest.fixture
def visitors(rs, database, tmp_path):
    """Put the rows in a table, so that the database itself does the counting."""

    def estimate_visitors(rows, **options):
        rs.sql("drop table if exists log")
        kind = "bigint" if isinstance(rows[0][0], int) else "text"
        rs.sql(f'create table log (cookie {kind}, "time" timestamp, "user" text)')
        pyarrow.csv.write_csv(build_log(rows), tmp_path / "log.csv")
        if database.startswith("postgres"):
            with psycopg.connect(database) as pg, pg.cursor().copy("copy log from stdin (format csv, header)") as copy:
                copy.write((tmp_path / "log.csv").read_bytes())
        else:
            rs.sql(f"copy log from '{tmp_path / 'log.csv'}' (header)")
        return rs.visitors("log", **options)

    return estimate_visitors


def test_expiry_explains_2_21_of_2_5_cookies_and_leaves_1_29(visitors):
    users = ["ann"] * 2 + ["bob"] * 3 + [None] * 20
    rows = [(f"c{number}", datetime(2025, 1, 31), user) for number, user in enumerate(users)]
    result = visitors([*rows, ("c0", datetime(2025, 1, 1), None)], expiry_days=14)
    (row,) = result
    assert (row["period"], row["cookies"], row["seen_once"], row["registered"]) == (date(2025, 1, 1), 25, 24, 2)
    assert (row["cookies_per_person"], row["people"]) == (2.5, 10)
    assert (row["from_expiry"], row["without_expiry"]) == pytest.approx((2.21, 1.29), abs=0.005)
    assert "assumes that other people have as many cookies" in result.notes[0]
    assert not any("in part" in note for note in result.notes)


def test_simulated_people_are_counted_within_5_percent_even_through_short_hashes(visitors):
    rows = list(simulate_visits(1, 8000))
    (unhashed,) = visitors(rows)
    assert unhashed["cookies"] > 1.8 * 8000
    (uncorrected,) = visitors(hash_cookies(rows, 14))
    (corrected,) = visitors(hash_cookies(rows, 14), hash_bits=14)
    assert uncorrected["people"] < 0.85 * 8000
    assert corrected["cookies"] + corrected["collisions"] == pytest.approx(unhashed["cookies"], rel=0.02)
    for row in (unhashed, corrected):
        assert row["people"] == pytest.approx(8000, rel=0.05)
        assert 0.9 * 8000 < row["people_low"] <= 8000 <= row["people_high"] < 1.1 * 8000


def test_the_interval_contains_the_true_count_in_most_months(visitors):
    months = [datetime(2020 + number // 12, number % 12 + 1, 1) for number in range(40)]
    result = visitors([row for seed, start in enumerate(months) for row in simulate_visits(seed, 400, start=start)])
    assert get_column(result, "period") == [month.date() for month in months]
    assert sum(row["people_low"] <= 400 <= row["people_high"] for row in result) >= 35


def test_a_shared_cookie_keeps_two_users_and_a_known_one_keeps_its_user(visitors):
    january, february, march = (datetime(2025, month, 5) for month in (1, 2, 3))
    rows = [("home", january, "ann"), ("home", january, "bob"), ("work", january, " ann"), ("-", january, "cy")]
    rows += [("work", february, "-"), ("home", february, None), ("new", march, "NULL"), ("lost", None, "dee")]
    result = visitors(rows)
    assert get_column(result, "registered") == [2, 1, 0]
    assert get_column(result, "people") == [2, 2, None]
    assert get_column(result, "people_low") == [2, None, None]
    assert "Set aside 2 rows" in result.notes[0]
    assert get_column(visitors(rows, period="quarter", expiry_days=30), "from_expiry") == [3]


def test_a_file_is_read_with_its_own_columns_and_dates(rs, cli, tmp_path):
    (tmp_path / "web.csv").write_text("Id;When;Login\n007;01/02/2025;ann\n7;02/02/2025;ann\n8;03/02/2025;\n")
    arguments = ("visitors", "web.csv", "--cookie", "id", "--time", "when")
    assert "--date-format day-first" in cli(*arguments, code=1).stderr
    (row,) = json.loads(cli(*arguments, "--user", "login", "--date-format", "day-first", "--format", "json").stdout)
    assert (row["period"], row["cookies"], row["cookies_per_person"]) == ("2025-02-01", 3, 2)

    options = {"cookie": "id", "time": "when", "date_format": "day-first"}
    assert "--user" in rs.visitors(tmp_path / "web.csv", **options).notes[0]
    with pytest.raises(RulescoreError, match="Check --hash-bits"):
        rs.visitors(tmp_path / "web.csv", hash_bits=1, **options)
    with pytest.raises(RulescoreError, match='no column "cookie"'):
        rs.visitors(tmp_path / "web.csv")
