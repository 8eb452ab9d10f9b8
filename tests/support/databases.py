"""Throwaway databases on a PostgreSQL server."""

import itertools
import os
from contextlib import contextmanager

import psycopg
from sqlalchemy import make_url

database_numbers = itertools.count()


@contextmanager
def create_database(server_url, template="template0"):
    name = f"rulescore_test_{os.getpid()}_{next(database_numbers)}"
    with psycopg.connect(server_url, autocommit=True) as admin:
        admin.execute(f"create database {name} template {template}")
        yield make_url(server_url).set(database=name).render_as_string(hide_password=False)
        admin.execute(f"drop database {name} with (force)")
