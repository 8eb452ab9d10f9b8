-- Find bundles: large sets of items that recur as a whole, such as a gift box that is recorded as its contents.
-- Every subset of a bundle is frequent, which would force the automatic minimum count above the bundle's count.
-- Run by mining/bundles.py.

-- name: find_bundle_baskets
-- One row per bundle and basket that contains at least min_overlap of its items.
with large_lines as (
    select {{ broadcast_hint('items') }} lines.basket_id, cast(items.item_id as bigint) as item_id, lines.weight
    from {{ baskets.lines }} as lines
    join {{ items }} as items on items.source_id = lines.item_id
    where items.n >= {{ min_weight }} and items.attribute is null
        and lines.basket_id in (select basket_id from {{ baskets.headers }} as headers where line_count >= {{ min_size }})
),

-- MinHash with two hash functions puts most near-duplicates in one bucket.
signatures as (
    select
        basket_id,
        max(weight) as weight,
        min(item_id * 1327217885 % 2147483647) * 2147483647 + min(item_id * 889516852 % 2147483647) as bucket
    from large_lines
    group by basket_id
),

-- Additional items can spread a bundle's baskets over several buckets, hence the lower threshold.
buckets as (
    select bucket, sum(weight) as bucket_weight
    from signatures
    group by bucket
    having sum(weight) * 4 >= {{ min_weight }} and sum(weight) > 1
),

bundle_items as (
    select buckets.bucket, large_lines.item_id, count(*) over (partition by buckets.bucket) as bundle_size
    from large_lines
    join signatures on signatures.basket_id = large_lines.basket_id
    join buckets on buckets.bucket = signatures.bucket
    group by buckets.bucket, large_lines.item_id
    having sum(large_lines.weight) >= {{ min_overlap }} * max(bucket_weight)
),

matches as (
    select basket_id, bundle_size, min(large_lines.item_id) as item_id, sum(max(weight)) over (partition by bucket) as bundle_weight
    from large_lines
    join bundle_items on bundle_items.item_id = large_lines.item_id
    where bundle_size >= {{ min_size }}
    group by basket_id, bucket, bundle_size
    having count(*) >= {{ min_overlap }} * bundle_size
)

select basket_id, bundle_size, item_id from matches where bundle_weight >= {{ min_weight }}

-- name: describe_largest_bundle
-- One row: the size of the largest bundle, and one of its items.
select bundle_size, items.item
from {{ bundle_baskets }} as bundle_baskets
join {{ items }} as items on items.item_id = bundle_baskets.item_id
order by bundle_size desc, items.item_id
limit 1

-- name: select_other_headers
-- One row per basket that contains no bundle.
select *
from {{ baskets.headers }} as headers
where not exists (select 1 from {{ bundle_baskets }} as bundle_baskets where bundle_baskets.basket_id = headers.basket_id)
