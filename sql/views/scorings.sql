-- Public views and functions of scorings.
{% from 'scoring/_macros.sql' import offer_columns %}

{% macro arm(control) %}case when {{ control }} then 'control' when not {{ control }} then 'treatment' end{% endmacro %}

{# Why recommend cannot answer, or null. #}
{% macro find_problem(with_policies) %}
case
    when model_name not in (select name from {{ schema }}.stored_models)
        then 'There is no model "' || model_name || '". The view {{ schema }}.rules shows the models.'
    {% if with_policies %}
    when scoring_name not in (select name from {{ schema }}.stored_scorings) and scoring_name is not null
        then 'There is no scoring "' || scoring_name || '". The view {{ schema }}.scorings shows the scorings.'
    else (
        select 'Scoring "' || min(name) || '" was stored without its filters by an earlier release. Score it again.'
        from (
            {% include 'scoring/recommend:select_policies' %}

        ) as policies
        where result_id is null
    )
    {% endif %}
end
{%- endmacro %}
{% set with_policies, with_exclusions = true, true %}
{% set about_recommend = "'The best offers for one basket of items: rank, item, rule_id, confidence, lift and probability.'" %}

-- name: create_scores
create or replace view {{ schema }}.scores as
select
    scorings.name as scoring,
    versions.model,
    versions.version,
    {{ offer_columns(arm('customers.control')) | indent(4) }}
from {{ schema }}.stored_scorings as scorings
join {{ schema }}.stored_versions as versions on versions.version_id = scorings.version_id
join {{ schema }}.scored_customers as customers on customers.result_id = scorings.result_id
join {{ schema }}.stored_offers as offers on offers.result_id = customers.result_id and offers.customer_id = customers.customer_id
join {{ schema }}.offer_sources as sources on sources.result_id = offers.result_id and sources.precedence = offers.precedence;

{{ comment('scores', 'One row per offer of each scoring.', {
    'scoring': 'The scoring.',
    'model': 'The model that it used.',
    'version': 'The version of that model.',
    'customer': 'The customer.',
    'rank': 'The position in the list of this customer; 1 is the best.',
    'item': 'The item offered.',
    'label': 'Its label.',
    'score': 'The ranking measure of the rule, its sum over all matching rules, or the probability of a tuned model. Otherwise null for a best seller.',
    'source': 'rule, repeat for an item that the customer has bought before, or popular for a best seller.',
    'rule_id': 'The best rule behind the offer; see rule_versions.',
    'lhs': 'The left side of that rule, for display.',
    'confidence': 'The confidence of that rule.',
    'lift': 'The lift of that rule.',
    'arm': 'treatment or control, when the scoring holds customers out.',
    'probability': 'The estimate of a tuned model that the customer buys the item within its horizon.',
    'reason': 'Why the item is offered, in words.',
    'lhs_label': 'The labels of the left side, for display.',
}) }}

-- name: create_scorings
create or replace view {{ schema }}.scorings as
select
    scorings.name as scoring,
    versions.model,
    versions.version,
    scorings.dataset,
    scorings.filters,
    scorings.n_customers,
    scorings.n_served as n_customers_with_offers,
    scorings.n_offers,
    scorings.scored_at,
    scorings.newest_purchase,
    scorings.batch_id
from {{ schema }}.stored_scorings as scorings
join {{ schema }}.stored_versions as versions on versions.version_id = scorings.version_id;

{{ comment('scorings', 'One row per scoring.', {
    'scoring': 'The scoring.',
    'model': 'The model that it used.',
    'version': 'The version of that model.',
    'dataset': 'The dataset whose customers it scored.',
    'filters': 'The lists and limits that applied, as JSON.',
    'n_customers': 'How many customers were scored.',
    'n_customers_with_offers': 'How many of them have an offer, the control arm included.',
    'n_offers': 'How many offers it has.',
    'scored_at': 'When it was stored, in UTC.',
    'newest_purchase': 'The newest purchase that it saw.',
    'batch_id': 'Its batch in offer_history, if it was scored with --keep.',
}) }}

-- name: create_offer_history
create or replace view {{ schema }}.offer_history as
select
    scoring, run_id, offered_at, customer, rank, item, rule_id, {{ arm('control') }} as arm,
    batch_id, model, version, score, probability, source, reason
from {{ schema }}.offer_log
where is_delivered is not false;

{{ comment('offer_history', 'One row per offer that score --keep recorded, except those that append left out.', {
    'scoring': 'The scoring.',
    'run_id': 'The run that made the offer.',
    'offered_at': 'When it was made, in UTC, or the time of score --until.',
    'customer': 'The customer.',
    'rank': 'The position in the list of this customer.',
    'item': 'The item offered.',
    'rule_id': 'The best rule behind the offer. Null for a best seller or a repeat purchase.',
    'arm': 'treatment or control, when the scoring held customers out.',
    'batch_id': 'The batch.',
    'model': 'The model that made the offer.',
    'version': 'The version of that model.',
    'score': 'The score of the offer.',
    'probability': 'The probability of a purchase, from a tuned model.',
    'source': 'rule, repeat or popular.',
    'reason': 'Why the item was offered, in words.',
}) }}

-- name: create_offer_outcomes
-- A dataset that is read in place has no purchases here: the view would show them to roles that cannot read its source.
{% macro is_offered(table) %}
({{ table }}.item = log.item or exists (
    select 1 from {{ schema }}.dataset_groups as hierarchy
    where hierarchy.dataset_id = {{ table }}.dataset_id and hierarchy.item = {{ table }}.item and hierarchy.path = log.item
))
{%- endmacro %}
create or replace view {{ schema }}.offer_outcomes as
select
    log.scoring, log.batch_id, log.run_id, log.offered_at, log.customer, log.rank, log.item, {{ arm('log.control') }} as arm,
    log.source, log.reason, log.probability,
    coalesce(datasets.storage_type = 'stored', false) as is_tracked,
    purchase.bought_at,
    purchase.value - coalesce(refund.value, 0) as net_value
from {{ schema }}.offer_log as log
left join {{ schema }}.stored_datasets as datasets on datasets.name = log.dataset
left join {{ schema }}.dataset_customers as customers on customers.dataset_id = datasets.dataset_id and customers.customer = log.customer
left join lateral (
    select lines.bought_at, sum(lines.value) as value, lead(lines.bought_at) over (order by lines.bought_at) as next_bought_at
    from {{ schema }}.dataset_lines as lines
    join {{ schema }}.dataset_items as items on items.dataset_id = lines.dataset_id and items.item_id = lines.item_id
    where lines.dataset_id = customers.dataset_id and lines.customer_id = customers.customer_id
        and lines.bought_at >= log.offered_at and {{ is_offered('items') }}
    group by lines.bought_at
    order by lines.bought_at
    limit 1
) as purchase on true
left join lateral (
    select sum(returns.value) as value
    from {{ schema }}.dataset_returns as returns
    where returns.dataset_id = customers.dataset_id and returns.customer = log.customer and {{ is_offered('returns') }}
        and returns.returned_at >= purchase.bought_at and returns.returned_at < coalesce(purchase.next_bought_at, timestamp 'infinity')
) as refund on true
where log.is_delivered is not false;

{{ comment('offer_outcomes', 'One row per offer in offer_history, with the first later purchase of its item.', {
    'scoring': 'The scoring.',
    'batch_id': 'The batch.',
    'run_id': 'The run that made the offer.',
    'offered_at': 'When it was made.',
    'customer': 'The customer.',
    'rank': 'The position in the list of this customer.',
    'item': 'The item offered.',
    'arm': 'treatment or control, when the scoring held customers out.',
    'source': 'rule, repeat or popular.',
    'reason': 'Why the item was offered, in words.',
    'probability': 'The probability of a purchase, from a tuned model.',
    'is_tracked': 'Whether the purchases are in a loaded dataset. If not, the outcome is unknown here; use evaluate --scoring.',
    'bought_at': 'When the customer first bought the item, or a member of the group, after the offer.',
    'net_value': 'The value of that purchase, less what they returned before buying it again.',
}) }}

-- name: create_recommend
-- Every call plans the whole body, so calls without a customer get an overload without policies. Its typed argument
-- makes DuckDB prefer it where both overloads fit.
create or replace macro {{ schema }}.recommend
{% for with_policies in (false, true) %}
{% if with_policies %}
(model_name, basket, top := 5, customer_key := null, excluded_items := null, scoring_name := null)
{% else %}
(model_name varchar, basket, top := 5)
{% endif %}
as table (
select *
from (
{% with with_exclusions = with_policies %}{% include 'scoring/recommend:recommend_offers' %}{% endwith %}

)
union all
select null, error(problem), null, null, null, null from (select {{ find_problem(with_policies) }} as problem) where problem is not null
order by rank
){{ ';' if loop.last else ',' }}
{% endfor %}

comment on macro table {{ schema }}.recommend is {{ about_recommend }};

-- name: create_recommend (postgres)
-- A function keeps its plan between calls, which halves the time of one.
create or replace function {{ schema }}.recommend(
    model_name text, basket text[], top integer default 5,
    customer_key text default null, excluded_items text[] default null, scoring_name text default null
)
returns table (rank integer, item text, rule_id bigint, confidence float8, lift float8, probability float8)
language plpgsql stable parallel safe
set jit = off
set plan_cache_mode = force_generic_plan
set join_collapse_limit = 1
set enable_hashjoin = off
set enable_mergejoin = off
as $function$
#variable_conflict use_column
declare
    problem text := {{ find_problem(true) }};
begin
    if problem is not null then
        raise exception '%', problem;
    elsif customer_key is null and scoring_name is null then
        return query
        {% with with_policies = false %}{% include 'scoring/recommend:recommend_offers' %}{% endwith %};
    else
        return query
        {% include 'scoring/recommend:recommend_offers' %};
    end if;
end
$function$;

comment on function {{ schema }}.recommend is {{ about_recommend }};
