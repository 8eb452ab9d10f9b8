-- Pattern-Fusion finds long patterns without enumerating their subsets. The pool starts as all short frequent patterns.
-- Each round draws seeds, fuses each seed with the patterns that have nearly the same baskets, closes the union, and
-- adds it to the pool. A pattern's `items` are ranks of frequent items, and n is its support count.
-- Run by mining/colossal_patterns.py.
{% from 'mining/_macros.sql' import block_key, in_population, match_blocks, sum_bits %}

{# Whether a union is frequent, and a subset with subset_count baskets is a core pattern of it. #}
{% macro can_fuse(union_count, subset_count) %}
{{ union_count }} >= {{ min_weight }} and {{ in_population(union_count, strata) }} / {{ in_population(subset_count, strata) }} >= {{ tau }}
{%- endmacro %}

-- name: list_initial_patterns
-- One row per itemset of the search, with the items of its chain of prefixes.
with recursive ancestors as (
    select itemset_id, support_count, prefix_id, item_rank
    from {{ itemsets }} as itemsets

    union all

    select ancestors.itemset_id, ancestors.support_count, prefixes.prefix_id, prefixes.item_rank
    from ancestors
    join {{ itemsets }} as prefixes on prefixes.itemset_id = ancestors.prefix_id
)

select support_count as n, {{ sorted_array('item_rank') }} as items, false as is_next_seed
from ancestors
group by itemset_id, support_count

-- name: number_patterns
-- One row per pattern that is new to the pool. random_key depends only on --seed and the items, so every engine
-- draws the same seeds.
select
    {{ last_id }} + row_number() over ({{ any_order() }}) as pattern_id,
    {{ stable_hash("%s || ':' || array_to_string(items, ',')" | format(text(seed))) }} as random_key,
    {{ array_size('items') }} as size,
    n,
    items,
    {{ round }} as round,
    is_next_seed
from {{ patterns }} as patterns
{% if pool %}
where items not in (select items from {{ pool }} as pool where round > 0)
{% endif %}

-- name: list_members
-- One row per pattern and item.
select pattern_id, size, {{ unnest_array('items') }} as item
from {{ patterns }} as patterns

-- name: list_frequent_pairs
-- One row per frequent pair and direction. An item is also paired with itself.
select items[1] as item, items[size] as partner, n from {{ pool }} as pool where size <= 2
union all
select items[2], items[1], n from {{ pool }} as pool where size = 2

-- name: draw_seeds
-- A round starts here. One row per seed: a random sample of the uncovered patterns, and the last round's full unions.
(select pattern_id, random_key, size, n, items from {{ uncovered }} as uncovered order by random_key limit {{ draws }})

union all

select pattern_id, random_key, size, n, items from {{ pool }} as pool where round = {{ round - 1 }} and is_next_seed

-- name: build_seed_bitmaps
-- The intersection of the bitmaps of a seed's items. One row per seed and non-empty block.
select members.pattern_id as seed_id, {{ block_key('bitmaps', is_weighted) }}, bit_and(bitmaps.bits) as bits
from {{ members }} as members
join {{ item_bitmaps }} as bitmaps on bitmaps.itemset_id = members.item
group by members.pattern_id, members.size, {{ block_key('bitmaps', is_weighted) }}
having count(*) = members.size and {{ count_bits('bit_and(bitmaps.bits)') }} > 0

-- name: find_extensions
-- One row per seed and item with which the seed is a core pattern. No pattern with another item can fuse with the seed.
-- An item is implied if all of the seed's baskets contain it.
with candidates as (
    -- An item shares no more baskets with the seed than with the seed's rarest item, which is its first.
    select seeds.pattern_id as seed_id, seeds.n, pairs.partner as item
    from {{ frequent_pairs }} as pairs
    join {{ seeds }} as seeds on seeds.items[1] = pairs.item
    where {{ can_fuse('pairs.n', 'seeds.n') }}
),

counts as (
    select
        candidates.seed_id,
        candidates.n,
        candidates.item,
        {{ sum_bits('seed_bitmaps.bits & bitmaps.bits', 'bitmaps', is_weighted) }} as union_count
    from candidates
    join {{ seed_bitmaps }} as seed_bitmaps on seed_bitmaps.seed_id = candidates.seed_id
    join {{ item_bitmaps }} as bitmaps
        on bitmaps.itemset_id = candidates.item and {{ match_blocks('seed_bitmaps', 'bitmaps', is_weighted) }}
    group by candidates.seed_id, candidates.n, candidates.item
)

select seed_id, item, union_count = n as is_implied
from counts
where {{ can_fuse('union_count', 'n') }}

-- name: build_extension_bitmaps
-- The baskets of a seed that contain an extension. One row per seed, extension that is not implied, and block of the seed.
select
    extensions.seed_id,
    extensions.item,
    {{ block_key('seed_bitmaps', is_weighted) }},
    seed_bitmaps.bits & coalesce(bitmaps.bits, ~seed_bitmaps.bits) as bits
from {{ extensions }} as extensions
join {{ seed_bitmaps }} as seed_bitmaps on seed_bitmaps.seed_id = extensions.seed_id
left join {{ item_bitmaps }} as bitmaps
    on bitmaps.itemset_id = extensions.item and {{ match_blocks('bitmaps', 'seed_bitmaps', is_weighted) }}
where not extensions.is_implied

-- name: find_balls
-- A seed's ball is the patterns that can fuse with it, ordered by the Jaccard distance between their baskets. Two core
-- patterns of one union are within 1 - 1 / (2 / tau - 1) of each other, so that bound needs no test of its own.
-- One row per seed and pattern with an item that is not implied; close_unions adds the implied items.
with candidates as (
    select extensions.seed_id, members.pattern_id
    from {{ members }} as members
    join {{ extensions }} as extensions on extensions.item = members.item
    where extensions.seed_id in (select seed_id from {{ extensions }} as extensions where not is_implied)
    group by extensions.seed_id, members.pattern_id, members.size
    having count(*) = members.size and not bool_and(extensions.is_implied)
),

intersections as (
    select candidates.seed_id, candidates.pattern_id, {{ block_key('bitmaps', is_weighted) }}, bit_and(bitmaps.bits) as bits
    from candidates
    join {{ members }} as members on members.pattern_id = candidates.pattern_id
    join {{ extension_bitmaps }} as bitmaps on bitmaps.seed_id = candidates.seed_id and bitmaps.item = members.item
    group by candidates.seed_id, candidates.pattern_id, {{ block_key('bitmaps', is_weighted) }}
),

unions as (
    select seed_id, pattern_id, {{ sum_bits('bits', 'intersections', is_weighted) }} as union_count
    from intersections
    group by seed_id, pattern_id
)

select
    unions.seed_id,
    unions.pattern_id,
    pool.n,
    -- Among equally distant patterns, each seed starts at its own random_key.
    row_number() over (
        partition by unions.seed_id
        order by
            1 - {{ to_double('union_count') }} / (seeds.n + pool.n - union_count),
            pool.random_key < seeds.random_key, pool.random_key, pool.round
    ) as step
from unions
join {{ pool }} as pool on pool.pattern_id = unions.pattern_id
join {{ seeds }} as seeds on seeds.pattern_id = unions.seed_id
where {{ can_fuse('union_count', 'greatest(seeds.n, pool.n)') }}

-- name: fuse_balls
-- Add the ball's patterns to the seed in order, while all of them remain core patterns of the union. Each step lowers
-- the union's count and can only raise the maximum count of its patterns, so the valid steps are a prefix.
-- Two are kept: the last, and the one with the most items times baskets, because the last often adds a noise item.
-- One row per kept step and block of its union.
with first_steps as (
    select balls.seed_id, members.item, min(balls.step) as step
    from {{ balls }} as balls
    join {{ members }} as members on members.pattern_id = balls.pattern_id
    group by balls.seed_id, members.item
),

step_bitmaps as (
    select
        first_steps.seed_id,
        first_steps.step,
        {{ block_key('bitmaps', is_weighted) }},
        count(*) as added_count,
        bit_and(bit_and(bitmaps.bits)) over (
            partition by first_steps.seed_id, {{ block_key('bitmaps', is_weighted) }} order by first_steps.step
        ) as bits
    from first_steps
    join {{ extension_bitmaps }} as bitmaps on bitmaps.seed_id = first_steps.seed_id and bitmaps.item = first_steps.item
    group by first_steps.seed_id, first_steps.step, {{ block_key('bitmaps', is_weighted) }}
),

unions as (
    select seed_id, step, added_count, {{ sum_bits('bits', 'step_bitmaps', is_weighted) }} as n
    from step_bitmaps
    group by seed_id, step, added_count
),

steps as (
    select
        unions.*,
        seeds.size + sum(added_count) over preceding_steps as size,
        max(greatest(seeds.n, balls.n)) over preceding_steps as max_pattern_count
    from unions
    join {{ balls }} as balls on balls.seed_id = unions.seed_id and balls.step = unions.step
    join {{ seeds }} as seeds on seeds.pattern_id = unions.seed_id
    window preceding_steps as (partition by unions.seed_id order by unions.step)
),

valid_steps as (
    select
        steps.*,
        step = max(step) over (partition by seed_id) as is_last,
        row_number() over (partition by seed_id order by size * n desc, step) = 1 as is_largest
    from steps
    where {{ can_fuse('n', 'max_pattern_count') }}
)

select
    valid_steps.seed_id,
    valid_steps.step,
    valid_steps.n,
    valid_steps.is_last,
    {{ block_key('step_bitmaps', is_weighted) }},
    step_bitmaps.bits
from step_bitmaps
join valid_steps on valid_steps.seed_id = step_bitmaps.seed_id and valid_steps.step = step_bitmaps.step
where is_last or is_largest

-- name: close_unions
-- Add to each union every item that all of its baskets contain. Such an item is an extension of the seed.
-- One row per distinct closure, which number_patterns then adds to the pool.
with results as (
    -- A seed with an empty ball is its own union.
    select distinct seeds.pattern_id as seed_id, unions.step, coalesce(unions.n, seeds.n) as n, unions.is_last
    from {{ seeds }} as seeds
    left join {{ unions }} as unions on unions.seed_id = seeds.pattern_id
),

closure_members as (
    select results.*, extensions.item
    from {{ extensions }} as extensions
    join results on results.seed_id = extensions.seed_id
    where extensions.is_implied

    union all

    select unions.seed_id, unions.step, unions.n, unions.is_last, bitmaps.item
    from {{ extension_bitmaps }} as bitmaps
    join {{ unions }} as unions on unions.seed_id = bitmaps.seed_id and {{ match_blocks('unions', 'bitmaps', is_weighted) }}
    group by unions.seed_id, unions.step, unions.n, unions.is_last, bitmaps.item
    having bool_and((unions.bits & bitmaps.bits) = unions.bits)
),

closures as (
    select n, is_last, {{ sorted_array('item') }} as items
    from closure_members
    group by seed_id, step, n, is_last
)

select n, items, coalesce(bool_or(is_last), false) as is_next_seed
from closures
group by n, items

-- name: select_uncovered
-- One row per initial pattern that is a subset of no new pattern. Later seeds are drawn only from these, so that one
-- large pattern cannot attract all draws.
with covered as (
    select members.pattern_id
    from {{ members }} as members
    join {{ new_members }} as new_members on new_members.item = members.item
    group by members.pattern_id, members.size, new_members.pattern_id
    having count(*) = members.size
)

select *
from {{ uncovered }} as uncovered
where not exists (select 1 from covered where covered.pattern_id = uncovered.pattern_id)

-- name: select_longest_patterns
-- After the last round. One row per pattern of the model.
select * from {{ pool }} as pool where round > 0 order by size desc, n desc, random_key limit {{ top }}

-- name: flag_patterns
-- One row per pattern. It is maximal if find_extensions, with a tau of 0, finds only implied items.
select
    pattern_id as itemset_id,
    n,
    true as closed,
    pattern_id not in (select seed_id from {{ extensions }} as extensions where not is_implied) as maximal,
    cast(null as boolean) as generator
from {{ patterns }} as patterns

-- name: resolve_members
-- Convert ranks to item ids. One row per pattern and item.
select members.pattern_id as itemset_id, frequent_items.item_id
from {{ members }} as members
join {{ frequent_items }} as frequent_items on frequent_items.item_rank = members.item

-- name: select_empty_rules
-- No rows, with the columns of Draft.rules.
select lhs_id, rhs_id, not_left, not_right, redundant, n_both, n_lhs, n_rhs, {{ to_double('null') }} as confidence
from {{ schema }}.stored_rules
where false

-- name: list_patterns
-- One row per pattern, longest first. The preview fits a terminal.
select
    itemset_id,
    size,
    n,
    support,
    maximal,
    case when length(items) > 60 then left(items, 59) || '…' else items end as preview,
    items
from {{ itemsets }} as itemsets
order by size desc, support desc, itemset_id
