-- Compile ranked sources into the structure that scoring/offers:choose_offers joins customers to. Run by scoring/trie.py.
-- Each item gets a bit_index in customers' bit sets; index 0 is an item that every customer has. The most frequent
-- items also form a customer's frequent_item_mask. The rest of a left side is a path in a trie, rarest item first.

-- name: get_longest_history
select coalesce(max(line_count), 0)
from (select count(*) as line_count from {{ lines }} as lines group by customer_id) as sizes

-- name: select_reachable_sources
select * from {{ sources }} as sources where precedence <= {{ last }}

-- name: list_pair_leaves
-- Summed pair rules need no trie: an item's bit_index is its id, and a rule is a leaf of its left item.
-- One row per source. A veto has precedence 0.
select
    coalesce(itemset_items.item_id, 0) as leaf_id,
    sources.rhs_id as rhs,
    case when sources.not_right then 0 else sources.precedence end as precedence,
    sources.points
from {{ sources }} as sources
left join {{ itemset_items }} as itemset_items on itemset_items.itemset_id = sources.lhs_id
where sources.source <> 'repeat'
order by leaf_id

-- name: collect_pair_leaves
-- The same leaves as arrays. One row per left item.
select leaf_id, array_agg(rhs) as rhs_array, array_agg(precedence) as precedence_array, array_agg(points) as points_array
from {{ leaves }} as leaves
group by leaf_id

-- name: list_pair_bit_indexes
select distinct model_item_id as item_id, model_item_id as bit_index from {{ purchase_keys }} as purchase_keys

-- name: list_left_sides
-- One row per left side in use, with its items as an array.
select itemset_id as lhs_id, {{ sorted_array('item_id') }} as items
from {{ itemset_items }} as itemset_items
where itemset_id in (select lhs_id from {{ sources }} as sources)
group by itemset_id

-- name: prune_rules
-- A rule is no customer's best if a rule with the same right side and part of its left side precedes it.
-- Comparing with left sides of one item less finds nearly all of them. One row per remaining source.
with subsets as (
    select longer.lhs_id, sides.lhs_id as subset_id
    from (select lhs_id, items, unnest(items) as dropped from {{ sides }} as sides) as longer
    join {{ sides }} as sides on sides.items = {{ remove_element('longer.items', 'longer.dropped') }}
),

positive as (
    select precedence, lhs_id, rhs_id from {{ sources }} as sources where not not_left and not not_right
),

dominated as (
    select distinct rules.precedence
    from subsets
    join positive as rules on rules.lhs_id = subsets.lhs_id
    join positive as shorter on shorter.lhs_id = subsets.subset_id and shorter.rhs_id = rules.rhs_id
    where shorter.precedence < rules.precedence
)

select sources.*
from {{ sources }} as sources
left join dominated on dominated.precedence = sources.precedence
where dominated.precedence is null

-- name: assign_bit_indexes
-- One row per item that a source mentions, or with `all_items` per item of the model. The most frequent comes first.
with mentions as (
    select itemset_items.item_id, sides.rule_count
    from {{ itemset_items }} as itemset_items
    join (select lhs_id, count(*) as rule_count from {{ sources }} as sources group by lhs_id) as sides
        on sides.lhs_id = itemset_items.itemset_id
    union all
    select rhs_id, count(*) from {{ sources }} as sources group by rhs_id
    {% if all_items %}
    union all
    select item_id, 0 from {{ items }} as items
    {% endif %}
),

used as (
    select item_id, cast(sum(rule_count) as bigint) as rule_count from mentions group by item_id
)

select
    items.item_id,
    {{ assign_ids('items.n desc nulls last, used.rule_count desc, items.item_id') }} as bit_index,
    used.rule_count
from {{ items }} as items
join used on used.item_id = items.item_id

-- name: list_frequent_items
select rule_count from {{ bit_indexes }} as bit_indexes where bit_index <= {{ count }} order by bit_index

-- name: trace_paths
-- What a customer needs to match each left side: frequent items as a mask, and the others as a path.
-- One row per left side and way to match it.
with lhs_bits as (
    select itemset_items.itemset_id as lhs_id, bit_indexes.bit_index
    from {{ itemset_items }} as itemset_items
    join {{ bit_indexes }} as bit_indexes on bit_indexes.item_id = itemset_items.item_id
),

required as (
    select lhs_id, false as not_left, 0 as absent_index, bit_index
    from lhs_bits
    where lhs_id in (select lhs_id from {{ sources }} as sources where not not_left)
    {% if not_left %}

    union all

    -- "Not left" holds when some item is the first that the customer lacks, and only one item can be.
    select absent.lhs_id, true, absent.bit_index, case when present.bit_index < absent.bit_index then present.bit_index end
    from lhs_bits as absent
    join lhs_bits as present on present.lhs_id = absent.lhs_id and present.bit_index <= absent.bit_index
    where absent.lhs_id in (select lhs_id from {{ sources }} as sources where not_left)
    {% endif %}
)

select
    lhs_id,
    not_left,
    absent_index,
    bit_or(case when bit_index <= {{ mask_bits }} then 1 << (bit_index - 1) else 0 end) as required_mask,
    coalesce({{ sorted_array('bit_index', 'desc', 'bit_index > %s' | format(mask_bits)) }}, cast(array[] as integer[])) as path
from required
group by lhs_id, not_left, absent_index

-- name: get_depth
select coalesce(max({{ array_size('path') }}), 0) from {{ paths }} as paths

-- name: number_nodes
-- The trie: one row per distinct prefix of a path. The root is 0, and a first item's node is its bit_index.
with prefixes as (
    select distinct path[1:depth] as path
    from (select distinct path from {{ paths }} as paths) as paths
    cross join generate_series(0, {{ depth }}) as depths (depth)
    where depth <= coalesce({{ array_size('path') }}, 0)
)

select
    path,
    case
        when {{ array_size('path') }} > 1 then {{ bit_count }} + cast(row_number() over () as integer)
        else coalesce(path[1], 0)
    end as node_id
from prefixes

-- name: attach_rules
-- Attach each source to its left side's trie node, once per compatible frequent_item_mask, so that whatever depends
-- on the frequent items alone is decided here. One row per node, mask and right side. A veto has precedence 0.
with attached as (
    select
        coalesce(nodes.node_id, 0) as node_id,
        coalesce(paths.required_mask, 0) as required_mask,
        coalesce(paths.absent_index, 0) as absent_index,
        rhs.bit_index as rhs,
        case when {{ triggers_block }} and rhs.bit_index <= {{ mask_bits }} then 1 << (rhs.bit_index - 1) else 0 end as blocking_mask,
        case when sources.not_right then 0 else sources.precedence end as precedence,
        sources.points
    from {{ sources }} as sources
    left join {{ paths }} as paths on paths.lhs_id = sources.lhs_id and paths.not_left = sources.not_left
    left join {{ nodes }} as nodes on nodes.path = paths.path
    join {{ bit_indexes }} as rhs on rhs.item_id = sources.rhs_id
    where sources.source <> 'repeat'
),

leaves as (
    select node_id, cast(mask as integer) as mask, rhs, absent_index, min(precedence) as precedence
        {{ ', cast(sum(points) as bigint) as points' if is_summed }}
    from attached
    join generate_series(0, {{ 2 ** mask_bits - 1 }}) as masks (mask) on mask & (required_mask | blocking_mask) = required_mask
    group by node_id, mask, rhs, absent_index
)

select
    leaves.node_id * {{ 2 ** mask_bits }} + leaves.mask as leaf_id,
    leaves.rhs,
    leaves.absent_index,
    leaves.precedence
    {{ ', leaves.points' if is_summed }}
from leaves
{% if not is_summed %}
-- A source cannot win if the mask alone offers its item with a better precedence.
left join (select * from leaves where node_id = 0 and absent_index = 0) as roots
    on roots.mask = leaves.mask and roots.rhs = leaves.rhs
where leaves.precedence <= coalesce(roots.precedence, leaves.precedence)
{% endif %}
order by leaf_id

-- name: describe_indexed_items
-- One row per bit_index, with what ranking and limits need to know about its item.
select
    bit_indexes.bit_index,
    items.item_id as model_item_id,
    {{ fixed_point('items.base_weight', ranking.fit.score_scale) if ranking.is_tuned else 0 }} as base_points,
    items.value,
    items.repeat_logit
    {% for limit in group_limits %}
    , items.{{ limit.column }}
    {% endfor %}
from {{ bit_indexes }} as bit_indexes
join {{ items }} as items on items.item_id = bit_indexes.item_id

-- name: map_purchased_items
-- One row per item of the customers' dataset and bit_index that it sets, with its bit in the mask.
select
    purchased.item_id,
    indexed.bit_index,
    case when indexed.bit_index <= {{ mask_bits }} then 1 << (indexed.bit_index - 1) else 0 end as mask_bit
from {{ purchased }} as purchased
join {{ purchase_keys }} as purchase_keys on purchase_keys.item = purchased.item
join {{ indexed_items }} as indexed on indexed.model_item_id = purchase_keys.model_item_id

-- name: select_partition
-- The leaves of one range of precedences. Vetoes apply in every partition.
select * from {{ leaves }} as leaves where precedence = 0 or precedence between {{ first }} and {{ last }}

-- name: list_edges
-- The edges that lead to a partition's leaves. One row per depth and edge from a node to its child.
-- A path that has ended loops on itself through bit_index 0, so one chain of joins finds matches of every length.
select distinct
    cast(depths.depth as integer) as depth,
    parents.node_id as parent_id,
    children.node_id,
    coalesce(ends.path[depths.depth], 0) as bit_index
from (
    select path from {{ nodes }} as nodes
    where node_id in (select {{ quotient('leaf_id', 2 ** mask_bits) }} from {{ leaves }} as leaves)
) as ends
cross join generate_series(2, {{ depth }}) as depths (depth)
join {{ nodes }} as parents on parents.path = ends.path[1:depths.depth - 1]
join {{ nodes }} as children on children.path = ends.path[1:depths.depth]
order by 1, 2
