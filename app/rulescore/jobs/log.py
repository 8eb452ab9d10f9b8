"""A line per event, through the logger "rulescore.jobs"."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rulescore.redaction import redact_text

logger = logging.getLogger("rulescore.jobs")


@contextmanager
def configure_logging() -> Iterator[None]:
    """Send the lines to stderr, unless the program has set up logging of its own."""
    if logger.hasHandlers():
        yield
        return
    handler, level = logging.StreamHandler(), logger.level
    formatter = logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%SZ")
    formatter.converter = time.gmtime
    handler.setFormatter(formatter)
    logger.addHandler(handler)
    logger.setLevel(level or logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


def log_event(subject: str, event: str, level: int = logging.INFO) -> None:
    """Control characters become spaces, so that users' text cannot forge a line or control the terminal."""
    line = "".join(each if each.isprintable() else " " for each in f"{subject}: {redact_text(event)}")
    logger.log(level, "%s", line)
