-- Count each rule's items in each customer's purchases, keep the whole ones, and rank them.
create table peer_offers as
with matches as (
    select lines.basket, parts.precedence, count(*) as n_held
    from peer_lines as lines
    join peer_rule_items as parts using (item)
    group by lines.basket, parts.precedence
),

best as (
    select matches.basket, rules.rhs as item, min(precedence) as precedence
    from matches
    join peer_rules as rules using (precedence)
    where matches.n_held = rules.size
    group by matches.basket, rules.rhs
)

select basket, item
from (
    select basket, item, row_number() over (partition by basket order by precedence) as rank
    from best
    where not exists (select 1 from peer_lines as owned where owned.basket = best.basket and owned.item = best.item)
) as ranked
where rank <= 5
