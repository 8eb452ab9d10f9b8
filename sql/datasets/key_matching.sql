-- Resolve typed and listed keys to stored ones. Run by datasets/key_matching.py.
-- A key matches strictly if it is equal after normalize_key, or else if it is the only one with its canonical form.
-- A denylist compares fold_key instead, which also ignores letter case and leading zeros. See sql/engines/.

-- name: select_typed_keys
-- One row per key that a user typed, in order.
select position, typed, {{ normalize_key('typed') }} as key
from (
    values {% for key in keys %}({{ loop.index }}, {{ key }}){{ ', ' if not loop.last }}{% endfor %}

) as typed_keys (position, typed)

-- name: match_keys
-- Add stored_key, the strict match in the column `column` of `stored`, to each row of `keys`.
-- The second lookup reads `stored` only if some key has no exact match.
with exact as (
    select keys.*, stored.{{ column }} as exact_key
    from {{ keys }} as keys
    left join {{ stored }} as stored on stored.{{ column }} = keys.key
),

canonical as (
    select {{ canonicalize_key(column) }} as canonical_key, min({{ column }}) as stored_key
    from {{ stored }} as stored
    where exists (select 1 from exact where exact_key is null)
        and {{ canonicalize_key(column) }} in (select {{ canonicalize_key('key') }} from exact where exact_key is null)
    group by 1
    having count(*) = 1
)

select exact.*, coalesce(exact.exact_key, canonical.stored_key) as stored_key
from exact
left join canonical on canonical.canonical_key = {{ canonicalize_key('exact.key') }}

-- name: match_items
-- One row per typed key, in order, with its item_id if it matches an item.
select matches.typed, items.item_id
from {{ matches }} as matches
left join {{ items }} as items on items.item = matches.stored_key
order by matches.position

-- name: list_item_names
-- The candidates for "Did you mean".
select item, label from {{ items }} as items limit 200000
