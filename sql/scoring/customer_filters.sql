-- Apply the resolved lists and the contact policy to customers. Run by scoring/customer_filters.py.
{% from 'scoring/_macros.sql' import allow_digest, deny_digest %}

-- name: list_recent_contacts
-- The logged offers of every scoring that the contact policy looks back on, with the model's item_id.
-- One row per customer and item under --cooldown, and one with a null item per customer at the --max-contacts limit.
-- The control arm's offers count too, so that the arms stay comparable.
with delivered as (
    select *
    from {{ schema }}.offer_log
    where is_delivered is not false
        and offered_at > {{ [policy.cooldown_since, policy.contact_since] | select | min }}
        {% if customer %}
        and {{ canonicalize_key('customer') }} = {{ canonicalize_key(customer) }}
        {% endif %}
        {% if policy.until %}
        and offered_at <= {{ policy.until }}
        {% endif %}
        and (scoring <> {{ policy.scoring }} or batch_id <> coalesce({{ policy.batch_id }}, ''))
)

{% if policy.cooldown_since %}
select {{ canonicalize_key('customer') }} as customer, items.item_id
from delivered
join (
    select item, item_id from {{ items }} as items
    {% if aliases %}
    union all
    select aliases.item, item_id from {{ aliases }} as aliases join {{ items }} as items on items.item = aliases.successor
    {% endif %}
) as items on items.item = delivered.item
where offered_at > {{ policy.cooldown_since }}
{% endif %}
{{ 'union all' if policy.cooldown_since and policy.contact_since }}
{% if policy.contact_since %}
select customer, cast(null as integer) as item_id
from (
    select distinct {{ canonicalize_key('customer') }} as customer, run_id
    from delivered
    where offered_at > {{ policy.contact_since }}
) as contacts
group by customer
having count(*) >= {{ policy.max_contacts }}
{% endif %}

-- name: match_customer_filters
-- One row per customer, item and filter that concerns both. A null item excludes the customer altogether.
-- The cause 'offerable' with an item allows that pair; every other row blocks it.
with customers as (
    select
        customer_id,
        {{ deny_digest('customer') if filters.denies_customers else text('null') }} as deny_digest,
        {{ allow_digest('customer', filters.ignores_case) if filters.allows_pairs else text('null') }} as allow_digest,
        {{ canonicalize_key('customer') }} as canonical_key
    from {{ customers }} as customers
)

select cast(null as integer) as customer_id, cast(null as integer) as item_id, {{ text('null') }} as cause where false
{% if filters.denies_customers %}
union all
select customers.customer_id, items.item_id, 'suppress'
from customers
join {{ rows }} as filters on filters.kind = 'suppress' and filters.customer_digest = customers.deny_digest
left join (select item_id, {{ fold_key('item') }} as folded_item from {{ items }} as items) as items on items.folded_item = filters.item
where filters.item is null or items.item_id is not null
{% endif %}
{% if filters.allows_pairs %}
union all
select customers.customer_id, allowed.item_id, 'offerable'
from customers
left join (
    select customer_digest, item_id
    from {{ rows }} as filters
    join {{ items }} as items on items.item = filters.item
    where kind = 'offerable'
) as allowed on allowed.customer_digest = customers.allow_digest
{% endif %}
{% if contacts %}
union all
select customers.customer_id, contacts.item_id, case when contacts.item_id is null then 'max_contacts' else 'cooldown' end
from {{ contacts }} as contacts
join customers on customers.canonical_key = contacts.customer
{% endif %}
order by 1

-- name: count_exclusions
-- The size of each kind of customer filter. One row per cause.
select cause, count(case when item_id is null then 1 end) as customer_count, count(item_id) as pair_count
from {{ customer_filters }} as customer_filters
group by cause

-- name: select_included_customers
select *
from {{ customers }} as customers
where not exists (
    select 1 from {{ customer_filters }} as excluded where excluded.customer_id = customers.customer_id and excluded.item_id is null
)
order by customer_id

-- name: fingerprint_filters
-- One row per customer with filters, with a hash of them.
select
    customer_id,
    bit_xor(coalesce(hash, 1) * case cause when 'suppress' then 1 when 'offerable' then 2 else 3 end) as filter_fingerprint
from (select distinct customer_id, item_id, cause from {{ customer_filters }} as customer_filters) as customer_filters
left join (select item_id, {{ quotient(stable_hash('item'), 4) }} as hash from {{ items }} as items) as items using (item_id)
group by customer_id

-- name: digest_customers
-- One row per customer and form of their key that a list is compared with.
select customer, {{ allow_digest('customer', ignores_case) if is_allowlist else deny_digest('customer') }} as customer_digest
from {{ customers }} as customers
