"""Reconcile the lines of load --append with those that the dataset has."""

from collections.abc import Mapping
from dataclasses import dataclass

from rulescore.datasets.contents import select_stored_lines
from rulescore.datasets.keys import KeyMapper
from rulescore.datasets.sources import KEY_ROLES, SourceKind
from rulescore.db.runner import Relation, Runner, WorkTable
from rulescore.db.tables.datasets import DatasetAttribute, DatasetReturn
from rulescore.db.templates import Sql


@dataclass(frozen=True)
class Revision:
    """How an append changes the stored lines."""

    lines: Relation
    """The lines to insert: all of them if `is_rewrite`, and otherwise the new and the corrected ones."""
    all_lines: Relation
    is_rewrite: bool
    superseded: WorkTable | None
    """The stored lines that are corrected or cancelled."""
    added_count: int
    corrected_count: int
    cancelled_count: int


class StoredRows:
    """A stored dataset's rows, after the cookies and aliases that are now known have been replaced in them."""

    def __init__(self, db: Runner, dataset_id: int, mapper: KeyMapper, columns: Mapping[str, SourceKind]) -> None:
        self.db, self.dataset_id, self._mapper, self._columns = db, dataset_id, mapper, columns
        self.lines = select_stored_lines(db, dataset_id, mapper.options.collapse)
        self.attributes: Relation = db.select_stored_rows(DatasetAttribute, dataset_id=dataset_id)
        self.keys: dict[str, Relation] = {
            role: db.render_subquery(
                "datasets/revisions:select_stored_keys",
                role=Sql("customer" if role == mapper.customer_role else role),
                dataset_id=dataset_id,
            )
            for role in KEY_ROLES
            if role in columns
        }
        self._is_rewrite = mapper.options.collapse
        for role in mapper.replacements:
            self._move_lines(role)

    def revise_lines(self, new_lines: Relation, defaults: WorkTable | None) -> Revision:
        """`new_lines` includes cancellations, and `defaults` is the result of find_basket_defaults."""
        db, columns = self.db, self._columns
        if defaults:
            claims = db.materialize_step("datasets/revisions:list_claimed_lines", lines=self.lines, defaults=defaults)
            if claims.row_count:
                self.lines = db.render_subquery("datasets/revisions:claim_lines", lines=self.lines, claims=claims)
                self._is_rewrite = True
        changes = db.materialize_step(
            "datasets/revisions:compare_lines", new_lines=new_lines, lines=self.lines, columns=columns
        )
        added = db.materialize_step("datasets/revisions:list_added_lines", changes=changes)
        superseded = db.materialize_step("datasets/revisions:list_superseded_lines", changes=changes)
        cancelled_count = db.fetch_scalar("datasets/revisions:count_cancellations", superseded=superseded)
        corrected_count = superseded.row_count - cancelled_count
        all_lines: Relation = (db.materialize_step if self._is_rewrite else db.render_subquery)(
            "datasets/revisions:combine_lines",
            lines=self.lines,
            superseded=superseded if superseded.row_count else None,
            added=added,
            columns=columns,
            is_sorted=self._is_rewrite,
        )
        return Revision(
            lines=all_lines if self._is_rewrite else added,
            all_lines=all_lines,
            is_rewrite=self._is_rewrite,
            superseded=superseded if superseded.row_count and not self._is_rewrite else None,
            added_count=added.row_count - corrected_count,
            corrected_count=corrected_count,
            cancelled_count=cancelled_count,
        )

    def revise_returns(self, new_returns: Relation, keys: Mapping[str, Relation]) -> WorkTable:
        """Return all rows of dataset_returns, with their keys spelled as in `keys`."""
        returns = self.db.select_stored_rows(DatasetReturn, dataset_id=self.dataset_id)
        role = self._mapper.customer_role
        return self.db.materialize_step(
            "datasets/revisions:combine_returns",
            returns=returns,
            new_returns=new_returns,
            customers=self._mapper.map_column(role, returns, "customer", existing=keys[role]),
            items=self._mapper.map_column("item", returns, "item", existing=keys["item"]),
        )

    def _move_lines(self, role: str) -> None:
        db, moved_id = self.db, Sql(f"{role}_id")
        mapping = self._mapper.map_column(role, self.keys[role], "key", existing=self.keys[role])
        moves = db.materialize_step(
            "datasets/revisions:list_moves", keys=self.keys[role], mapping=mapping, lines=self.lines, moved_id=moved_id
        )
        if not moves.row_count:
            return
        self._is_rewrite = True
        self.keys[role] = self._mapper.list_keys(mapping, self.keys[role])
        self.lines = db.materialize_step(
            "datasets/revisions:move_lines", lines=self.lines, moves=moves, moved_id=moved_id, columns=self._columns
        )
        if role == "customer":
            self.attributes = db.render_subquery(
                "datasets/revisions:move_attributes", attributes=self.attributes, moves=moves
            )
