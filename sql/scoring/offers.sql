-- Choose each customer's offers. Run by scoring/offers.py.
-- The first two steps define the result. The others compute the same rows faster, and a test compares the two.
{% from 'scoring/_macros.sql' import group_columns, in_batch, leading_sort_key, offer_order, purchase_probability, rank_candidates, score_offer %}

-- name: match_sources
-- The definition of a match: a counting join. A customer matches a source when their triggering items include its
-- whole left side, or for "not left" do not. One row per customer and matched source.
select customers.customer_id, sources.*
from {{ customers }} as customers
cross join {{ sources }} as sources
left join (
    select customer_id, itemset_id, count(*) as item_count
    from {{ customer_items }} as customer_items
    join {{ itemset_items }} as itemset_items on itemset_items.item_id = customer_items.item_id
    where triggers
    group by customer_id, itemset_id
) as counts on counts.customer_id = customers.customer_id and counts.itemset_id = sources.lhs_id
where sources.source <> 'repeat' and (coalesce(counts.item_count, 0) = sources.lhs_size) <> sources.not_left

-- name: define_offers
-- The definition of scoring: an item's best matched source makes the offer, unless the customer owns the item or a
-- matched rule vetoes it, and a window function ranks each customer's items. One row per offer.
with best as (
    select customer_id, rhs_id as item_id, min(precedence) as precedence, cast(sum(points) as bigint) as points
    from {{ matches }} as matches
    where not exists (
        select 1 from {{ customer_items }} as owned
        where owned.customer_id = matches.customer_id and owned.item_id = matches.rhs_id and owned.blocks
    )
    group by customer_id, rhs_id
    having not bool_or(not_right)
),

candidates as (
    select *, {{ score_offer(ranking) }}
    from (
        select
            best.*,
            items.value,
            {{ fixed_point('items.base_weight', ranking.fit.score_scale) if ranking.is_tuned else 0 }} as base_points,
            (select count(*) from {{ customer_items }} as history where history.customer_id = best.customer_id and triggers) as history_size
            {{ group_columns(group_limits) }}
        from best
        join {{ items }} as items on items.item_id = best.item_id
    ) as described
)

{{ rank_candidates('candidates', offer_order(ranking), top, group_limits) }}

-- name: select_customer_items
-- The input of the definition: one row per customer and item of the model, with triggers and blocks.
select
    customer_id,
    purchase_keys.model_item_id as item_id,
    bool_or({{ 'triggers' if histories.has_flags else 'true' }}) as triggers,
    bool_or({{ 'blocks' if histories.has_flags else blocks_owned }}) as blocks
from {{ histories.lines }} as lines
join {{ histories.items }} as purchased on purchased.item_id = lines.item_id
join {{ purchase_keys }} as purchase_keys on purchase_keys.item = purchased.item
group by customer_id, purchase_keys.model_item_id

-- name: measure_customers
select count(*) as customer_count, coalesce(min(customer_id), 0) as first, coalesce(max(customer_id), 0) as last
from {{ customers }} as customers

-- name: select_repeat_lines
-- The customers' dated purchases of the model's items. One row per basket and bit_index.
select customer_id, bit_index as item_id, bought_at
from {{ purchases }} as purchases
join {{ item_map }} as item_map on item_map.item_id = purchases.item_id

-- name: select_repeat_items
select bit_index as item_id, repeat_logit from {{ indexed_items }} as items

-- name: list_repeat_candidates
-- One row per customer and own item that may be offered again.
select
    customer_id,
    items.bit_index as rhs,
    sources.precedence,
    probability{{ ' * items.value' if ranking.is_valued }} as total,
    probability,
    cast(purchase_count as integer) as purchase_count,
    cast({{ day_number(as_of) }} - {{ day_number('last_bought_at') }} as integer) as days_since_purchase
    {{ group_columns(group_limits) }}
from {{ repeats }} as repeats
join {{ indexed_items }} as items on items.bit_index = repeats.item_id
join {{ sources }} as sources on sources.rhs_id = items.model_item_id and sources.source = 'repeat'
{% if owned_since %}
where last_bought_at < {{ owned_since }}
{% endif %}
order by customer_id

-- name: probe_partitions
-- On a few customers: the share of their lines whose lists are full by each cut in the precedences.
with finishes as (
    select sizes.line_count, offers.precedence
    from (
        select customer_id, count(*) as line_count from {{ lines }} as lines where {{ in_batch(batch) }} group by customer_id
    ) as sizes
    left join (select * from {{ offers }} as offers where rank = {{ top }}) as offers using (customer_id)
)

select
{% for cut in cuts %}
    {{ to_double('sum(case when precedence <= %s then line_count else 0 end)' | format(cut)) }} / sum(line_count) as by_{{ cut }}{{ ',' if not loop.last }}
{% endfor %}
from finishes

-- name: weigh_customers
-- The cost of each block of customers: its lines, and at least `minimum` for the bit sets of many short histories.
select {{ quotient('customer_id', block_size) }} as key, greatest(count(*), {{ minimum }}) as cost
from {{ lines }} as lines
group by {{ quotient('customer_id', block_size) }}

-- name: weigh_matches
-- The same by their matches of pair rules.
select {{ quotient('customer_id', block_size) }} as key, sum(rule_count) as cost
from {{ lines }} as lines
join (
    select item_id, count(*) as rule_count
    from {{ item_map }} as item_map
    join {{ leaves }} as leaves on leaves.leaf_id = item_map.bit_index
    group by item_id
) as items on items.item_id = lines.item_id
group by {{ quotient('customer_id', block_size) }}

-- name: create_shortlist_table
select 0 as customer_id, 0 as rhs, 0 as precedence, cast(0 as bigint) as points where false

-- name: create_offer_table
select
    0 as result_id, 0 as customer_id, 0 as rank, 0 as precedence, {{ to_double(0) }} as total, {{ to_double(0) }} as probability,
    0 as purchase_count, 0 as days_since_purchase
where false

-- name: choose_offers
-- Score a batch of customers, one partition of the precedences after another. One row per offer.
-- With `leaf_arrays`, it stops after the rules, and its rows are the `shortlists` from which another call continues.
{% set leaf_arrays, shortlists = leaf_arrays | default(none), shortlists | default(none) %}
{% set trie, ranking, top, group_limits = plan.trie, plan.ranking, plan.top, plan.group_limits %}
{% set has_flags, points = plan.histories.has_flags, ', points' if ranking.is_summed else '' %}
{% set shortlist = 'shortlist_' if plan.uses_heap and ranking.is_summed else 'candidates_' %}
{% set has_blocked_rows = plan.blocked_pairs or (trie.is_pairwise and (has_flags or plan.blocks_owned)) %}
{% macro filter_pairs(condition) %}
select {{ broadcast_hint('items') }} customer_id, items.bit_index as rhs
from {{ plan.customer_filters }} as customer_filters
join {{ trie.indexed_items }} as items on items.model_item_id = customer_filters.item_id
where {{ condition }} and {{ in_batch(batch) }}
{% endmacro %}
{% macro is_allowed(alias) %}
exists (select 1 from allowed where allowed.customer_id = {{ alias }}.customer_id and allowed.rhs = {{ alias }}.rhs)
{%- endmacro %}
with customers as (
    select customer_id from {{ plan.customers }} as customers where {{ in_batch(batch) }}
),

lines as (
    select {{ broadcast_hint('item_map') }} customer_id, item_map.bit_index, item_map.mask_bit
        {% if has_flags %}
        , {{ 'bool_or(triggers) as triggers, bool_or(blocks) as blocks' if ranking.has_groups else 'triggers, blocks' }}
        {% endif %}
    from {{ plan.histories.lines }} as lines
    join {{ trie.item_map }} as item_map on item_map.item_id = lines.item_id
    where {{ in_batch(batch) }}
    {% if plan.is_subset %}
        and customer_id in (select customer_id from customers)
    {% endif %}
    {% if ranking.has_groups %}
    -- A group counts once, however many of its members the customer has.
    group by customer_id, item_map.bit_index, item_map.mask_bit
    {% endif %}
    union all
    select customer_id, 0, 0{{ ', true, true' if has_flags }} from customers
),

{% if has_blocked_rows %}
-- These pairs enter the matches as vetoes.
blocked as (
    {% if trie.is_pairwise %}
    select customer_id, bit_index as rhs from lines where bit_index > 0 and {{ 'blocks' if has_flags else plan.blocks_owned }}
    {% endif %}
    {{ 'union all' if trie.is_pairwise and plan.blocked_pairs }}
    {{ filter_pairs("cause <> 'offerable'") if plan.blocked_pairs }}
),

{% endif %}
{% if plan.allows_pairs %}
allowed as (
    {{ filter_pairs("cause = 'offerable'") }}
),

{% endif %}
-- One row per customer, with the items that trigger rules and the items that may not be offered.
pending_0 as (
    select
        customer_id
        {% if ranking.is_tuned %}
        , count(*) {{ 'filter (where triggers)' if has_flags }} - 1 as history_size
        {% endif %}
        {% if has_flags and not trie.is_pairwise %}
        , bit_or(mask_bit) filter (where triggers) as frequent_item_mask
        , {{ aggregate_item_mask('bit_index', trie.bit_count) }} filter (where triggers) as triggering
        , {{ aggregate_item_mask('bit_index', trie.bit_count) }} filter (where blocks) as blocking
        {% elif not trie.is_pairwise %}
        , bit_or(mask_bit) as frequent_item_mask
        , {{ aggregate_item_mask('bit_index', trie.bit_count) }} as triggering
        {% endif %}
    from lines
    group by customer_id
),

{% for partition in trie.partitions[:1 if leaf_arrays else none] %}
{% set n = loop.index0 %}
{% if not loop.first %}
-- A customer is finished when their list is full and no later source can enter it.
pending_{{ n }} as (
    select pending.*
    from pending_{{ n - 1 }} as pending
    left join (
        select customer_id
        from kept_{{ n - 1 }}
        {% if ranking.is_tuned %}
        cross join (
            select max(base_points) as max_points, (select max(value) from {{ trie.indexed_items }} as items) as max_value
            from {{ partition.leaves }} as leaves
            join {{ trie.indexed_items }} as items on items.bit_index = leaves.rhs
            where precedence > 0
        ) as bounds
        {% endif %}
        where rank = {{ top }}
        {% if ranking.is_valued %}
            and total >= {{ purchase_probability('max_points', 'history_size', ranking.fit) }} * max_value
        {% elif ranking.is_tuned %}
            and points + base_points >= max_points
        {% endif %}
    ) as finished on finished.customer_id = pending.customer_id
    where finished.customer_id is null
),

{% endif %}
-- Traverse the trie from each of the customer's items, following only edges to items that they have.
matches_{{ n }} as (
    {% if shortlists and loop.first %}
    select * from {{ shortlists }} as shortlists where {{ in_batch(batch) }}
    {% else %}
    {% if leaf_arrays %}
    select customer_id, unnest(rhs_array) as rhs, unnest(precedence_array) as precedence, unnest(points_array) as points
    {% else %}
    select {{ broadcast_hint(['leaves'] + partition.edge_aliases) }} lines.customer_id, leaves.rhs, leaves.precedence{{ points }}
    {% endif %}
    from lines
    {% if n or not trie.is_pairwise %}
    join pending_{{ n }} as pending on pending.customer_id = {{ probe_key('lines.customer_id') }}
    {% endif %}
    {% set path = namespace(node='lines.bit_index') %}
    {% for edge in partition.edge_aliases %}
    join {{ partition.edges }} as {{ edge }} on {{ edge }}.depth = {{ loop.index + 1 }} and {{ edge }}.parent_id = {{ probe_key(path.node) }}
        and {{ has_bit('pending.triggering', edge ~ '.bit_index') }}
    {% set path.node = edge ~ '.node_id' %}
    {% endfor %}
    {% if trie.is_pairwise %}
    join {{ leaf_arrays or partition.leaves }} as leaves on leaves.leaf_id = {{ probe_key(path.node) }}
    {% else %}
    join {{ partition.leaves }} as leaves on leaves.leaf_id = {{ path.node }} * {{ 2 ** trie.mask_bits }} + pending.frequent_item_mask
    {% endif %}
    where {{ 'lines.triggers' if has_flags else 'true' }}
    {% if not trie.is_pairwise and (has_flags or plan.blocks_owned) %}
        and {{ lacks_bit('pending.blocking' if has_flags else 'pending.triggering', 'leaves.rhs') }}
    {% endif %}
    {% if trie.has_not_left %}
        and (leaves.absent_index = 0 or {{ lacks_bit('pending.triggering', 'leaves.absent_index') }})
    {% endif %}
    {% if has_blocked_rows %}
    union all
    select customer_id, rhs, 0{{ ', 0' if points }} from blocked
    {% if n %}
    where customer_id in (select customer_id from pending_{{ n }})
    {% endif %}
    {% endif %}
    {% if n %}
    union all
    select customer_id, rhs, precedence{{ points }} from kept_{{ n - 1 }}
    {% if not engine.is_distributed %}
    where customer_id in (select customer_id from pending_{{ n }})
    {% endif %}
    {% endif %}
    {% endif %}
),

-- The best source of each item, unless one vetoes it.
best_{{ n }} as (
    select customer_id, rhs, min(precedence) as precedence{{ ', cast(sum(points) as bigint) as points' if points }}
    from matches_{{ n }}
    group by customer_id, rhs
    having min(precedence) > 0
),

candidates_{{ n }} as (
    select {{ broadcast_hint('items') if ranking.is_tuned or group_limits }} best.*{{ group_columns(group_limits) }}{{ ', base_points' if ranking.is_tuned }}
        {% if ranking.is_valued %}
        , history_size, {{ score_offer(ranking) }}
        {% endif %}
    from best_{{ n }} as best
    {% if ranking.is_tuned or group_limits %}
    join {{ trie.indexed_items }} as items on items.bit_index = {{ probe_key('best.rhs') }}
    {% endif %}
    {% if ranking.is_valued %}
    join pending_0 as sizes on sizes.customer_id = {{ probe_key('best.customer_id') }}
    {% endif %}
    {% if plan.allows_pairs %}
    where {{ is_allowed('best') }}
    {% endif %}
),

{% if shortlist == 'shortlist_' %}
-- A heap for each customer finds the score that an offer needs, so that the window sorts only those that reach it.
shortlist_{{ n }} as (
    select candidates.*
    from candidates_{{ n }} as candidates
    join (
        select customer_id, max({{ leading_sort_key(ranking) }}, {{ top }})[-1] as threshold
        from candidates_{{ n }}
        group by customer_id
    ) as thresholds on thresholds.customer_id = candidates.customer_id
    where {{ leading_sort_key(ranking) }} >= threshold
),

{% endif %}
kept_{{ n }} as (
    {% if plan.uses_heap and not ranking.is_summed and loop.last %}
    select customer_id, unnest(precedences) as precedence, generate_subscripts(precedences, 1) as rank
    from (select customer_id, min(precedence, {{ top }}) as precedences from candidates_{{ n }} group by customer_id) as heaps
    {% else %}
    {{ rank_candidates(shortlist ~ n, offer_order(ranking), top, group_limits) | indent(4) }}
    {% endif %}
){{ ',' if not leaf_arrays }}

{% endfor %}
{% if leaf_arrays %}
select customer_id, rhs, precedence, points from {{ 'shortlist_0' if plan.uses_heap else 'kept_0' }}
{% else %}
-- Each customer's list from the last partition that they were pending in. Spark computes a CTE once per reference,
-- so there all lists pass through every partition.
{% set columns = 'customer_id, rank, precedence' ~ points ~ group_columns(group_limits) ~ (', total, probability' if ranking.is_valued else ', base_points' if ranking.is_tuned else '') %}
lists as (
    {% for n in range(trie.partitions | length - 1) if not engine.is_distributed %}
    select {{ columns }} from kept_{{ n }} as kept
    where not exists (select 1 from pending_{{ n + 1 }} as pending where pending.customer_id = kept.customer_id)
    union all
    {% endfor %}
    select {{ columns }} from kept_{{ trie.partitions | length - 1 }}
),

new_offers as (
    select kept.customer_id, rank, precedence{{ group_columns(group_limits) }}, {{ 'total, probability' if ranking.is_valued else score_offer(ranking) }}
    from lists as kept
    {% if ranking.is_tuned and not ranking.is_valued %}
    join pending_0 as sizes on sizes.customer_id = {{ probe_key('kept.customer_id') }}
    {% endif %}
)
{% if plan.repeats %}

-- Own items compete with new ones by probability.
, merged as (
    select
        customer_id, rank as new_rank, precedence{{ group_columns(group_limits) }}, total, probability,
        cast(null as integer) as purchase_count, cast(null as integer) as days_since_purchase
    from new_offers
    union all
    select customer_id, null, precedence{{ group_columns(group_limits) }}, total, probability, purchase_count, days_since_purchase
    from {{ plan.repeats }} as repeats
    where {{ in_batch(batch) }} and customer_id in (select customer_id from customers)
    {% if plan.blocked_pairs %}
        and not exists (
            select 1 from ({{ filter_pairs("cause <> 'offerable'") }}) as filtered
            where filtered.customer_id = repeats.customer_id and filtered.rhs = repeats.rhs
        )
    {% endif %}
    {% if plan.allows_pairs %}
        and {{ is_allowed('repeats') }}
    {% endif %}
),

all_offers as (
    {{ rank_candidates('merged', 'total desc nulls last, new_rank nulls last, precedence', top, group_limits) | indent(4) }}
)
{% endif %}

select
    {{ result_id }} as result_id, customer_id, cast(rank as integer) as rank, precedence, total
    {{ ', probability' if ranking.is_tuned }}{{ ', purchase_count, days_since_purchase' if plan.repeats }}
from {{ 'all_offers' if plan.repeats else 'new_offers' }}
{% if plan.min_total is not none %}
where total >= {{ plan.min_total }}
{% endif %}
{% endif %}

-- name: name_offers
-- One row per offer, with its item's key.
select
    offers.customer_id, offers.rank, items.item, coalesce(offers.total, sources.score) as score, sources.rule_id,
    sources.source, offers.probability
from {{ offers }} as offers
join {{ sources }} as sources on sources.precedence = offers.precedence
join {{ items }} as items on items.item_id = sources.rhs_id
