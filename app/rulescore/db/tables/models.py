"""The tables that store models."""

from datetime import datetime

from rulescore.db.tables.record import BigInt, Key, Record


class StoredModel(Record, table="stored_models", primary_key="name"):
    name: Key
    version_id: int
    """The current version."""
    last_version: int


class StoredVersion(Record, table="stored_versions", primary_key="version_id"):
    version_id: int
    model: Key = ""
    version: int = 0
    command: str | None = None
    """The command that created it: mine, tune, import or colossal."""
    dataset: Key | None = None
    """The dataset that it scores by default."""
    options: str = "{}"
    """JSON of the options that differed from their defaults, as the view model_versions shows it."""
    resolved_options: str | None = None
    """The output of Options.serialize."""
    rank_by: str | None = None
    """With combine, fallback and since: the scoring options that apply unless the user gives others."""
    combine: str | None = None
    fallback: str | None = None
    since: str | None = None
    score_scale: float | None = None
    """The factor that converts its own ranking measure to the fixed-point scores of rule_precedences."""
    sequence_window: str | None = None
    """Set for sequential rules, to the value of --sequence-window."""
    bundle_min_count: BigInt | None = None
    """Set if baskets were left out because they contain a bundle that occurs at least this often."""
    min_count: BigInt | None = None
    cut_at_length: int | None = None
    """Set when longer frequent itemsets may exist."""
    n_baskets: BigInt | None = None
    target_id: int | None = None
    """Set when it was mined on a sample, as are n_baskets_target and rest_weight."""
    n_baskets_target: BigInt | None = None
    rest_weight: float | None = None
    """How many baskets of the population each sampled basket without the target represents."""
    horizon_days: float | None = None
    """Set for a tuned model, as are the coefficients of its probability and its backtest."""
    intercept: float | None = None
    score_coefficient: float | None = None
    history_coefficient: float | None = None
    repeat_coefficients: str | None = None
    backtest: str | None = None
    n_itemsets: BigInt
    n_rules: BigInt
    created_at: datetime


class StoredItem(Record, table="stored_items"):
    """Every item that was mined, frequent or not. Ids follow the items' byte order."""

    version_id: int
    item_id: int
    item: Key
    label: str | None
    level: int
    """0 for an item, and above 0 for a group of a hierarchy."""
    attribute: str | None
    """The attribute's name, where the item is a fact about a customer and not a product."""
    n: BigInt | None
    n_target: BigInt | None
    value: float | None
    base_weight: float | None
    """In a tuned model, the item's score before any rule matches."""
    repeat_logit: float | None
    """In a tuned model, the item's term in the log odds of a repeat purchase."""


class StoredMember(Record, table="stored_members"):
    """A purchased item that counts as the group item_id."""

    version_id: int
    item_id: int
    member: Key


class StoredItemset(Record, table="stored_itemsets"):
    """Within a version, ids follow size, then the items' byte order."""

    version_id: int
    itemset_id: BigInt
    size: int
    items: Key
    """The items as text, for display only."""
    labels: str | None
    """The items' labels in the same order, with the key of an item that has none. Null if no item has one."""
    n: BigInt | None
    n_target: BigInt | None
    closed: bool | None
    maximal: bool | None
    generator: bool | None
    rarest_id: int | None
    """Filled, like item_ids, on engines where recommend finds a basket's left sides by an index."""
    item_ids: list[int] | None


class StoredItemsetItem(Record, table="stored_itemset_items"):
    version_id: int
    itemset_id: BigInt
    item_id: int


class StoredRule(Record, table="stored_rules"):
    """The left side is an itemset, so its items are stored once. The counts describe the form as stated."""

    version_id: int
    rule_id: BigInt
    lhs_id: BigInt
    rhs_id: int
    lhs_size: int
    not_left: bool
    not_right: bool
    redundant: bool | None
    n_both: BigInt | None
    n_lhs: BigInt | None
    n_rhs: BigInt | None
    n_both_target: BigInt | None
    n_lhs_target: BigInt | None
    n_rhs_target: BigInt | None
    rule_weight: float | None
    """In a tuned model, what the rule adds to its right side's score."""


class RulePrecedence(Record, table="rule_precedences"):
    """A rule's order under its version's own ranking, where that is not the order of the ids."""

    version_id: int
    rule_id: BigInt
    precedence: BigInt
    fixed_point_score: BigInt


class StatedMeasure(Record, table="stated_measures"):
    """The measures that an imported file gave for a rule. They apply where the counts are unknown."""

    version_id: int
    rule_id: BigInt
    support: float | None
    confidence: float | None
    coverage: float | None
    lift: float | None
    leverage: float | None
    conviction: float | None
    certainty: float | None
    zhang: float | None
    jaccard: float | None
    kulczynski: float | None
