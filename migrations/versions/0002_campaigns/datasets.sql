alter table {{ schema }}.stored_datasets rename column place to storage_type;

alter table {{ schema }}.dataset_lines add column quantity decimal(18, 4);

create table {{ schema }}.dataset_returns (
    dataset_id integer not null,
    customer {{ key }} not null,
    item {{ key }} not null,
    basket {{ key }},
    returned_at timestamp,
    quantity decimal(18, 4) not null,
    value decimal(18, 4)
);

create table {{ schema }}.dataset_attributes (
    dataset_id integer not null,
    customer_id integer not null,
    attribute text not null,
    item {{ key }} not null,
    observed_at timestamp,
    is_current boolean not null
);

create table {{ schema }}.dataset_identities (
    dataset_id integer not null,
    cookie {{ key }} not null,
    customer {{ key }} not null
);

create table {{ schema }}.dataset_aliases (
    dataset_id integer not null,
    item {{ key }} not null,
    successor {{ key }} not null
);
{% if postgres %}
create index on {{ schema }}.dataset_returns (dataset_id, customer);
create index on {{ schema }}.dataset_attributes (dataset_id, customer_id);
create index on {{ schema }}.dataset_identities (dataset_id);
{% endif %}
