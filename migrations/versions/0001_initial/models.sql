create table rulescore.stored_models (
    name {{ key }} primary key,
    version_id integer not null,  -- the current version
    last_version integer not null
);

create table rulescore.stored_versions (
    version_id integer primary key,
    model {{ key }} not null,
    version integer not null,
    dataset {{ key }},  -- whose customers are scored by default
    options text not null,  -- JSON: the options that made it
    -- The scoring options that apply unless the user gives others.
    rank_by text,
    combine text,
    fallback text,
    since text,
    min_count bigint,
    cut_at_length integer,  -- set when longer frequent itemsets may exist
    n_baskets bigint,
    -- Mined on a sample: the baskets with the target, and how many of the population each other one stands for.
    target_id integer,
    n_baskets_target bigint,
    rest_weight float8,
    n_itemsets bigint not null,
    n_rules bigint not null,
    created_at timestamp not null
);

-- Every item that was mined, frequent or not. Ids follow the items' byte order.
create table rulescore.stored_items (
    version_id integer not null,
    item_id integer not null,
    item {{ key }} not null,
    label text,
    level integer not null,  -- 0 for an item, above that for a group of a hierarchy
    n bigint,
    n_target bigint,
    value float8
);

-- The purchased items that count as each group.
create table rulescore.stored_members (
    version_id integer not null,
    item_id integer not null,
    member {{ key }} not null
);

-- Within a version, ids follow size, then the items' byte order.
create table rulescore.stored_itemsets (
    version_id integer not null,
    itemset_id bigint not null,
    size integer not null,
    items {{ key }} not null,  -- for reading only
    n bigint,
    n_target bigint,
    closed boolean,
    maximal boolean,
    generator boolean,
    -- Filled on PostgreSQL only, where recommend finds a basket's left sides by an index on the first.
    rarest_id integer,
    item_ids integer[]
);

create table rulescore.stored_itemset_items (
    version_id integer not null,
    itemset_id bigint not null,
    item_id integer not null
);

-- A rule's left side is an itemset, so its items are stored once however many rules share them.
create table rulescore.stored_rules (
    version_id integer not null,
    rule_id bigint not null,
    lhs_id bigint not null,
    rhs_id integer not null,
    lhs_size integer not null,
    not_left boolean not null,
    not_right boolean not null,
    redundant boolean,
    -- The counts describe the form as stated.
    n_both bigint,
    n_lhs bigint,
    n_rhs bigint,
    n_both_target bigint,
    n_lhs_target bigint,
    n_rhs_target bigint
);

-- The rules that can make offers under a version's own ranking, where that is not the order of their ids.
create table rulescore.stored_places (
    version_id integer not null,
    rule_id bigint not null,
    place bigint not null,
    points bigint not null  -- the score as a whole number, for summing
);

-- What the file said about an imported rule. It stands in where the counts are unknown.
create table rulescore.stated_measures (
    version_id integer not null,
    rule_id bigint not null,
    support float8,
    confidence float8,
    coverage float8,
    lift float8,
    leverage float8,
    conviction float8,
    certainty float8,
    zhang float8,
    jaccard float8,
    kulczynski float8
);
{% if postgres %}
create unique index on rulescore.stored_items (version_id, item_id);
create unique index on rulescore.stored_items (version_id, item);
create index on rulescore.stored_members (version_id, member);
create unique index on rulescore.stored_itemsets (version_id, itemset_id);
create index on rulescore.stored_itemsets (version_id, rarest_id);
create index on rulescore.stored_itemset_items (version_id, itemset_id);
create index on rulescore.stored_rules (version_id, lhs_id);
create unique index on rulescore.stored_rules (rule_id);
create unique index on rulescore.stored_places (rule_id);
create unique index on rulescore.stated_measures (rule_id);
{% endif %}
