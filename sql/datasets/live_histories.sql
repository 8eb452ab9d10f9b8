-- Fingerprint the customers of a live source where it is, so that only the changed customers' lines are grouped.
-- Run by datasets/live_histories.py.
{% from 'datasets/_macros.sql' import line_blocks, line_triggers %}

{# A live source's fingerprint is made of two sums of 29-bit hashes. Unlike XOR, a sum does not cancel a repeated line,
   and PostgreSQL adds integers much faster than bigints. #}
{% set halves = ('low', 'high') %}
{% macro line_hash(request, half) %}
{% if request.trigger_since or request.owned_since %}
case when {{ line_triggers(request) }} then trigger_{{ half }} else 0 end + case when {{ line_blocks(request) }} then block_{{ half }} else 0 end
{%- else %}trigger_{{ half }}{% endif %}
{% endmacro %}
{% macro combine_sums(low, high) %}cast({{ high }} % {{ 2 ** 31 }} * {{ 2 ** 31 }} + {{ low }} % {{ 2 ** 31 }} as bigint){% endmacro %}

-- name: select_newest_sales
-- The newest sale of each spelling of an item, which live:count_items has found.
select mapping.id as item_id, counts.newest as bought_at
from {{ counts }} as counts
join {{ mapping }} as mapping on mapping.spelling = counts.spelling

-- name: hash_spellings
-- One row per spelling of an item in a live source. An item that was not requested adds nothing to a fingerprint.
select spelling{% for half in halves %}, coalesce(trigger_{{ half }}, 0) as trigger_{{ half }}, coalesce(block_{{ half }}, 0) as block_{{ half }}{% endfor %}

from {{ mapping }} as mapping
left join {{ hashes }} as hashes on hashes.item_id = mapping.id

-- name: summarize_spellings
-- Fingerprint a live source whose lines are all complete purchases, in one scan and before any customer is normalized.
-- One row per spelling of a customer.
select
    lines.{{ customer_column }} as spelling,
    count(*) as line_count,
    {{ 'max(case when bought_at <= %s then bought_at end)' | format(now) if has_times else 'cast(null as timestamp)' }} as newest,
    sum({{ line_hash(request, 'low') }}) as low_sum,
    sum({{ line_hash(request, 'high') }}) as high_sum
from {{ lines }} as lines
join {{ hashes }} as hashes on hashes.spelling = lines.item
group by lines.{{ customer_column }}

-- name: select_unnumbered_customers
-- Integers and UUIDs need no normalization, so they are compared with the previous scoring before any is numbered.
select spelling as customer_id, {{ text('spelling') }} as customer, {{ combine_sums('low_sum', 'high_sum') }} as fingerprint
from {{ summary }} as summary

-- name: select_changed_spellings
-- The rows of summarize_spellings that belong to the changed customers among those.
select * from {{ summary }} as summary where spelling in (select customer_id from {{ customers }} as customers)

-- name: merge_spellings
-- One row per customer of summarize_spellings who was not forgotten.
select id as customer_id, key as customer, cast(sum(line_count) as bigint) as line_count, max(newest) as newest,
    {{ combine_sums('sum(low_sum)', 'sum(high_sum)') }} as fingerprint
from {{ summary }} as summary
join {{ mapping }} as mapping on mapping.spelling = summary.spelling
where id is not null
group by id, key

-- name: select_counted_spellings
-- For measure_summary, the rows of summarize_spellings without the forgotten. These always count as changed, so
-- `mapping` has them.
select spelling as customer, line_count, newest
from {{ summary }} as summary
where spelling not in (select spelling from {{ mapping }} as mapping where id is null)

-- name: summarize_customers
-- Fingerprint any other live source, with the same sums. One row per customer, and one for the anonymous lines.
with terms as (
    select customer_id, 1 as line_count, {{ 'bought_at' if has_times else 'cast(null as timestamp) as bought_at' }},
        {% for half in halves %}coalesce({{ line_hash(request, half) }}, 0) as {{ half }}, {% endfor %} true as is_member
    from {{ purchases }} as purchases
    left join {{ hashes }} as hashes on hashes.item_id = purchases.item_id
    {% if attributes %}
    union all
    select customer_id, 0, null, coalesce(trigger_low, 0), coalesce(trigger_high, 0), true
    from {{ attributes }} as attributes
    left join {{ hashes }} as hashes on hashes.item_id = attributes.item_id
    {% endif %}
    {% if returned_items %}
    union all
    select customer_id, 0, null, return_low, return_high, false
    from {{ returned_items }} as returned_items
    join {{ hashes }} as hashes on hashes.item_id = returned_items.item_id
    {% endif %}
)

select customer_id, customers.key as customer, line_count, newest, fingerprint
from (
    select customer_id, cast(sum(line_count) as bigint) as line_count, max(case when bought_at <= {{ now }} then bought_at end) as newest,
        {{ combine_sums('sum(low)', 'sum(high)') }} as fingerprint
    from terms
    group by customer_id
    having bool_or(is_member)
) as summary
left join {{ customers }} as customers on customers.id = summary.customer_id

-- name: measure_summary
-- The input figures of a live source.
select cast(coalesce(sum(line_count), 0) as bigint) as line_count, count(customer) as customer_count, max(newest) as newest
from {{ summary }} as summary

-- name: select_fingerprints
-- The customers of either summary.
select customer_id, customer, fingerprint from {{ summary }} as summary where customer is not null

-- name: list_customer_spellings
-- The part of a key mapping that belongs to some customers.
select * from {{ mapping }} as mapping where id in (select customer_id from {{ customers }} as customers)

-- name: select_spelled_lines
-- The lines of those spellings, which an index on the source's customer column finds.
select * from {{ lines }} as lines where {{ customer_column }} in (select spelling from {{ mapping }} as mapping)
