"""Map a source's items, baskets and customers to integer ids."""

from collections.abc import Collection, Mapping

from rulescore.datasets.sources import (
    KEY_ROLES,
    Lines,
    SourceKind,
    find_optional_column,
    open_list,
    select_as_text,
)
from rulescore.db.runner import CatalogRunner, Relation, Runner, WorkTable
from rulescore.db.tables.datasets import ForgottenCustomer
from rulescore.db.templates import Sql
from rulescore.errors import RulescoreError, UsageError
from rulescore.files.readers import find_column, list_columns
from rulescore.options.datasets import Load


class KeyMapper:
    """Applies --ignore-case, --guest, --identities, --item-aliases and forget to keys, on the engine `db`."""

    def __init__(self, catalog_db: CatalogRunner, db: Runner, options: Load) -> None:
        self.db, self.options = db, options
        self.forgotten: Relation | None = None
        digests = catalog_db.select_stored_rows(ForgottenCustomer)
        if has_rows(catalog_db, digests):
            self.forgotten = db.transfer_relation(catalog_db, digests)
        self.replacements: dict[str, Relation] = {}
        """By role: the matching form of a cookie or alias, and the key that replaces it."""
        self.identity_links = None
        if options.identities is not None:
            self.identity_links = read_identity_links(catalog_db, db, options)
            self.replacements["customer"] = db.materialize_step(
                "datasets/keys:resolve_identities",
                links=self.identity_links,
                forgotten=self.forgotten,
                ignore_case=options.ignore_case,
            )
        self.aliases = None
        if options.item_aliases is not None:
            self.aliases = db.transfer_relation(catalog_db.local, read_aliases(catalog_db, options))
            self.replacements["item"] = db.render_subquery(
                "datasets/keys:select_alias_replacements", aliases=self.aliases, ignore_case=options.ignore_case
            )

    @property
    def customer_role(self) -> str:
        return "customer" if self.options.customer else "basket"

    def changes_keys(self, role: str) -> bool:
        """Whether keys of this role can be replaced or removed."""
        return role in self.replacements or (role == self.customer_role and bool(self.forgotten or self.options.guests))

    def map_keys(self, role: str, spellings: Relation, kind: SourceKind, existing: Relation | None = None) -> WorkTable:
        """Map a relation of spelling and line_count to spelling, key, id, is_new and is_replaced."""
        return self.db.materialize_step(
            "datasets/keys:map_keys",
            spellings=spellings,
            kind=kind,
            existing=existing,
            ignore_case=self.options.ignore_case,
            replacements=self.replacements.get(role),
            forgotten=self.forgotten if role == self.customer_role else None,
            guests=self.options.guests if role == "customer" else (),
        )

    def map_column(
        self, role: str, rows: Relation, column: str, kind: SourceKind = "text", existing: Relation | None = None
    ) -> WorkTable:
        spellings = self.db.render_subquery("datasets/keys:count_spellings", lines=rows, column=Sql(column))
        return self.map_keys(role, spellings, kind, existing)

    def map_source(
        self, source: Lines, roles: Collection[str] = KEY_ROLES, existing: Mapping[str, Relation] = frozendict()
    ) -> dict[str, WorkTable]:
        """Return a mapping for each of `roles` that `source` has."""
        return {
            role: self.map_column(role, source.table, role, source.columns[role], existing.get(role))
            for role in roles
            if role in source.columns
        }

    def map_customers(self, source: Lines) -> dict[str, WorkTable]:
        """Return the mappings of the customers and baskets, where an integer basket can be its own id."""
        has_basket_ids = "customer" in source.columns and source.columns.get("basket") == "integer"
        return self.map_source(source, ["customer"] if has_basket_ids else ["basket", "customer"])

    def list_keys(self, mapping: Relation, existing: Relation | None = None) -> Sql:
        """Return a subquery of id and key, with the keys of `mapping` and of `existing`."""
        return self.db.render_subquery("datasets/keys:select_all_keys", mapping=mapping, existing=existing)

    def list_storable_links(self, appended_id: int | None) -> WorkTable | None:
        """Return the rows of dataset_identities, including those of the dataset that is appended to."""
        return self.identity_links and self.db.materialize_step(
            "datasets/keys:list_storable_links",
            links=self.identity_links,
            dataset_id=appended_id,
            forgotten=self.forgotten,
            ignore_case=self.options.ignore_case,
        )


def read_identity_links(catalog_db: CatalogRunner, db: Runner, options: Load) -> WorkTable:
    """Return the distinct pairs of cookie and customer in --identities, on `db`."""
    assert options.identities is not None
    cookie_name, user_name = options.identities_cookie, options.identities_user
    source_db, source, source_name = open_list(
        catalog_db, options.identities, [cookie_name or "cookie", user_name or "user"]
    )
    kinds = source_db.describe_columns(source)
    user = find_column(user_name, kinds, source_name) if user_name else find_optional_column(kinds, "user", "user_id")
    others = {name: kind for name, kind in kinds.items() if name != user}
    cookie = find_optional_column(others, "cookie", "cookie_id", options.customer)
    cookie = find_column(cookie_name, kinds, source_name) if cookie_name else cookie
    if len(remaining := [name for name in others if name != cookie]) == 1:
        cookie, user = cookie or remaining[0], user or remaining[0]
    if not cookie or not user or cookie == user:
        raise UsageError(
            f"Name the columns of {source_name} with --identities-cookie and --identities-user.\n{list_columns(kinds)}"
        )
    return db.copy_relation(source_db, _select_links(source_db, source, {"cookie": cookie, "customer": user}))


def read_aliases(catalog_db: CatalogRunner, options: Load) -> WorkTable:
    """Return each replaced item of --item-aliases with its final successor, on `catalog_db.local`."""
    assert options.item_aliases is not None
    source_db, source, source_name = open_list(catalog_db, options.item_aliases, [])
    kinds = source_db.describe_columns(source)
    successor = find_optional_column(kinds, "successor", "new", "new_item", "replacement", "replaced_by")
    others = {name: kind for name, kind in kinds.items() if name != successor}
    item = find_optional_column(others, "item", options.item, "old", "old_item")
    if len(kinds) == 2 and (item or successor):
        item, successor = (
            item or next(iter(others)),
            successor or next(name for name in others if name != item),
        )
    if not item or not successor:
        raise UsageError(f'{source_name} needs the columns "item" and "successor".\n{list_columns(kinds)}')
    db = catalog_db.local
    links = db.copy_relation(source_db, _select_links(source_db, source, {"item": item, "successor": successor}))
    aliases = db.materialize_step("datasets/keys:resolve_aliases", links=links, ignore_case=options.ignore_case)
    for alias in db.fetch_rows("datasets/keys:find_invalid_alias", aliases=aliases):
        problem = "has several successors" if alias.successor_count else "leads into a cycle of successors"
        raise RulescoreError(
            f'item "{alias.item}" {problem}. Give each replaced item one successor that is still sold.',
            option="item_aliases",
            location=source_name,
        )
    return aliases


def has_rows(db: Runner, relation: Relation) -> bool:
    return bool(db.fetch_rows("catalog:limit_rows", query=db.render("catalog:select_all", relation=relation), limit=1))


def copy_keys(db: Runner, source: Relation, columns: Mapping[str, str]) -> WorkTable:
    """Copy some columns as text, under new names."""
    return db.copy_relation(db, select_as_text(db, source, columns))


def _select_links(db: Runner, source: Relation, columns: Mapping[str, str]) -> Sql:
    pairs = select_as_text(db, source, columns)
    return db.render_subquery("datasets/keys:list_links", pairs=pairs, columns=[Sql(alias) for alias in columns])
