-- The body of the function recommend: score one basket as score would, under the options stored with the model.
-- model_name, basket, top, customer_key, excluded_items and scoring_name are its arguments. See views/scorings.sql.
{% from 'mining/_macros.sql' import formula, population %}
{% from 'scoring/_macros.sql' import allow_digest, best_seller_order, deny_digest, is_best_seller, is_control, purchase_probability %}
{% set is_current = 'version_id = (select version_id from current_version)' %}

-- name: match_rules
-- The rules whose left side the basket has whole, by counting its items in it. One row per rule.
select rule_id, lhs_id, rhs_id, not_left, not_right, is_in_id_order
from {{ schema }}.stored_rules as rules
join current_version using (version_id)
join (
    select itemset_id, count(*) as item_count
    from {{ schema }}.stored_itemset_items
    join basket_items using (version_id, item_id)
    group by itemset_id
    union all
    select itemset_id, 0 from {{ schema }}.stored_itemsets where size = 0
) as counts on counts.itemset_id = rules.lhs_id and counts.item_count = rules.lhs_size

-- name: match_rules (postgres)
-- An index finds the left sides whose rarest item the basket has, which is far fewer rows than counting reads.
select rule_id, lhs_id, rhs_id, not_left, not_right, is_in_id_order
from current_version
cross join (select item_id from basket_items union all select 0) as anchors
join {{ schema }}.stored_itemsets as sides on sides.rarest_id = anchors.item_id and sides.version_id = current_version.version_id
join {{ schema }}.stored_rules as rules on rules.lhs_id = sides.itemset_id and rules.version_id = sides.version_id
where sides.item_ids <@ array(select item_id from basket_items)

-- name: select_policies
-- The scorings whose policy applies: the one that is named, or for a customer every scoring of the model.
select scorings.name, policies.*
from {{ schema }}.stored_scorings as scorings
join {{ schema }}.stored_versions as versions on versions.version_id = scorings.version_id
left join {{ schema }}.scoring_policies as policies on policies.result_id = scorings.result_id
where scorings.name = scoring_name or (scoring_name is null and customer_key is not null and versions.model = model_name)

-- name: apply_policies
-- The CTEs that turn those policies into rows of `denied`: an item_id, or null for every item.
{% set customer = '(select key from customer)' %}
{% set now = "(current_timestamp at time zone 'UTC')" %}
model_items as not materialized (
    select * from {{ schema }}.stored_items where {{ is_current }}
),

customer as materialized (
    select {{ normalize_key(text('customer_key')) }} as key
),

policies as materialized (
    {% include 'scoring/recommend:select_policies' %}

),

digests as materialized (
    select
        {{ deny_digest('key') }} as denied, {{ allow_digest('key', false) }} as allowed, {{ allow_digest('key', true) }} as allowed_in_any_case,
        {{ digest(canonicalize_key('key')) }} as forgotten
    from customer
),

filters as materialized (
    select filters.result_id, kind, item
    from policies
    join {{ schema }}.scoring_filters as filters on filters.result_id = policies.result_id and customer_digest is null
    union all
    select filters.result_id, kind, item
    from policies
    cross join digests
    join {{ schema }}.scoring_filters as filters on filters.result_id = policies.result_id
        and customer_digest in (denied, allowed, allowed_in_any_case)
    where customer_digest = case when kind = 'suppress' then denied when ignores_case then allowed_in_any_case else allowed end
),

folded_items as materialized (
    select item_id, {{ fold_key('item') }} as item from model_items where exists (select 1 from filters where kind <> 'offerable')
),

contacts as materialized (
    select run_id, offered_at, item
    from {{ schema }}.offer_log
    where offer_log.customer in ({{ customer }}, (select {{ canonicalize_key('key') }} from customer), (select {{ canonicalize_key('key') }} || '.0' from customer))
        and is_delivered is not false and exists (select 1 from policies)
),

denied as materialized (
    select item_id from filters left join folded_items using (item) where kind = 'suppress' and (item is null or item_id is not null)
    union all
    select item_id
    from policies
    cross join model_items
    where has_allowlist and not exists (
        select 1 from filters where filters.result_id = policies.result_id and kind = 'offerable' and filters.item = model_items.item
    )
    union all
    select item_id
    from policies
    join contacts on offered_at >= cooldown_start or extract(epoch from {{ now }} - offered_at) < cooldown_seconds
    join model_items on model_items.item = contacts.item
    union all
    select null
    from policies
    where {{ is_control(customer, 'seed', 'control_threshold') }}
        or max_contacts <= (select count(distinct run_id) from contacts where extract(epoch from {{ now }} - offered_at) < contact_seconds)
    union all
    select null from digests join {{ schema }}.forgotten_customers on digest in (denied, forgotten)
),

private_sides as materialized (
    select itemset_items.itemset_id
    from filters
    join folded_items using (item)
    join {{ schema }}.stored_itemset_items as itemset_items on itemset_items.item_id = folded_items.item_id
    where kind = 'never_because' and {{ is_current }}
),

-- name: recommend_offers
-- One row per offer. DuckDB plans this at every call, and each subquery or further scan adds about a millisecond.
{% macro resolve_items(array) %}
select distinct version_id, item_id
from current_version
cross join (select {{ normalize_key('typed') }} as item from (select {{ text('unnest(%s)' | format(array)) }} as typed) as typed_keys) as keys
join (
    select version_id, item_id, item from {{ schema }}.stored_items
    union all
    select version_id, item_id, member from {{ schema }}.stored_members
) as names using (version_id, item)
{% endmacro %}
with current_version as materialized (
    select
        versions.version_id, combine, fallback, rank_by, n_baskets, n_baskets_target, rest_weight,
        intercept, score_coefficient, history_coefficient, score_scale, intercept is not null as is_tuned,
        rank_by is null and combine is null and target_id is null as is_in_id_order
    from {{ schema }}.stored_versions as versions
    join {{ schema }}.stored_models as models on models.version_id = versions.version_id
    where models.name = model_name
),

basket_items as materialized (
    {{ resolve_items('basket') | indent(4) }}
),

{% if with_policies %}
{% include 'scoring/recommend:apply_policies' %}

{% endif %}
{% set blocked = 'blocked' if with_exclusions else 'basket_items' %}
{% if with_exclusions %}
blocked as materialized (
    select item_id from basket_items
    union all
    select item_id from ({{ resolve_items('cast(excluded_items as text[])') | indent(4) }}) as excluded
    {% if with_policies %}
    union all
    select item_id from denied where item_id is not null
    {% endif %}
),

{% endif %}
matched as materialized (
    {% filter indent(4, first=true) %}{% include 'scoring/recommend:match_rules' %}{% endfilter %}

),

-- The matching rules, and enough best sellers to fill the list.
sources as (
    select rhs_id as item_id, array[coalesce(precedence, rule_id), rule_id] as rule_key, fixed_point_score
    from matched
    left join {{ schema }}.rule_precedences as precedences using (rule_id)
    where not not_left and not not_right and (is_in_id_order or precedence is not null)
        and rhs_id not in (select item_id from {{ blocked }})
    {% if with_policies %}
        and lhs_id not in (select itemset_id from private_sides)
    {% endif %}

    union all

    (
        select item_id, null, null
        from current_version
        join {{ schema }}.stored_items using (version_id)
        where fallback = 'popular'
            and {{ is_best_seller('(select * from current_version join %s.stored_items using (version_id))' | format(schema), 'is_tuned') | indent(12) }}
            and (value < 0 and rank_by = 'expected_value') is not true
            and item_id not in (select item_id from {{ blocked }})
        order by {{ best_seller_order('is_tuned') }}
        limit top
    )
),

offers as (
    select *, row_number() over (
        order by rule_key is null and not is_tuned, points desc, rule_key nulls last, {{ best_seller_order('is_tuned') }}
    ) as rank
    from (
        select
            current_version.*, item, n, base_weight, rule_key,
            case when combine = 'sum' then rule_points + {{ fixed_point('base_weight', 'score_scale') }} end as points
        from current_version
        cross join (
            select item_id, min(rule_key) as rule_key, coalesce(sum(fixed_point_score), 0) as rule_points from sources group by item_id
        ) as best
        join {{ schema }}.stored_items using (version_id, item_id)
        where attribute is null
    ) as candidates
),

cells as (
    select *, {{ population('n_lhs') }} - a as b, {{ population('n_rhs') }} - a as c
    from (
        select
            rank, item, points, is_tuned, intercept, score_coefficient, history_coefficient, score_scale, rest_weight, rules.*,
            {{ population('n_both') }} as a, {{ population('n_baskets') }} as n
        from offers
        left join {{ schema }}.stored_rules as rules on rules.rule_id = offers.rule_key[2]
        where rank <= top or top is null
    ) as counts
)

{% set fit = {'intercept': 'intercept', 'score_coefficient': 'score_coefficient', 'history_coefficient': 'history_coefficient', 'score_scale': 'score_scale'} %}
select
    cast(rank as integer) as rank,
    item,
    cells.rule_id,
    coalesce({{ formula('confidence') }}, stated.confidence) as confidence,
    coalesce({{ formula('lift') }}, stated.lift) as lift,
    case when is_tuned then {{ purchase_probability('points', '(select count(*) from basket_items)', fit) | indent(4) }} end as probability
from cells
left join {{ schema }}.stated_measures as stated on stated.rule_id = cells.rule_id
{% if with_policies %}
where not exists (select 1 from denied where item_id is null)
{% endif %}
order by 1
