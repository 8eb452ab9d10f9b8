"""The registry of commands."""

from rulescore.options.base import Options
from rulescore.options.database import Demo, Drop, List, Query, Runs, Upgrade
from rulescore.options.datasets import Load
from rulescore.options.delivery import Append, Forget
from rulescore.options.evaluation import Evaluate, Tune
from rulescore.options.exchange import Export, Import
from rulescore.options.jobs import Run, Schedule
from rulescore.options.mining import Itemsets, Mine, Rules
from rulescore.options.patterns import Colossal, Core
from rulescore.options.population import Sample, Visitors
from rulescore.options.report import Report
from rulescore.options.scoring import Explain, Score, Scores
from rulescore.options.versions import Diff, Rollback

COMMAND_GROUPS: frozendict[str, tuple[type[Options], ...]] = frozendict(
    {
        "Make offers": (Demo, Load, Tune, Mine, Score, Append),
        "Read results": (Rules, Itemsets, Scores, Explain, Evaluate, Report, Query),
        "Analyze and exchange": (Core, Colossal, Sample, Visitors, Import, Export),
        "Operate": (Run, Schedule, Runs, List, Diff, Rollback, Forget, Drop, Upgrade),
    }
)
"""Each command's options class, under its heading in --help."""
COMMANDS = frozendict({command.verb: command for group in COMMAND_GROUPS.values() for command in group})
