"""Pattern-Fusion (Zhu, Yan, Han, Yu and Cheng, ICDE 2007). sql/mining/colossal_patterns.sql describes a round."""

from dataclasses import replace

from rulescore.db.runner import CatalogRunner, Relation, WorkTable
from rulescore.errors import RulescoreError, format_count
from rulescore.files.writers import check_format
from rulescore.listing import list_rows
from rulescore.mining.apriori import FrequentItemsets, ItemsetLimitError, ItemsetSearch, choose_block_bits
from rulescore.mining.baskets import Baskets, open_mined_dataset, select_baskets
from rulescore.mining.models import Draft, Model, finish_model
from rulescore.mining.thresholds import suggest_settings
from rulescore.mining.versions import publish_model
from rulescore.options.patterns import Colossal
from rulescore.results import Result

BRIEF_COLUMNS = ("itemset_id", "size", "n", "support", "maximal", "preview")


def colossal(db: CatalogRunner, options: Colossal) -> Result:
    if options.output:
        check_format(options.output)
    dataset = open_mined_dataset(db, options.dataset, options.mining, options.until)
    db.report_progress("Counting items")
    baskets = select_baskets(db, dataset, options.mining, options.until)
    initial_patterns = _find_initial_patterns(baskets, options)
    fusion = PatternFusion(db, baskets, initial_patterns, options)
    fusion.run_rounds()
    model = finish_model(
        db,
        fusion.build_draft(),
        baskets.strata,
        dataset=dataset.sample.population if dataset.sample else dataset.name,
        n_baskets=baskets.basket_count,
        min_count=baskets.convert_to_count(initial_patterns.min_weight),
    )
    model = replace(model, input_figures=baskets.input_figures)
    # The listing precedes publishing, so that an --output that cannot be written leaves the old model.
    itemsets = db.render_subquery("mining/models:measure_itemsets", model=model)
    listing = list_rows(db, "mining/colossal_patterns:list_patterns", options, itemsets=itemsets)
    return _build_result(model, publish_model(db, model, options.model, options), fusion, listing)


def _find_initial_patterns(baskets: Baskets, options: Colossal) -> FrequentItemsets:
    min_weight = baskets.get_min_weight(options.mining)
    assert min_weight, "Colossal.check requires --min-count or --min-support."
    try:
        return ItemsetSearch(baskets, min_weight, options.start_len, options.max_itemsets).find_itemsets()
    except ItemsetLimitError as error:
        raise RulescoreError(
            f"There are more than {options.max_itemsets:,} small patterns to start from.\n"
            f"Use {suggest_settings(error.search, '--start-len')}, or raise --max-itemsets."
        ) from None


class PatternFusion:
    """The pool of patterns. Items are identified by their rank among the frequent items, as in the search."""

    def __init__(self, db: CatalogRunner, baskets: Baskets, initial: FrequentItemsets, options: Colossal) -> None:
        self.db, self.baskets, self.options, self.min_weight = db, baskets, options, initial.min_weight
        self.frequent_items = db.transfer_table(initial.frequent_items)
        self.item_bitmaps = self._build_item_bitmaps()
        self.round_count = 0
        patterns = db.render_subquery(
            "mining/colossal_patterns:list_initial_patterns", itemsets=db.transfer_table(initial.itemsets)
        )
        self.pool = self._materialize_step(
            "mining/colossal_patterns:number_patterns", patterns=patterns, pool=None, last_id=0, round=0
        )
        self.initial_count = self.pool.row_count
        self.members = self._materialize_step("mining/colossal_patterns:list_members", patterns=self.pool)
        self.frequent_pairs = self._materialize_step("mining/colossal_patterns:list_frequent_pairs", pool=self.pool)
        self.uncovered = db.materialize_step("catalog:select_all", relation=self.pool)
        """The initial patterns that are a subset of no fused pattern."""

    @property
    def fused_count(self) -> int:
        return self.pool.row_count - self.initial_count

    def run_rounds(self) -> None:
        for round_number in range(1, self.options.rounds + 1):
            seeds = self._materialize_step(
                "mining/colossal_patterns:draw_seeds", uncovered=self.uncovered, pool=self.pool, round=round_number
            )
            if not seeds.row_count:
                return
            self.round_count = round_number
            self.db.report_progress(f"Fusing patterns, round {round_number} ({self.fused_count:,} found)")
            with self.db.engine.force_join_order():
                self._add_patterns(self._fuse_seeds(seeds))

    def build_draft(self) -> Draft:
        """Return the longest fused patterns, as a model without rules."""
        patterns = self._materialize_step(
            "mining/colossal_patterns:select_longest_patterns", pool=self.pool, top=self.options.top
        )
        with self.db.engine.force_join_order():
            _, extensions = self._find_extensions(patterns, tau=0.0)
        return Draft(
            self.db.transfer_table(self.baskets.items),
            self._materialize_step("mining/colossal_patterns:flag_patterns", patterns=patterns, extensions=extensions),
            self._materialize_step(
                "mining/colossal_patterns:resolve_members",
                members=self._list_members(patterns),
                frequent_items=self.frequent_items,
            ),
            self._materialize_step("mining/colossal_patterns:select_empty_rules"),
        )

    def _build_item_bitmaps(self) -> WorkTable:
        lines_db, is_weighted = self.baskets.db, self.baskets.is_weighted
        basket_items = lines_db.render_subquery(
            "mining/apriori:select_basket_items",
            lines=self.baskets.lines,
            frequent_items=lines_db.transfer_table(self.frequent_items),
            is_weighted=is_weighted,
        )
        values = {"is_weighted": is_weighted, "long_basket_items": None, "pairs": None}
        arrays = self.db.copy_step(
            lines_db, "mining/pairs:build_basket_arrays", basket_items=basket_items, min_size=1, **values
        )
        block_bits = choose_block_bits(self.db, max(1, arrays.row_count))
        return self.db.materialize_step(
            "mining/apriori:build_item_bitmaps", basket_arrays=arrays, block_bits=block_bits, **values
        )

    def _find_extensions(self, seeds: WorkTable, tau: float) -> tuple[WorkTable, WorkTable]:
        seed_bitmaps = self._materialize_step(
            "mining/colossal_patterns:build_seed_bitmaps", members=self._list_members(seeds)
        )
        extensions = self._materialize_step(
            "mining/colossal_patterns:find_extensions",
            seeds=seeds,
            seed_bitmaps=seed_bitmaps,
            frequent_pairs=self.frequent_pairs,
            tau=tau,
        )
        return seed_bitmaps, extensions

    def _fuse_seeds(self, seeds: WorkTable) -> WorkTable:
        """Return the closed patterns that `seeds` grow into, except those that the pool already has."""
        with self.db.open_table_scope() as scope:
            seed_bitmaps, extensions = self._find_extensions(seeds, self.options.tau)
            values = {"seeds": seeds, "extensions": extensions, "members": self.members, "pool": self.pool}
            values["extension_bitmaps"] = self._materialize_step(
                "mining/colossal_patterns:build_extension_bitmaps", extensions=extensions, seed_bitmaps=seed_bitmaps
            )
            balls = self._materialize_step("mining/colossal_patterns:find_balls", **values)
            unions = self._materialize_step("mining/colossal_patterns:fuse_balls", balls=balls, **values)
            closures = self._materialize_step("mining/colossal_patterns:close_unions", unions=unions, **values)
            patterns = self._materialize_step(
                "mining/colossal_patterns:number_patterns",
                patterns=closures,
                pool=self.pool,
                last_id=self.pool.row_count,
                round=self.round_count,
            )
            return scope.keep(patterns)

    def _add_patterns(self, patterns: WorkTable) -> None:
        new_members, previous = self._list_members(patterns), self.uncovered
        self.db.insert_step(self.pool, "catalog:select_all", relation=patterns)
        self.db.insert_step(self.members, "catalog:select_all", relation=new_members)
        self.uncovered = self._materialize_step(
            "mining/colossal_patterns:select_uncovered",
            uncovered=previous,
            members=self._list_members(previous),
            new_members=new_members,
        )
        self.db.drop_tables(previous, patterns)

    def _list_members(self, patterns: WorkTable) -> Relation:
        return self.db.render_subquery("mining/colossal_patterns:list_members", patterns=patterns)

    def _materialize_step(self, step: str, **values: object) -> WorkTable:
        defaults = {
            "item_bitmaps": self.item_bitmaps,
            "is_weighted": self.baskets.is_weighted,
            "strata": self.baskets.strata,
            "min_weight": self.min_weight,
            "tau": self.options.tau,
            "seed": self.options.seed,
            "draws": self.options.draws,
        }
        return self.db.materialize_step(step, **(defaults | values))


def _build_result(model: Model, version: int, fusion: PatternFusion, listing: Result) -> Result:
    options, pattern_count, basket_count = fusion.options, model.metadata.n_itemsets, model.metadata.n_baskets or 0
    notes = [
        f'Model "{options.model}", version {version}: {format_count(pattern_count, "closed pattern")} from '
        f"{format_count(basket_count, options.by)}."
    ]
    if fusion.fused_count > pattern_count:
        notes.append(f"They are the longest of {fusion.fused_count:,} that were found; --top keeps more.")
    if not fusion.fused_count:
        notes.append("No item is frequent enough. Lower --min-count or --min-support.")
    if fusion.uncovered.row_count:
        notes.append(
            f"After {format_count(fusion.round_count, 'round')}, {fusion.uncovered.row_count:,} of the "
            f"{fusion.initial_count:,} small patterns are a subset of no pattern that was found. "
            "To search further, raise --draws or --rounds."
        )
    summary = {"model": options.model, "version": version, "patterns": pattern_count, "baskets": basket_count}
    summary |= {"rounds": fusion.round_count, "uncovered": fusion.uncovered.row_count}
    return Result(listing.table, listing.summary | summary, notes + listing.notes, BRIEF_COLUMNS)
