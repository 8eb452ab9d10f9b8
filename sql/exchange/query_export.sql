-- Export a model as one SELECT that scores a table of purchases. Run by exchange/query_export.py.
-- The file must run on DuckDB and on PostgreSQL, so score_table uses no macro that differs between them.
{% from 'scoring/_macros.sql' import allow_digest, deny_digest, is_control, offer_order, rank_candidates, score_offer %}

{# SQL that writes a text literal. The literal reads alike on both engines, and holds nothing that dbt's Jinja acts on. #}
{% macro quote_text(value) %}
coalesce('''' || replace(replace(replace(replace(replace(
    {{ value }},
    '''', ''''''),
    chr(92), ''' || chr(92) || '''),
    chr(10), ''' || chr(10) || '''),
    chr(13), ''' || chr(13) || '''),
    '{', '{'' || ''') || '''', 'null')
{%- endmacro %}

{# A number is written as text, since a bare float would be read as a decimal. #}
{% macro quote_number(value) %}coalesce('''' || {{ text(value) }} || '''', 'null'){% endmacro %}

-- name: select_rules
-- The stored rules that --where and --limit chose.
select * from {{ model.rules }} as rules where rule_id in (select rule_id from {{ chosen }} as chosen)

-- name: list_scorings
-- The scorings whose policy the query has to apply.
select scorings.name
from {{ schema }}.stored_scorings as scorings
join {{ schema }}.stored_versions as versions on versions.version_id = scorings.version_id
where versions.model = {{ model }}
order by scorings.name

-- name: list_rows
-- The rows of the query's VALUES lists, as text. One row each, with the list that it belongs to.
with items as (
    select *, row_number() over (order by n nulls first, item_id) as frequency_rank
    from {{ ranking.items }} as items
    where item_id in (select model_item_id from {{ ranking.purchase_keys }} as purchase_keys)
),

sides as (
    select side_items.itemset_id, array_agg(side_items.item_id order by items.frequency_rank) as item_ids
    from {{ ranking.itemset_items }} as side_items
    join items on items.item_id = side_items.item_id
    where side_items.itemset_id in (select lhs_id from {{ ranking.sources }} as sources)
    group by side_items.itemset_id
)

select 'items' as list, cast(item_id as bigint) as position, concat_ws(
    ', ', item_id, {{ quote_text('item') }}, {{ quote_text('label') }}
    {% if ranking.is_tuned %}
    , {{ fixed_point('base_weight', ranking.score_scale) }}, {{ quote_number('value') }}, {{ quote_number('repeat_logit') }}
    {% endif %}
) as cells
from items
union all
select 'members', row_number() over (order by item_id, member), concat_ws(', ', item_id, {{ quote_text('member') }})
from {{ model.members }} as members
where item_id in (select item_id from items)
union all
select source, precedence, concat_ws(', ', precedence, rhs_id) from {{ ranking.sources }} as sources where source <> 'rule'
union all
select 'rules', precedence, concat_ws(
    ', ',
    precedence,
    'array[' || coalesce(array_to_string(sides.item_ids, ', '), '0') || ']',
    case when not_right then -rhs_id else rhs_id end,
    rule_id,
    {{ quote_text('itemsets.items') }},
    {{ 'points' if ranking.is_summed else quote_number('score') }},
    {{ quote_number('confidence') }},
    {{ quote_number('lift') }}
)
from {{ ranking.sources }} as sources
join {{ model.itemsets }} as itemsets on itemsets.itemset_id = sources.lhs_id
left join sides on sides.itemset_id = sources.lhs_id
union all
select 'forgotten', row_number() over (order by digest), {{ quote_text('digest') }} from {{ schema }}.forgotten_customers
{% if filters.rows %}
union all
select kind, row_number() over (order by customer_digest, item_id), concat_ws(', ', {{ quote_text('customer_digest') }}, coalesce(item_id, 0))
from {{ filters.rows }} as filters
left join (
    select 'suppress' as kind, {{ fold_key('item') }} as item, item_id from items
    union all
    select 'offerable', item, item_id from items
) as names using (kind, item)
where customer_digest is not null and (item is null or item_id is not null)
{% endif %}
order by list, position

-- name: score_table
{% macro list_values(list, types) %}
    values
        ({% for type in types %}cast(null as {{ type }}){{ ', ' if not loop.last }}{% endfor %}){% for row in lists.get(list, ()) %},
        ({{ row }}){% endfor %}

{% endmacro %}
{% macro trim_key(column) %}nullif(trim(both {{ whitespace_characters() }} from cast({{ column | name }} as text)), ''){% endmacro %}
{% macro is_recent(bound) %}
{% if bound is none %}true{% elif bound is number %}bought_at >= (select bought_at from newest) - interval '{{ bound }} seconds'{% else %}bought_at >= {{ bound }}{% endif %}
{% endmacro %}
{# Unlike a cast, the epoch of a time with a zone does not depend on the session's time zone. #}
{% macro to_utc(time) %}timestamp '1970-01-01' + cast(extract(epoch from {{ time }}) as float8) * interval '1 second'{% endmacro %}
-- Each customer's offers, from association rules ranked by {{ ranking.measure.name | name }}. Written by rulescore export.
-- One row per customer and offer. It runs on DuckDB and on PostgreSQL.
with rulescore_lines as (
    {% if dataset %}
    select customer, item, bought_at, kind from {{ schema }}.customer_purchases where dataset = {{ dataset }}
    {% else %}
    select distinct
        {{ trim_key(customer) }} as customer,
        {{ trim_key(item) }} as item,
        {{ to_utc(time | name) if time else 'cast(null as timestamp)' }} as bought_at,
        'purchase' as kind
    from {{ table }}
    {% endif %}
),

newest as (
    select max(bought_at) as bought_at from rulescore_lines
    where bought_at <= (current_timestamp at time zone 'UTC') + interval '{{ max_hours_ahead }} hours'
),

-- Each list starts with a row that matches nothing, and sets its columns' types.
items (item_id, item, label{{ ', base_points, value, repeat_logit' if ranking.is_tuned }}) as (
{{ list_values('items', ['integer', 'text', 'text'] + (['bigint', 'float8', 'float8'] if ranking.is_tuned else [])) -}}
),

-- The purchased items that count as each group.
members (item_id, item) as (
{{ list_values('members', ['integer', 'text']) -}}
),

-- Best first. A left side starts with its rarest item, and item 0 is one that every customer has.
-- A negative right side vetoes that item.
rules (precedence, lhs_ids, rhs_id, rule_id, lhs, {{ 'points' if ranking.is_summed else 'score' }}, confidence, lift) as (
{{ list_values('rules', ['integer', 'integer[]', 'integer', 'bigint', 'text', 'bigint' if ranking.is_summed else 'float8', 'float8', 'float8']) -}}
),

{% for list in ('popular', 'repeat') if list in lists %}
{{ list }}_items (precedence, item_id) as (
{{ list_values(list, ['integer', 'integer']) -}}
),

{% endfor %}
{% for list in ('suppress', 'offerable') if list in lists or (list == 'offerable' and filters.allows_pairs) %}
-- The rows of --{{ list }} that name a customer, by a hash of the key. Item 0 stands for all.
{{ list }}_rows (digest, item_id) as (
{{ list_values(list, ['text', 'integer']) -}}
),

{% endfor %}
{% if 'forgotten' in lists %}
forgotten (digest) as (
{{ list_values('forgotten', ['text']) -}}
),

{% endif %}
eligible as (
    select *
    from (
        select
            customer
            {% if 'suppress' in lists or 'forgotten' in lists %}
            , {{ deny_digest('customer') | indent(12) }} as deny_digest
            {% endif %}
            {% if filters.allows_pairs %}
            , {{ allow_digest('customer', filters.ignores_case) | indent(12) }} as allow_digest
            {% endif %}
        from (select distinct customer from rulescore_lines where item is not null) as customers
    ) as eligible
    where customer is not null
    {% if 'suppress' in lists %}
        and not exists (select 1 from suppress_rows where digest = deny_digest and item_id = 0)
    {% endif %}
    {% if 'forgotten' in lists %}
        and not exists (select 1 from forgotten where digest = deny_digest)
    {% endif %}
    {% if has_sha256_digests %}
        -- Both engines compute this hash alike only for plain ASCII, so no other key gets an offer.
        and case when regexp_replace(customer, '^([ -Z]|[[]|[]-~])*$', '') = '' then not exists (
            select 1 from forgotten
            where digest in (
                {% for key in ('customer', 'lower(customer)', 'upper(customer)') %}
                right(cast(sha256(cast({{ canonicalize_key(key) | indent(16) }} as bytea)) as text), 64){{ ',' if not loop.last }}
                {% endfor %}
            )
        ) end
    {% endif %}
    {% for policy in policies if policy.control_threshold %}
        and not {{ is_control('customer', policy.seed, policy.control_threshold) }}
    {% endfor %}
),

item_lines as (
    select lines.customer as customer_id, names.item_id, lines.bought_at, lines.kind
    from rulescore_lines as lines
    join (select item_id, item from items union select item_id, item from members) as names on names.item = lines.item
    where lines.customer in (select customer from eligible)
),

{% if 'suppress' in lists %}
suppressed as (
    select customer as customer_id, item_id from eligible join suppress_rows on digest = deny_digest
),

{% endif %}
{% if filters.allows_pairs %}
allowed as (
    select customer as customer_id, item_id from eligible join offerable_rows on digest = allow_digest
),

{% endif %}
customer_items as (
    select customer_id, item_id, bool_or(triggers) as triggers, bool_or(blocks) as blocks
    from (
        select
            customer_id,
            item_id,
            kind = 'attribute' or (kind = 'purchase' and {{ is_recent(since) }}) as triggers,
            kind = 'returned' or {{ 'true' if ranking.has_repeats else 'false' if include_owned else is_recent(owned_since) }} as blocks
        from item_lines
        union all
        select customer, 0, true, true from eligible
        {% if 'suppress' in lists %}
        union all
        select customer_id, item_id, false, true from suppressed
        {% endif %}
    ) as events
    group by customer_id, item_id
),

histories as (
    select
        customer_id,
        array_agg(item_id order by item_id) filter (where triggers) as triggering,
        count(*) filter (where triggers) - 1 as history_size,
        count(*) filter (where blocks) as blocked_count
    from customer_items
    group by customer_id
),

-- A rule is tested only on the customers who have its rarest item. A blocked item counts as a veto.
matches as (
    select history.customer_id, rules.rhs_id, rules.precedence, {{ 'rules.points' if ranking.is_summed else '0' }} as points
    from (select customer_id, {{ 'triggering, ' if ranking.max_lhs_size > 1 }}unnest(triggering) as item_id from histories) as history
    join rules on rules.lhs_ids[1] = history.item_id
    {% for position in range(2, ranking.max_lhs_size + 1) %}
        and coalesce(array_position(history.triggering, coalesce(rules.lhs_ids[{{ position }}], 0)), 0) > 0
    {% endfor %}
    union all
    select customer_id, -item_id, null, null from customer_items where blocks
    {% if 'popular' in lists %}
    union all
    select histories.customer_id, popular_items.item_id, popular_items.precedence, 0
    from histories
    {% if filters.allows_pairs or ranking.is_valued %}
    cross join popular_items
    where popular_items.item_id is not null
    {% else %}
    -- Enough best sellers to fill a list, even if the first are all blocked or vetoed.
    cross join lateral generate_series(1, {{ top + [ranking.veto_count, ranking.best_seller_count] | min }} + histories.blocked_count) as positions (position)
    join popular_items on popular_items.precedence = {{ ranking.rule_count }} + positions.position
    {% endif %}
    {% endif %}
),

best as (
    select customer_id, abs(rhs_id) as item_id, min(precedence) as precedence, cast(sum(points) as bigint) as points
    from matches
    group by customer_id, abs(rhs_id)
    having min(rhs_id) > 0
),

candidates as (
    select customer_id, item_id, precedence, points{{ ', base_points' if ranking.is_tuned }}, {{ score_offer(ranking) | indent(4) }}
    from best
    {% if ranking.is_tuned %}
    join items using (item_id)
    join histories using (customer_id)
    {% endif %}
    {% if filters.allows_pairs %}
    join allowed using (customer_id, item_id)
    {% endif %}
),

{{ 'new_offers' if repeats else 'offers' }} as (
    {{ rank_candidates('candidates', offer_order(ranking), top) | trim | indent(4) }}
){{ ',' if repeats }}

{% if repeats %}
purchases as (
    select customer_id, item_id, bought_at from item_lines where kind = 'purchase'
),

-- Own items compete with new ones by probability.
merged as (
    select customer_id, item_id, rank as new_rank, precedence, total, probability from new_offers
    union all
    select customer_id, item_id, null, precedence, probability{{ ' * value' if ranking.is_valued }}, probability
    from {{ repeats | indent(4) }} as repeats
    join repeat_items using (item_id)
    join items using (item_id)
    {% if filters.allows_pairs %}
    join allowed using (customer_id, item_id)
    {% endif %}
    where {{ 'not (%s)' | format(is_recent(owned_since) | replace('bought_at >=', 'last_bought_at >=')) if owned_since is not none else 'true' }}
    {% if 'suppress' in lists %}
        and not exists (select 1 from suppressed where suppressed.customer_id = repeats.customer_id and suppressed.item_id = repeats.item_id)
    {% endif %}
),

offers as (
    {{ rank_candidates('merged', 'total desc nulls last, new_rank nulls last, precedence', top) | trim | indent(4) }}
)

{% endif %}
select
    offers.customer_id as customer,
    cast(offers.rank as integer) as rank,
    items.item,
    items.label,
    {{ 'offers.total' if ranking.is_summed else 'rules.score' }} as score,
    case
        when offers.precedence <= {{ ranking.rule_count }} then 'rule'
        when offers.precedence <= {{ ranking.rule_count + ranking.best_seller_count }} then 'popular'
        else 'repeat'
    end as source,
    rules.rule_id,
    rules.lhs,
    rules.confidence,
    rules.lift,
    {{ 'offers.probability' if ranking.is_tuned else 'cast(null as float8)' }} as probability
from offers
join items on items.item_id = offers.item_id
left join rules on rules.precedence = offers.precedence
