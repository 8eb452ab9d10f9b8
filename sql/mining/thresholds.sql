-- Choose the minimum count: for --top-k, and to suggest one that fits the itemset limit. Run by mining/thresholds.py.
{% from 'mining/_macros.sql' import in_population %}

-- name: find_nth_count
-- The value of a count column that follows its `skip` highest values, if there is one.
select {{ column }} from {{ relation }} as counts order by {{ column }} desc limit 1 offset {{ skip }}

-- name: select_top_rules
-- The k most frequent rules. Ties follow the total order by confidence.
select rules.*
from {{ rules }} as rules
join (
    select itemset_id, {{ sorted_array('item_id') }} as item_ids from {{ subset_edges }} as edges group by itemset_id
) as lhs on lhs.itemset_id = rules.lhs_id
order by {{ in_population('n_both', strata) }} desc, confidence desc, size, rhs_id, item_ids
limit {{ k }}

-- name: count_itemsets_by_size
-- One row per itemset size.
select size, count(*) as itemset_count from {{ itemsets }} as itemsets group by size

-- name: select_level
select * from {{ itemsets }} as itemsets where size = {{ size }}
