-- The examples that the demo shows. Run by demo/tour.py.

-- name: find_conflicts
-- What the demo would replace, but did not make.
with own as (
    select name from stored_datasets where name = 'shop' and options like '%rulescore-demo-orders.csv%'
)

select name from stored_datasets where name = 'shop' and name not in (select name from own)
union all
select model from stored_versions where model in ('tuned', 'offers') and coalesce(dataset, '') not in (select name from own)
union all
select name from stored_scorings where name in ('tuned', 'offers') and dataset not in (select name from own)

-- name: pick_rules
-- The best rule for each of a few right sides.
select distinct on (confidence_rank) lhs, rhs, confidence, lift
from (
    select *, min(rule_id) over (partition by rhs) as confidence_rank
    from rules
    where model = 'offers' and n_both >= 100
) as rules
order by confidence_rank, rule_id
limit 5

-- name: pick_customer
-- A customer with a short history and a full list.
select customer
from scores
where scoring = 'tuned' and rank = 3 and source = 'rule' and customer in (
    select customer from customer_items where dataset = 'shop' group by customer having count(*) <= 7
)
order by probability desc, customer
limit 1
