-- Rows of the tables below are invisible until a row here points to their result_id.
create table rulescore.stored_scorings (
    name {{ key }} not null,
    result_id integer not null,
    version_id integer not null,
    dataset {{ key }} not null,
    options text not null,  -- JSON: the options of score
    -- A hash of everything but the purchases that decides the offers. While it holds, scoring can be incremental.
    signature text not null,
    place text,  -- where the offers are, when they are on Spark
    n_customers bigint not null,
    n_served bigint not null,
    n_offers bigint not null,
    newest_purchase timestamp,
    scored_at timestamp not null
);

-- The rules and best sellers that a scoring chose from. The least place is the best.
create table rulescore.scoring_choices (
    result_id integer not null,
    place integer not null,
    item {{ key }} not null,
    label text,
    score float8,
    rule_id bigint,  -- null for a best seller
    lhs {{ key }},
    confidence float8,
    lift float8
);

create table rulescore.scored_customers (
    result_id integer not null,
    customer_id integer not null,
    customer {{ key }} not null,
    fingerprint bigint not null,  -- of the items that decided the offers
    control boolean  -- null when the scoring has no control arm
);

create table rulescore.stored_offers (
    result_id integer not null,
    customer_id integer not null,
    rank integer not null,
    place integer not null,
    total float8  -- the summed score, under --combine sum
);

create table rulescore.kept_offers (
    scoring {{ key }} not null,
    run_id integer not null,
    offered_at timestamp not null,
    customer {{ key }} not null,
    rank integer not null,
    item {{ key }} not null,
    rule_id bigint,
    control boolean
);
{% if postgres %}
create unique index on rulescore.stored_scorings (name);
create unique index on rulescore.scoring_choices (result_id, place);
create index on rulescore.scored_customers (result_id, customer);
create index on rulescore.stored_offers (result_id, customer_id);
create index on rulescore.kept_offers (scoring, offered_at);
{% endif %}
