-- Decide which items may be offered, and to whom. Run by scoring/offer_filters.py.
-- Lists and --never-because are resolved once, to rows of scoring_filters, and every channel applies those rows.
-- A denylist matches every normalized form of a key, and an allowlist matches strictly.
{% from 'scoring/_macros.sql' import allow_digest, deny_digest, strict_key %}

{# A list's rows, except those of forgotten customers, whose keys must not come back in a message. #}
{% macro select_rows(rows) %}
(
    select * from {{ rows }} as list_rows
    where customer is null or {{ deny_digest('customer') }} not in (select digest from {{ schema }}.forgotten_customers)
)
{%- endmacro %}

-- name: list_item_leaves
-- One row per item of the model and purchased item that counts as it: the item itself, or a member of the group.
select items.item_id, items.item, coalesce(members.member, items.item) as leaf
from {{ model.items }} as items
left join {{ model.members }} as members on members.item_id = items.item_id

-- name: list_item_names
-- One row per name that a list may use and purchased item that it stands for. An allowlist uses only strict names.
with group_names as (
    select path as name, item as leaf from {{ groups }} as hierarchy
    union
    select regexp_replace(path, '^.* > ', ''), item from {{ groups }} as hierarchy
),

names as (
    select item as name, leaf, true as is_strict from {{ leaves }} as leaves
    union
    select leaf, leaf, true from {{ leaves }} as leaves
    union
    select name, leaf, name not in (select leaf from {{ leaves }} as leaves) from group_names
    union
    select attribute, item, false from {{ model.items }} as items where attribute is not null
    {% if aliases %}
    union
    select item, successor, false from {{ aliases }} as aliases
    {% endif %}
)

select name, leaf, is_strict, {{ fold_key('name') }} as folded_name from names

-- name: select_typed_items
-- The names given to --never-because, as the rows of a list.
select {{ text('null') }} as customer, coalesce(key, '') as item from {{ keys }} as keys

-- name: resolve_denylist
-- One row per listed row, customer and item that it denies. A null customer or item stands for all.
-- A name denies its members and every group that has one of them. A cookie denies its users, and a user their cookies.
with listed as (
    select customer, item, {{ fold_key('customer') }} as folded_customer, {{ fold_key('item') }} as folded_item
    from {{ select_rows(rows) }} as list_rows
),

{% if identities %}
links as (
    select {{ fold_key('cookie') }} as cookie, {{ fold_key('customer') }} as person from {{ identities }} as identities
),

people as (
    select folded_customer, folded_customer as person from listed
    union
    select folded_customer, person from listed join links on links.cookie = listed.folded_customer
),

{% endif %}
denied_customers as (
    {% if identities %}
    select folded_customer, person as denied from people
    union
    select folded_customer, cookie from people join links on links.person = people.person
    {% else %}
    select distinct folded_customer, folded_customer as denied from listed
    {% endif %}
),

named as (
    select folded_name, leaf from {{ names }} as names where folded_name in (select folded_item from listed)
),

denied_items as (
    select folded_item, folded_item as denied from listed
    union
    select folded_name, {{ fold_key('leaf') }} from named
    union
    select folded_name, {{ fold_key('leaves.item') }} from named join {{ leaves }} as leaves on leaves.leaf = named.leaf
)

select
    {{ text(kind) }} as kind,
    md5(denied_customers.denied) as customer_digest,
    denied_items.denied as item,
    cast(null as bigint) as max_offers,
    {{ to_double('null') }} as value,
    listed.customer as listed_customer,
    listed.item as listed_item,
    listed.item is null or listed.folded_item in (select folded_name from named) as is_item_known
from listed
left join denied_customers on denied_customers.folded_customer = listed.folded_customer
left join denied_items on denied_items.folded_item = listed.folded_item

-- name: resolve_allowlist
-- One row per listed row and item that it allows, with a null item where it allows none.
-- A group is allowed if all its members are. In a list of pairs, a row without a customer allows nothing.
with listed as (
    select
        {{ allow_digest('customer', ignores_case) }} as customer_digest,
        customer,
        item,
        {{ strict_key('item', ignores_case) }} as strict_item,
        cast(least({{ to_double('max_offers') }}, case when max_offers is not null then 1e15 end) as bigint) as max_offers,
        {{ to_double('value') }} as value
    from {{ select_rows(rows) }} as list_rows
),

named as (
    select listed.*, names.leaf
    from listed
    left join {{ names }} as names on names.is_strict and {{ strict_key('names.name', ignores_case) }} = listed.strict_item
        and {{ 'listed.customer is not null' if has_customers else 'true' }}
),

allowed as (
    select coalesce(customer_digest, '') as customer_digest, leaves.item, min(max_offers) as max_offers, min(value) as value
    from named
    join (select *, count(*) over (partition by item_id) as leaf_count from {{ leaves }} as leaves) as leaves on leaves.leaf = named.leaf
    group by 1, leaves.item, leaf_count
    having count(distinct leaves.leaf) = leaf_count
)

select
    {{ text("'offerable'") }} as kind, nullif(customer_digest, '') as customer_digest, item, max_offers, value,
    {{ text('null') }} as listed_customer, {{ text('null') }} as listed_item, cast(null as boolean) as is_item_known
from allowed
union all
select distinct 'offerable', customer_digest, {{ text('null') }}, cast(null as bigint), {{ to_double('null') }}, customer, item, leaf is not null
from named

-- name: select_filters
-- The rows of scoring_filters for all lists.
select distinct kind, customer_digest, item, max_offers, value
from {{ resolved }} as resolved
where item is not null or kind <> 'offerable'

-- name: describe_filters
-- Which kinds of filter rows there are, so that later steps leave out the others. One row.
select
    count(case when kind = 'suppress' and customer_digest is not null then 1 end) > 0 as denies_customers,
    count(case when kind = 'offerable' and customer_digest is not null then 1 end) > 0 as allows_pairs,
    count(max_offers) > 0 as has_stock,
    count(value) > 0 as has_values,
    coalesce(bit_xor(case when customer_digest is null then {{ stable_hash("kind || ' ' || item") }} end), 0) as digest
from {{ filters }} as filters

-- name: find_rhs_items
-- One row per name given to --rhs and item that it selects: the item of that name, or else the group's members.
select matches.typed, coalesce(named.item_id, members.item_id) as item_id
from {{ matches }} as matches
left join {{ model.items }} as named on named.item = matches.stored_key
left join {{ names }} as names on matches.stored_key is null and names.is_strict and names.name = matches.key
left join {{ model.items }} as members on members.item = names.leaf

-- name: override_values
-- The model's items, with the values that --offerable gives in place of the historical ones.
select {{ columns | reject('eq', 'value') | join(', ') }}, coalesce(listed.listed_value, items.value) as value
from {{ items }} as items
left join (
    select item as listed_item, min(value) as listed_value from {{ filters }} as filters where kind = 'offerable' group by item
) as listed on listed.listed_item = items.item

-- name: explain_item_filters
-- One row per item of the model. `cause` names the filter that keeps it from every customer, if one does.
select
    items.*,
    {% for limit in group_limits %}
    groups_{{ limit.level }}.group_id as {{ limit.column }},
    {% endfor %}
    {{ 'allowed.max_offers' if has_allowlist else 'cast(null as bigint)' }} as max_offers,
    case
        when items.attribute is not null then 'attribute'
        {% if attribute_names %}
        when items.item like '%=%' and split_part(items.item, '=', 1) in ({{ attribute_names | join(', ') }}) then 'attribute'
        {% endif %}
        {% if rhs_ids is not none %}
        when items.item_id not in ({{ rhs_ids | join(', ') }}) then 'rhs'
        {% endif %}
        {% if filters %}
        when {{ fold_key('items.item') }} in (
            select item from {{ filters }} as filters where kind = 'suppress' and customer_digest is null
        ) then 'suppress'
        {% endif %}
        {% if has_allowlist %}
        when allowed.item is null then 'offerable'
        when allowed.max_offers = 0 then 'stock'
        {% endif %}
        {% if ranks_by_value %}
        when items.value < 0 then 'value'
        {% endif %}
    end as cause,
    {% if filters %}
    {{ fold_key('items.item') }} in (select item from {{ filters }} as filters where kind = 'never_because') as is_private
    {% else %}
    false as is_private
    {% endif %}
from {{ items }} as items
{% if has_allowlist %}
left join (
    select item, min(max_offers) as max_offers from {{ filters }} as filters where kind = 'offerable' group by item
) as allowed on allowed.item = items.item
{% endif %}
{% for limit in group_limits %}
left join (
    select leaves.item_id, dense_rank() over (order by min(path)) as group_id
    from {{ leaves }} as leaves
    join {{ groups }} as hierarchy on hierarchy.item = leaves.leaf and hierarchy.level = {{ limit.level }}
    group by leaves.item_id
    having min(path) = max(path)
) as groups_{{ limit.level }} on groups_{{ limit.level }}.item_id = items.item_id
{% endfor %}

-- name: select_offerable_items
select * from {{ items }} as items where cause is null
