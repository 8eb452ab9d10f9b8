alter table {{ schema }}.stored_scorings rename column place to output_location;
alter table {{ schema }}.stored_scorings add column batch_id text;
alter table {{ schema }}.stored_scorings add column filters text;

alter table {{ schema }}.scoring_choices rename to offer_sources;
alter table {{ schema }}.offer_sources rename column place to precedence;
alter table {{ schema }}.offer_sources add column source text;
alter table {{ schema }}.offer_sources add column lhs_label text;
alter table {{ schema }}.offer_sources add column reason text;
alter table {{ schema }}.offer_sources add column offer_count bigint;
alter table {{ schema }}.offer_sources add column first_offer_count bigint;
update {{ schema }}.offer_sources
set
    source = case when rule_id is null then 'popular' else 'rule' end,
    reason = case when rule_id is null then 'best seller' else 'rule for ' || lhs end;

alter table {{ schema }}.scored_customers add column filter_fingerprint bigint;

alter table {{ schema }}.stored_offers rename column place to precedence;
alter table {{ schema }}.stored_offers add column probability float8;
alter table {{ schema }}.stored_offers add column purchase_count integer;
alter table {{ schema }}.stored_offers add column days_since_purchase integer;

alter table {{ schema }}.kept_offers rename to offer_log;
{% for column, type in {
    'batch_id': 'text', 'dataset': key, 'model': key, 'version': 'integer', 'score': 'float8', 'probability': 'float8',
    'source': 'text', 'reason': 'text', 'is_delivered': 'boolean',
}.items() %}
alter table {{ schema }}.offer_log add column {{ column }} {{ type }};
{% endfor %}
update {{ schema }}.offer_log as log
set
    batch_id = cast(run_id as text),
    source = case when rule_id is null then 'popular' else 'rule' end,
    dataset = (select min(dataset) from {{ schema }}.stored_scorings where name = log.scoring);

create table {{ schema }}.scoring_filters (
    result_id integer not null,
    kind text not null,
    customer_digest text,
    item {{ key }},
    max_offers bigint,
    value float8
);

create table {{ schema }}.scoring_policies (
    result_id integer not null,
    has_allowlist boolean not null,
    ignores_case boolean not null,
    seed text not null,
    control_threshold text,
    cooldown_start timestamp,
    cooldown_seconds float8,
    max_contacts integer,
    contact_seconds float8,
    as_of timestamp
);
{% if postgres %}
create index on {{ schema }}.scoring_filters (result_id, customer_digest);
create index on {{ schema }}.offer_log (offered_at);
create index on {{ schema }}.offer_log (customer);
{% endif %}
