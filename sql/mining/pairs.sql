-- Count the pairs of frequent items, by joining each basket to itself. It is level 2 of the sparse plan of apriori.sql.
-- The counts are kept in a hash table, or in a matrix where few items form many pairs. Run by mining/pairs.py.
{% from 'mining/_macros.sql' import sum_weights %}

-- name: select_long_basket_items
-- The self-join of a basket is quadratic, so the few longest baskets are probed with given pairs instead.
-- Their total weight is under max_weight, so each frequent pair is also in another basket. One row per basket and item.
with long_baskets as (
    select
        basket_id,
        row_number() over (order by count(*) desc, basket_id) as size_rank,
        sum({{ 'max(weight)' if is_weighted else 1 }}) over (order by count(*) desc, basket_id) as running_weight
    from {{ basket_items }} as basket_items
    group by basket_id
    having count(*) > {{ min_size }}
)

select basket_items.*, cast(running_weight as bigint) as running_weight
from {{ basket_items }} as basket_items
join long_baskets on long_baskets.basket_id = basket_items.basket_id
where size_rank <= {{ max_count }} and running_weight < {{ max_weight }}

-- name: get_long_basket_weight
select max(running_weight) from {{ long_basket_items }} as long_basket_items

-- name: build_basket_arrays
-- One row per other basket with at least `min_size` frequent items.
select basket_id, array_agg(item_rank) as item_ranks{{ ', max(weight) as weight' if is_weighted }}
from {{ basket_items }} as basket_items
{% if long_basket_items %}
where basket_id not in (select distinct basket_id from {{ long_basket_items }} as long_basket_items)
{% endif %}
group by basket_id
having count(*) >= {{ min_size }}

-- name: measure_baskets
-- One row: the largest basket, and the pairs in all baskets.
select coalesce(max(size), 0) as max_size, {{ to_double('coalesce(sum(size * (size - 1)), 0)') }} / 2 as pair_count
from (select cast({{ array_size('item_ranks') }} as bigint) as size from {{ basket_arrays }} as basket_arrays) as sizes

-- name: estimate_pair_counts
-- One row per first item, with an upper bound on its distinct pairs. It sizes the partitions of count_pairs.
select item_rank as key, least({{ item_count }} - item_rank, line_count * {{ max_basket_size }}) as cost
from {{ frequent_items }} as frequent_items
where tier = 0

-- name: count_pairs
-- Join each basket to itself. One row per pair that starts in this partition and reaches min_pair_weight.
with first_items as (
    select {{ unnest_array('item_ranks') }} as first_rank, item_ranks{{ ', weight' if is_weighted }}
    from {{ basket_arrays }} as basket_arrays
),

pairs as (
    select first_rank, {{ unnest_array('item_ranks') }} as second_rank{{ ', weight' if is_weighted }}
    from first_items
    where first_rank between {{ partition.first }} and {{ partition.last }}
)

select first_rank, second_rank, {{ sum_weights(is_weighted) }} as support_count
from pairs
where second_rank > first_rank
group by first_rank, second_rank
having {{ sum_weights(is_weighted) }} >= {{ min_pair_weight }}

-- name: choose_matrix
-- Whether a matrix with a counter for every two items is faster than the hash table of count_pairs.
select false

-- name: choose_matrix (duckdb)
-- Each thread has a matrix of its own, and initializing a cell costs as much as counting three pairs.
{% set cell_count = 4 ** item_count.bit_length() * worker_count %}
select {{ item_count < 2048 and pair_count >= 3 * cell_count and (not memory_bytes or 50 * cell_count <= memory_bytes) }}

-- name: choose_matrix (postgres)
-- Adding 1,500 digits, or reading two cells, costs as much as counting one pair in a hash table. The matrix fits work_mem.
{% set row_digits = item_count * digit_count %}
select {{ item_count * row_digits <= 50000000 and pair_count >= line_count * (1 + row_digits / 1500) + item_count ** 2 / 2 }}

-- name: fill_matrix (duckdb)
-- One row per pair. The remainders change no rank, but tell the planner the ranges that a perfect hash table needs.
select
    cast(first_rank as uinteger) % {{ item_count + 1 }} as first_rank,
    cast(second_rank as uinteger) % {{ item_count + 1 }} as second_rank,
    {{ sum_weights(is_weighted) }} as support_count
from (
    select first_rank, unnest(item_ranks) as second_rank{{ ', weight' if is_weighted }}
    from (select *, unnest(item_ranks) as first_rank from {{ basket_arrays }})
)
where second_rank > first_rank
group by 1, 2
having support_count >= {{ min_pair_weight }}

-- name: fill_matrix (postgres)
-- A row of the matrix is one numeric, with digit_count decimal digits per item, so one addition counts a whole basket.
-- One row per item, over this partition of the baskets.
select first_rank, sum(counters) as counters
from (
    select unnest(item_ranks) as first_rank, counters
    from (
        select item_ranks, (
            select sum(cast({{ 'weight' if is_weighted else 1 }} || 'e' || {{ digit_count }} * ({{ item_count }} - item_rank) as numeric))
            from unnest(item_ranks) as item_rank
        ) as counters
        from {{ basket_arrays }} as basket_arrays
        where abs(hashint8(basket_id) % {{ partition_count }}) between {{ partition.first }} and {{ partition.last }}
        offset 0
    ) as baskets
) as first_items
group by first_rank

-- name: read_matrix (duckdb)
-- The rows of count_pairs.
select cast(first_rank as integer) as first_rank, cast(second_rank as integer) as second_rank, support_count from {{ matrix }}

-- name: read_matrix (postgres)
-- Bytes are sliced in constant time, unlike text.
select *
from (
    select
        first_rank,
        second_rank,
        cast(encode(substr(digits, 1 + {{ digit_count }} * (second_rank - 1), {{ digit_count }}), 'escape') as bigint) as support_count
    from (
        select
            first_rank,
            generate_series(first_rank + 1, {{ item_count }}) as second_rank,
            digits
        from (
            select first_rank, convert_to(lpad(cast(sum(counters) as text), {{ digit_count * item_count }}, '0'), 'UTF8') as digits
            from {{ matrix }} as matrix
            group by first_rank
            offset 0
        ) as matrix_rows
    ) as cells
) as pairs
where support_count >= {{ min_pair_weight }}

-- name: add_long_basket_counts
-- One row per counted pair, with the long baskets that contain it added to its count.
select first_rank, second_rank, cast(sum(support_count) as bigint) as support_count
from (
    select first_rank, second_rank, support_count from {{ pairs }} as pairs
    union all
    select first_rank, second_rank, {{ 'first_items.weight' if is_weighted else 1 }}
    from {{ pairs }} as pairs
    join {{ long_basket_items }} as first_items on first_items.item_rank = pairs.first_rank
    join {{ long_basket_items }} as second_items
        on second_items.basket_id = first_items.basket_id and second_items.item_rank = pairs.second_rank
) as counts
group by first_rank, second_rank
