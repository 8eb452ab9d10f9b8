"""Say in plain words why a customer got their offers, or did not get an item."""

from collections.abc import Iterator, Sequence

from rulescore.datasets.key_matching import match_items, suggest_item
from rulescore.db.engine import Row
from rulescore.db.runner import CatalogRunner
from rulescore.db.tables.scorings import StoredScoring
from rulescore.errors import format_count
from rulescore.mining.models import open_version
from rulescore.options.mining import Mining
from rulescore.options.scoring import Explain
from rulescore.results import Result
from rulescore.scoring.explanation_context import ExplanationContext, gather_context

MAX_ITEMS_SHOWN = 12
OFFER_FIELDS = ("rank", "item", "rule_id", "n_both", "n_lhs", "confidence", "lift", "source", "probability")
ITEM_CAUSES = frozendict(
    attribute="it is an attribute of customers, and those are never offered",
    suppress="--suppress kept it out",
    offerable="--offerable kept it out",
    stock="its max_offers in --offerable is 0",
    value="its value is negative, and the scoring ranks by expected value",
)
CUSTOMER_CAUSES = frozendict(
    suppress="--suppress lists them",
    offerable="--offerable allows them no item",
    max_contacts="they have had as many contacts as --max-contacts allows",
)


def explain(db: CatalogRunner, options: Explain) -> Result:
    scoring = db.catalog.get_by_name(StoredScoring, options.scoring)
    model = open_version(db, scoring.version_id)
    item_id = match_items(db, model.items, [options.item])[0] if options.item else None
    context = gather_context(db, scoring, model, options.customer, item_id)
    lines = [*_describe_customer(context), ""]
    if item_id is not None:
        lines.append(_describe_item(db, context, item_id))
    elif options.item:
        hint = suggest_item(db, model.items, options.item)
        lines.append(f"{options.item} was not offered: the model has no such item.{hint}")
    else:
        lines += _describe_offers(context)
    dataset = context.dataset.record
    if dataset.storage_type != "stored" or dataset.loaded_at > scoring.scored_at:
        lines += ["", f"The purchases are today's, and the offers those of {scoring.scored_at:%Y-%m-%d %H:%M} UTC."]
    offers = [
        {name: getattr(offer[0], name) for name in OFFER_FIELDS}
        | {"because": [row.trigger for row in offer if row.trigger]}
        for offer in context.offers
    ]
    text = "\n".join(lines)
    return Result(summary={"customer": context.customer, "explanation": text, "offers": offers}, text=text)


def _describe_customer(context: ExplanationContext) -> Iterator[str]:
    purchases = [row for row in context.history if row.is_purchased]
    names = ", ".join(_format_item(row.item, row.label) for row in purchases[:MAX_ITEMS_SHOWN])
    more = f" and {len(purchases) - MAX_ITEMS_SHOWN} more" if len(purchases) > MAX_ITEMS_SHOWN else ""
    when = f", last on {purchases[0].last_bought_at:%Y-%m-%d}" if purchases and purchases[0].last_bought_at else ""
    listed = f": {names}{more}" if purchases else ""
    yield f"Customer {context.customer} has bought {format_count(len(purchases), 'item')}{when}{listed}."
    if (trigger_count := sum(row.triggers for row in purchases)) < len(purchases):
        yield f"With --since {context.options.since}, {trigger_count} of them can trigger a rule."
    for triggers, heading in ((True, "Their attributes"), (False, "Returned in full")):
        if others := [row for row in context.history if not row.is_purchased and row.triggers == triggers]:
            yield f"{heading}: {', '.join(_format_item(row.item, row.label) for row in others[:MAX_ITEMS_SHOWN])}."
    if not context.scored:
        yield f"They were not scored: {_explain_exclusion(context)}."
    elif context.scored.control:
        yield "They are in the control arm, so append gives them none of these offers."


def _describe_offers(context: ExplanationContext) -> Iterator[str]:
    offered = {offer[0].item for offer in context.offers}
    others = [candidate for candidate in context.candidates if candidate.item not in offered]
    if not context.offers:
        reason = _explain_omission(context, others[0]) if others else "no rule matches an item that they lack"
        yield f"They have no offers: {reason if context.scored else _explain_exclusion(context)}."
        return
    for offer in context.offers:
        best = offer[0]
        yield f"{best.rank}. {_format_item(best.item, best.label)}, {_format_reason(offer, context)}."
        if evidence := _format_evidence(best, context):
            yield f"   {evidence}"
        rules = [rule for rule in context.rules if rule.rhs == best.item and not rule.not_right and best.rule_id]
        if rules and context.ranking.is_summed and not context.ranking.is_tuned:
            yield f"   Its {format_count(rules[0].rule_count, 'matching rule')} add up to {best.score:.3g}."
        yield from (f"   Next best rule: {_format_rule(rule)}." for rule in rules if rule.rule_rank == 2)
    if runner_up := next((rule for other in others if (rule := _find_rule(context, other))), None):
        yield from ("", f"Runner-up: {_format_rule(runner_up)}.")


def _describe_item(db: CatalogRunner, context: ExplanationContext, item_id: int) -> str:
    item = db.fetch_row(
        "scoring/explain:describe_item",
        model=context.ranking.model,
        items=context.ranking.items,
        item_id=item_id,
        customer_items=context.customer_items,
        group_limits=context.ranking.group_limits,
        offered=[offer[0].item for offer in context.offers],
    )
    name = _format_item(item.item, item.label)
    for offer in context.offers:
        if offer[0].item == item.item:
            reason = _format_reason(offer, context)
            return f"{name} is offer {offer[0].rank}, {reason}. {_format_evidence(offer[0], context)}".strip()
    return f"{name} was not offered: {_explain_filter(db, context, item) or _explain_ranking(db, context, item)}."


def _explain_filter(db: CatalogRunner, context: ExplanationContext, item: Row) -> str | None:
    """Return why a filter kept the item from this customer, whatever its rules."""
    options = context.options
    causes = {row.cause for row in context.filter_causes if row.item_id == item.item_id}
    if item.cause:
        return ITEM_CAUSES.get(item.cause) or f"the scoring offers only {', '.join(options.rhs)} (--rhs)"
    if not context.scored:
        return _explain_exclusion(context)
    if "suppress" in causes:
        return "--suppress kept it from this customer"
    if context.allows_pairs and "offerable" not in causes:
        return "--offerable does not allow it for this customer"
    if "cooldown" in causes:
        values = {"policy": context.policy, "customer": context.customer, "item": item.item}
        last = db.fetch_scalar("scoring/explain:find_last_offer", **values)
        return f"it was offered{f' on {last:%Y-%m-%d},' if last else ''} within --cooldown {options.cooldown}"
    if any(row.item == item.item and not row.is_purchased for row in context.history):
        return "they returned it in full"
    if item.is_owned and context.ranking.has_repeats:
        return "as a repeat purchase, it is too recent for --owned-within or less likely than their offers"
    if item.is_owned:
        return "they have already bought it (see --include-owned and --owned-within)"
    for rule in context.rules:
        if rule.rhs_id == item.item_id and rule.not_right:
            return f"rule {rule.rule_id} vetoes it: {_format_rule(rule)}"
    return None


def _explain_ranking(db: CatalogRunner, context: ExplanationContext, item: Row) -> str:
    for candidate in context.candidates:
        if candidate.item_id == item.item_id:
            rule = _find_rule(context, candidate)
            return _explain_omission(context, candidate, item) + (f". Its rule: {_format_rule(rule)}" if rule else "")
    ranking = context.ranking
    missing = db.fetch_rows(
        "scoring/explain:find_nearest_rule",
        model=ranking.model,
        sources=ranking.sources,
        customer_items=context.customer_items,
        item_id=item.item_id,
    )
    if missing:
        needed = _join_names([_format_item(row.item, row.label) for row in missing])
        return f"they match none of its rules. The nearest, {missing[0].lhs} → {item.item}, also needs {needed}"
    if item.has_rules:
        return "the scoring's options leave none of its rules (see --never-because, --rank-by and --not-left)"
    return "no rule has it as its right side. A lower support or confidence may find one"


def _explain_omission(context: ExplanationContext, candidate: Row, item: Row | None = None) -> str:
    """Return why an item that the rules and filters allow is missing from the offers."""
    options, offers = context.options, context.offers
    if options.min_score is not None:
        sign = -1 if context.ranking.measure.lower_is_better else 1
        if candidate.score is None or sign * candidate.score < sign * options.min_score:
            score = "missing" if candidate.score is None else f"{candidate.score:.3g}"
            return f"its score, {score}, does not reach --min-score {options.min_score:g}"
    ranks = {other.item: other.rank for other in context.candidates}
    is_behind = all(
        offer[0].source == "repeat" or ranks.get(offer[0].item, candidate.rank) < candidate.rank for offer in offers
    )
    if len(offers) == options.offer_count and is_behind:
        position = max(candidate.rank, len(offers) + 1)
        return f"it comes in place {position}, after their {format_count(len(offers), 'offer')}"
    for limit in context.ranking.group_limits if item else ():
        if getattr(item, f"offers_in_{limit.column}") >= limit.count:
            return f"their list has as many offers from its group as --max-per-group {limit.option} allows"
    if options.audience and not offers:
        return f"they are not among the best {options.audience:,} customers (--audience)"
    if candidate.max_offers is not None:
        return f"its {candidate.max_offers:,} max_offers in --offerable went to customers with better scores"
    return "their purchases have changed since the scoring"


def _explain_exclusion(context: ExplanationContext) -> str:
    causes = [CUSTOMER_CAUSES[row.cause] for row in context.filter_causes if row.item_id is None]
    return causes[0] if causes else "they are new since the scoring"


def _find_rule(context: ExplanationContext, candidate: Row) -> Row | None:
    return next((rule for rule in context.rules if rule.rule_id == candidate.rule_id), None)


def _format_reason(offer: Sequence[Row], context: ExplanationContext) -> str:
    best = offer[0]
    if best.source != "rule":
        return (
            "a best seller that fills their list" if best.source == "popular" else f"a repeat purchase: {best.reason}"
        )
    products = [_format_item(row.trigger, row.trigger_label) for row in offer if row.trigger and not row.attribute]
    attributes = [row.trigger for row in offer if row.attribute]
    if not (products or attributes):
        return "from a rule that applies to everyone"
    if best.not_left:
        return f"because they have not bought all of {_join_names(products + attributes)}"
    verb = "recently bought" if context.ranking.model.metadata.sequence_window else "bought"
    facts = [f"{word} {_join_names(names)}" for word, names in ((verb, products), ("have", attributes)) if names]
    return f"because they {' and '.join(facts)}"


def _format_evidence(offer: Row, context: ExplanationContext) -> str:
    metadata = context.ranking.model.metadata
    sentences = []
    lift = f", {offer.lift:.1f} times the usual rate" if offer.lift else ""
    if offer.rule_id and offer.n_both is None:
        sentences.append(f"Rule {offer.rule_id} has a confidence of {offer.confidence or 0:.0%}{lift}.")
    elif offer.rule_id:
        unit = (
            "customer" if metadata.intercept is not None else Mining.deserialize(metadata.resolved_options or "{}").by
        )
        outcome = f"were followed by it within {metadata.sequence_window}" if metadata.sequence_window else "had it too"
        share = f"{offer.confidence:.0%}" + (" in the population" if metadata.target_id else "")
        counted = f"{offer.n_both:,} of {format_count(offer.n_lhs, f'such {unit}')}"
        sentences.append(f"{counted} {outcome}: {share}{lift} (rule {offer.rule_id}).")
    if offer.probability is not None:
        period = f" within {metadata.horizon_days:.0f} days" if metadata.horizon_days else ""
        sentences.append(f"Probability of a purchase{period}: {offer.probability:.1%}.")
    return " ".join(sentences)


def _format_rule(rule: Row) -> str:
    lhs = f"not ({rule.lhs})" if rule.not_left else rule.lhs or "everyone"
    return (
        f"{lhs} → {'not ' * rule.not_right}{_format_item(rule.rhs, rule.label)}, confidence {rule.confidence or 0:.0%}"
    )


def _format_item(item: str, label: str | None) -> str:
    return f"{item} ({label})" if label and label.casefold() != item.casefold() else item


def _join_names(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
