-- The public views of models. A new column goes last, because `create or replace view` keeps grants and dependent
-- views only then.

-- name: create_rules
{% set model = {
    'version': schema ~ '.stored_versions',
    'items': schema ~ '.stored_items',
    'itemsets': schema ~ '.stored_itemsets',
    'rules': schema ~ '.stored_rules',
    'stated': schema ~ '.stated_measures',
} %}
{% set names = {
    'model': 'The model.',
    'rule_id': 'The rule. No two rules of any model or version share an id.',
    'lhs': 'The left side, for display. rule_items has its items.',
    'rhs': 'The right side.',
    'form': 'positive, not right, not left or not both. The counts describe the form as stated.',
    'lhs_size': 'How many items the left side has.',
    'n_both': 'Baskets that contain both sides.',
    'n_lhs': 'Baskets that contain the left side.',
    'n_rhs': 'Baskets that contain the right side.',
    'n_baskets': 'All baskets that were mined.',
} %}
{% set details = {
    'redundant': 'Whether a rule with a subset of this left side is at least as confident.',
    'label': 'The label of the right side.',
    'version': 'The version of the model.',
    'n_both_target': 'Mined on a sample: how many of n_both contain the target.',
    'n_lhs_target': 'Mined on a sample: how many of n_lhs contain the target.',
    'n_rhs_target': 'Mined on a sample: how many of n_rhs contain the target.',
    'n_baskets_target': 'Mined on a sample: how many of n_baskets contain the target.',
    'lhs_label': 'The labels of the left side, for display. Null if none of its items has one.',
} %}
{# Measures that measures.toml declares after expected_value follow `details`. #}
{% set columns = dict(names) %}
{% for name, meaning in meanings.items() %}
{% set _ = columns.update({name: meaning}, **(details if name == 'expected_value' else {})) %}
{% endfor %}

create or replace view {{ schema }}.rule_versions as
select {{ columns | join(', ') }}
from (
{% include 'mining/models:measure_rules' %}

) as measured;

create or replace view {{ schema }}.rules as
select {{ columns | join(', ') }}
from (
{% include 'mining/models:measure_rules' %}

) as measured
where version_id in (select version_id from {{ schema }}.stored_models);

{{ comment('rule_versions', 'One row per rule of every version that is kept.', columns) }}
{{ comment('rules', 'One row per rule of the current version of each model.', columns) }}

-- name: create_rule_items
create or replace view {{ schema }}.rule_items as
select models.name as model, rules.rule_id, items.item, items.label
from {{ schema }}.stored_models as models
join {{ schema }}.stored_rules as rules on rules.version_id = models.version_id
join {{ schema }}.stored_itemset_items as members on members.version_id = rules.version_id and members.itemset_id = rules.lhs_id
join {{ schema }}.stored_items as items on items.version_id = members.version_id and items.item_id = members.item_id;

{{ comment('rule_items', 'One row per left-side item of a rule, in the current version of each model.', {
    'model': 'The model.',
    'rule_id': 'The rule.',
    'item': 'The item.',
    'label': 'Its label.',
}) }}

-- name: create_itemsets
{% set model = {
    'version': schema ~ '.stored_versions',
    'items': schema ~ '.stored_items',
    'itemsets': schema ~ '.stored_itemsets',
    'itemset_items': schema ~ '.stored_itemset_items',
} %}
create or replace view {{ schema }}.itemsets as
select model, itemset_id, items, size, n, support, closed, maximal, generator, lift, labels
from (
{% include 'mining/models:measure_itemsets' %}

) as measured
where version_id in (select version_id from {{ schema }}.stored_models);

{{ comment('itemsets', 'One row per itemset of the current version of each model.', {
    'model': 'The model.',
    'itemset_id': 'The itemset.',
    'items': 'Its items, for display. itemset_items has them as rows.',
    'size': 'How many items it has.',
    'n': 'Baskets that contain all of them.',
    'support': 'Their share of all baskets.',
    'closed': 'Whether every larger itemset is rarer. Null if the search did not determine it.',
    'maximal': 'Whether no larger itemset is frequent. Null if the search did not determine it.',
    'generator': 'Whether every proper subset is more frequent.',
    'lift': 'Its support divided by the product of the supports of its items. 1 is independence.',
    'labels': 'The labels of its items, for display. Null if none of them has one.',
}) }}

-- name: create_itemset_items
create or replace view {{ schema }}.itemset_items as
select models.name as model, members.itemset_id, items.item, items.label
from {{ schema }}.stored_models as models
join {{ schema }}.stored_itemset_items as members on members.version_id = models.version_id
join {{ schema }}.stored_items as items on items.version_id = members.version_id and items.item_id = members.item_id;

{{ comment('itemset_items', 'One row per item of an itemset, in the current version of each model.', {
    'model': 'The model.',
    'itemset_id': 'The itemset.',
    'item': 'The item.',
    'label': 'Its label.',
}) }}

-- name: create_model_versions
create or replace view {{ schema }}.model_versions as
select
    versions.model,
    versions.version,
    versions.version_id = models.version_id as is_current,
    versions.created_at,
    versions.dataset,
    versions.n_rules,
    versions.n_itemsets,
    versions.n_baskets,
    (
        select string_agg(scorings.name, ', ' order by scorings.name)
        from {{ schema }}.stored_scorings as scorings
        where scorings.version_id = versions.version_id
    ) as scorings,
    versions.version_id as run_id,
    versions.options
from {{ schema }}.stored_versions as versions
join {{ schema }}.stored_models as models on models.name = versions.model;

{{ comment('model_versions', 'One row per version of a model that is kept.', {
    'model': 'The model.',
    'version': 'The version. No number is used twice.',
    'is_current': 'Whether the other views show this version.',
    'created_at': 'When it was stored, in UTC.',
    'dataset': 'The dataset that it scores by default.',
    'n_rules': 'How many rules it has.',
    'n_itemsets': 'How many itemsets it has.',
    'n_baskets': 'How many baskets were mined.',
    'scorings': 'The scorings that use it, for display. It is kept for as long as there is one.',
    'run_id': 'The run that created it.',
    'options': 'The options that created it, as JSON.',
}) }}
