"""The report command: write a model, and a scoring that uses it, as one HTML file."""

from rulescore.db.runner import CatalogRunner
from rulescore.db.tables.models import StoredVersion
from rulescore.db.tables.scorings import StoredScoring
from rulescore.errors import RulescoreError, format_count
from rulescore.evaluation.backtest import get_backtest
from rulescore.evaluation.campaign import get_campaign_result
from rulescore.files.writers import replace_file
from rulescore.mining.models import open_model
from rulescore.options.report import Report
from rulescore.report.offers import summarize_offers
from rulescore.report.render import ScoringSection, render_page
from rulescore.report.selection import select_rules
from rulescore.results import Result


def report(db: CatalogRunner, options: Report) -> Result:
    model = open_model(db, options.model, options.version)
    db.lock("model version", str(model.metadata.version_id), shared=True)
    db.report_progress(f"Writing {options.output}")
    scoring_section = _build_scoring_section(db, options)
    selection = select_rules(db, model)
    page = render_page(model.metadata, selection, scoring_section, get_backtest(model))
    with replace_file(options.output) as temporary_path:
        temporary_path.write_bytes(page.encode())

    rule_count, selected_count = model.metadata.n_rules, selection.rules.num_rows
    scoring_name = scoring_section.scoring.name if scoring_section else None
    contents = f'{format_count(rule_count, "rule")} of model "{options.model}"'
    if selected_count < rule_count:
        contents = f"{selected_count:,} of {contents}"
    if scoring_name:
        contents += f', and scoring "{scoring_name}"'
    return Result(
        summary={
            "model": options.model,
            "version": model.metadata.version,
            "scoring": scoring_name,
            "rules": rule_count,
            "rules_shown": selected_count,
            "output": options.output,
        },
        notes=[f"Wrote {options.output}: {contents}."],
    )


def _build_scoring_section(db: CatalogRunner, options: Report) -> ScoringSection | None:
    """Describe `options.scoring`, or else the scoring with the model's name if there is one and it uses the model."""
    name = options.scoring or options.model
    if not options.scoring and not db.catalog.find_one(StoredScoring, name=name):
        return None
    db.lock("scoring", name, shared=True)
    scoring = db.catalog.get_by_name(StoredScoring, name)
    [version] = db.catalog.find_all(StoredVersion, version_id=scoring.version_id)
    if version.model == options.model:
        offers = summarize_offers(db, scoring)
        # Without a control arm there is no result, so the purchases are not read.
        campaign = get_campaign_result(db, name) if offers.control_count else None
        return ScoringSection(scoring, version.version, offers, campaign)
    if options.scoring:
        raise RulescoreError(
            f'Scoring "{name}" uses model "{version.model}", not "{options.model}". '
            "Report on that model, or omit --scoring."
        )
    return None
