-- Join a scoring's offers to a customer table or file. Each rank, or each item under --per-item, has a group of
-- columns, which `offer_index` numbers. Offers stay integers until the last step looks up their text.
-- Run by scoring/append.py.
{% from 'datasets/_macros.sql' import as_key, is_forgotten %}
{% from 'scoring/_macros.sql' import describe_repeat %}

{# A hash of `values` that differs by `seed`, and that is small enough to be summed over all offers. #}
{% macro hash_values(values, seed=0) %}({% include 'scoring/append:hash_values' %}

){% endmacro %}

{% macro describe_arm(customers) %}
case when {{ customers }}.control then 'control' when {{ customers }}.customer_id is not null then 'treatment' end
{%- endmacro %}

{# The select list of join_offers. `lookup` formats the value of a field at an offer_index. #}
{% macro list_columns(lookup) %}
{% for name in copied_columns %}
target.{{ name | name }},
{% endfor %}
{% for column in layout.columns %}
{% if column.field == 'arm' %}{{ describe_arm('key_offers') }}
{% elif column.field == 'batch_id' %}case when key_offers.customer_id is not null then {{ text(layout.batch_id) }} end
{% elif column.field == 'probability' %}key_offers.probability_{{ column.offer_index }}
{% elif column.field == 'reason' and layout.is_tuned %}
coalesce({{ lookup | format(field='reason', offer_index=column.offer_index) }}, {{ describe_repeat('key_offers.purchase_count_%s' | format(column.offer_index), 'key_offers.days_since_purchase_%s' | format(column.offer_index)) }})
{% else %}{{ lookup | format(field=column.field, offer_index=column.offer_index) }}
{% endif %} as {{ column.name | name }}{{ ',' if not loop.last }}
{% endfor %}
{% endmacro %}

{# The columns of a work table by position, so that a column named rowid does not hide DuckDB's own. #}
{% macro alias_columns(columns) %}({% for name in columns %}column_{{ loop.index }}{{ ', ' if not loop.last }}{% endfor %}){% endmacro %}

-- name: hash_values
-- The outer hash is needed because DuckDB combines the last argument linearly.
cast(hash(hash({{ values | join(', ') }}, cast({{ seed }} as integer))) >> 9 as bigint)

-- name: hash_values (postgres)
-- PostgreSQL hashes several values only as a record.
hash_record_extended(row({{ values | join(', ') }}), {{ seed }}) >> 9

-- name: select_spark_rows
-- The offers on Spark, in the shape of the stored table `table`. Release 0.1.0 wrote no reason and no probability.
{% set reason = 'reason' if has_reasons else text('null') %}
{% set precedence = "concat_ws(' ', coalesce(rule_id, 0), source, md5(item), %s) as precedence" | format(reason) %}
{% if table.raw == 'offers' %}
select
    customer as customer_id, rank, {{ precedence }}, {{ 'probability' if has_reasons else to_double('null') }} as probability,
    cast(null as integer) as purchase_count, cast(null as integer) as days_since_purchase
{% elif table.raw == 'customers' %}
select distinct customer as customer_id, customer, false as control
{% else %}
select distinct {{ precedence }}, item, label, source, lhs, {{ reason }} as reason, confidence, lift
{% endif %}
from {{ offers }} as offers
{% if forgotten %}
where not {{ is_forgotten('customer', forgotten, ignores_case) }}
{% endif %}

-- name: select_columns
select {{ columns | map('name') | join(', ') }} from {{ source }} as source

-- name: list_offered_items
select distinct item from {{ sources }} as sources order by item limit {{ limit }}

-- name: number_sources
-- One row per source of offers that has a column, with a dense index.
select
    {{ assign_ids('precedence') }} as source_index,
    precedence,
    {% if layout.items %}
    case item {% for item in layout.items %}when {{ item }} then {{ loop.index }} {% endfor %}end as offer_index,
    {% endif %}
    item, label, confidence, lift, lhs as because, source, reason
from {{ sources }} as sources
{% if layout.items %}
where item in ({{ layout.items | join(', ') }})
{% endif %}

-- name: select_indexed_offers
-- One row per offer that has columns.
select
    offers.customer_id, {{ 'sources.offer_index' if layout.items else 'offers.rank' }} as offer_index, sources.source_index,
    offers.probability, offers.purchase_count, offers.days_since_purchase
from {{ offers }} as offers
join {{ sources }} as sources on sources.precedence = offers.precedence
{% if not layout.items %}
where offers.rank <= {{ layout.offer_count }}
{% endif %}

-- name: hash_sources
-- The hash of the fields that a source decides, computed once for all its offers.
select source_index, precedence, reason{{ ', offer_index' if layout.items }}, {{ hash_values(source_fields or ['0']) }} as source_hash
from {{ sources }} as sources

-- name: summarize_offers
-- One row per customer who has an offer with columns. With `is_hashed`, `fingerprint` sums a hash of each such offer.
{% set offer_index = 'sources.offer_index' if layout.items else 'offers.rank' %}
{% set offer_values = [] if not layout.is_tuned else ['probability'] if layout.items
    else ['coalesce(reason, %s)' | format(describe_repeat('purchase_count', 'days_since_purchase')), 'probability'] %}
select offers.customer_id{{ ', cast(sum(%s) as bigint) as fingerprint' | format(hash_values(['source_hash'] + offer_values, offer_index)) if is_hashed }}
from {{ offers }} as offers
{% if is_hashed or layout.items %}
join {{ sources }} as sources on sources.precedence = offers.precedence
{% endif %}
{% if not layout.items %}
where offers.rank <= {{ layout.offer_count if is_hashed else 1 }}
{% endif %}
group by offers.customer_id

-- name: hash_target_rows
-- The key of each row of a customer table, and the fingerprint of what its columns hold now, as in summarize_offers.
-- The fingerprint of an empty row is 0, and that of a row with a value in a stale column is 1.
select
    {{ key | name }} as raw_key,
    {% if stale_columns %}
    case when {% for name in stale_columns %}{{ name | name }} is not null{{ ' or ' if not loop.last }}{% endfor %} then 1 else
    {% endif %}
    {% for offer_index, columns in layout.columns | groupby('offer_index') %}
    {% set source_values = columns | selectattr('field', 'in', source_fields) | map(attribute='name') | map('name') | list %}
    {% set other_values = columns | rejectattr('field', 'in', source_fields) | map(attribute='name') | map('name') | list %}
    {{ '+ ' if not loop.first }}case
        when {{ (source_values + other_values) | join(' is null and ') }} is null then 0
        else {{ hash_values(([hash_values(source_values or ['0'])] if offer_index else []) + other_values, offer_index) }}
    end
    {% endfor %}
    {{ 'end' if stale_columns }} as fingerprint
from {{ target }} as target

-- name: select_target_keys
-- One row per distinct value of the key column, with its normalized key.
select *, {{ lowercase(as_key('raw_key', kind)) if ignores_case else as_key('raw_key', kind) }} as key
from (
    {% if hashed_rows %}
    -- Rows that share a key and differ get the fingerprint 1, which no offers have.
    select raw_key, case when min(fingerprint) = max(fingerprint) then min(fingerprint) else 1 end as fingerprint
    from {{ hashed_rows }} as hashed_rows
    group by raw_key
    {% else %}
    select distinct {{ key | name }} as raw_key from {{ target }} as target
    {% endif %}
) as raw_keys

-- name: select_comparable_customers
-- The scored customers, with their keys in the letter case of select_target_keys.
select customer_id, customer, control, {{ lowercase('customer') if ignores_case else 'customer' }} as comparable_key
from {{ customers }} as customers

-- name: match_customers
-- One row per distinct value of the key column. The control arm has no offers.
select
    keys.raw_key,
    keys.key is not null as has_key,
    customers.customer_id,
    customers.control,
    served.customer_id is not null and customers.control is not true as has_offers
    {% if is_hashed %}
    , keys.fingerprint <> case when customers.control then 0 else coalesce(served.fingerprint, 0) end
        {% if layout.with_arm %}
        + case when customers.customer_id is null then 0 else {{ hash_values([describe_arm('customers'), text(layout.batch_id)]) }} end
        {% endif %}
        as is_changed
    {% endif %}
from {{ keys }} as keys
left join {{ customers }} as customers on customers.comparable_key = keys.stored_key
left join {{ served }} as served on served.customer_id = customers.customer_id

-- name: count_matches
select
    count(case when has_key then 1 end) as key_count,
    count(customer_id) as matched_count,
    count(case when has_offers then 1 end) as served_count
from {{ matches }} as matches

-- name: sample_unmatched_keys
-- A few keys of each side that have no match. A run's error is stored, so forgotten customers are left out.
(
    select 'target' as side, key
    from (select {{ as_key('raw_key', kind) }} as key from {{ matches }} as matches where customer_id is null) as keys
    where key is not null and not {{ is_forgotten('key', forgotten, true) }}
    order by key
    limit 3
)
union all
(
    select 'scoring', customers.customer
    from {{ customers }} as customers
    left join {{ matches }} as matches on matches.customer_id = customers.customer_id
    where matches.customer_id is null
    order by customers.customer
    limit 3
)

-- name: count_stock_limits
select count(max_offers) from {{ schema }}.scoring_filters where result_id = {{ result_id }}

-- name: select_matched_customers
-- The scored keys that the customer table or file has, in both arms.
select customer from {{ customers }} as customers where customer_id in (select customer_id from {{ matches }} as matches)

-- name: select_changed_matches
select * from {{ matches }} as matches where is_changed

-- name: find_customer_range
select coalesce(min(customer_id), 0) as first, coalesce(max(customer_id), 0) as last from {{ matches }} as matches

-- name: pivot_offers
-- One row per customer who gets offers, with the source at each offer_index.
{% set fields = [] if not layout.is_tuned else ['probability'] if layout.items else ['probability', 'purchase_count', 'days_since_purchase'] %}
{% set in_partition = 'customer_id between %s and %s' | format(partition.first, partition.last) if partition else 'true' %}
select
    customer_id as served_id
    {% for offer_index in range(1, layout.offer_count + 1) %}
    {% for field in ['source_index'] + fields %}
    , max(case when offer_index = {{ offer_index }} then {{ field }} end) as {{ field }}_{{ offer_index }}
    {% endfor %}
    {% endfor %}
from {{ indexed_offers }} as offers
where {{ in_partition }}
    and customer_id in (select customer_id from {{ matches }} as matches where has_offers and {{ in_partition }})
group by customer_id

-- name: select_key_offers
-- One row per distinct value of the key column, with its customer and pivoted offers.
select matches.raw_key, matches.customer_id, matches.control, pivoted.*
from {{ matches }} as matches
left join {{ pivoted }} as pivoted on pivoted.served_id = matches.customer_id

-- name: build_source_lookup
-- What join_offers looks the sources' fields up in.
select source_index{% for field in fields %}, {{ field }}{% endfor %} from {{ sources }} as sources

-- name: build_source_lookup (duckdb)
-- One row of lists. A join per offer would buffer every earlier offer's columns, so memory would grow quadratically.
select count(*) as source_count{% for field in fields %}, list({{ field }} order by source_index) as {{ field }}{% endfor %}

from {{ sources }} as sources

-- name: sort_row_offers
-- select_key_offers for each row of a work table, keyed and sorted by rowid, so that a batch reads only its own rows.
select target.rowid as raw_key, key_offers.* exclude (raw_key)
from {{ target }} as target {{ alias_columns(columns) }}
join {{ key_offers }} as key_offers on key_offers.raw_key = target.column_{{ key_position }}
order by target.rowid

-- name: select_batch_rows
select rowid as {{ index_column | name }}{% for name in columns %}, column_{{ loop.index }} as {{ name | name }}{% endfor %}

from {{ target }} as target {{ alias_columns(columns) }}
where rowid between {{ batch.first }} and {{ batch.last }}

-- name: select_batch_offers
select * from {{ key_offers }} as key_offers where raw_key between {{ batch.first }} and {{ batch.last }}

-- name: join_offers
-- Every row of `target` exactly once, with its offers.
select
{{ list_columns('source_%(offer_index)s.%(field)s') -}}
from {{ target }} as target
left join {{ key_offers }} as key_offers on key_offers.raw_key = target.{{ key | name }}
{% for offer_index in range(1, layout.offer_count + 1) if not (layout.items and layout.is_tuned) %}
left join {{ lookup }} as source_{{ offer_index }} on source_{{ offer_index }}.source_index = key_offers.source_index_{{ offer_index }}
{% endfor %}

-- name: join_offers (duckdb)
-- See build_source_lookup. A cross join could move below the other joins, which would copy the lists into each row.
-- Only DuckDB reads files, whose rows keep their order.
select
{{ list_columns('lookup.%(field)s[key_offers.source_index_%(offer_index)s]') -}}
from {{ target }} as target
left join {{ key_offers }} as key_offers on key_offers.raw_key = target.{{ key | name }}
left join {{ lookup }} as lookup on key_offers.customer_id is not null
{% if is_ordered %}
order by target.{{ key | name }}
{% endif %}
