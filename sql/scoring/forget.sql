-- Resolve a request to every stored form of its keys, and delete those customers from scorings and the offer log.
-- datasets/deletion.sql deletes them from datasets. Run by scoring/forget.py.
{% from 'datasets/_macros.sql' import as_key, is_forgotten %}

-- name: select_listed_keys
-- One row per row of --from.
select row_number() over () as position, {{ as_key(column | name, kind) }} as key from {{ source }} as source

-- name: list_requested_keys
-- One row per requested key. A blank one has a null key.
{% for option, keys in requests.items() %}
select '{{ option }}' as origin, position, key, {{ fold_key('key') }} as folded_key from {{ keys }} as keys
{{ 'where key is not null' if option == 'from' }}
{{ 'union all' if not loop.last }}
{% endfor %}

-- name: list_links
-- One row per link of a cookie to a user, with folded keys. A cookie that is itself a user belongs to no other user.
with links as (
    select distinct {{ fold_key('cookie') }} as cookie_key, {{ fold_key('customer') }} as user_key
    from (
        {% for links in identities %}
        select cookie, customer from {{ links }} as links {{ 'union' if not loop.last }}
        {% endfor %}
    ) as links
)

select cookie_key, user_key, count(*) over (partition by cookie_key) > 1 as is_shared
from links
where not exists (select 1 from links as users where users.user_key = links.cookie_key)

-- name: find_ambiguous_keys
-- Requested cookies that several users share, none of whom is forgotten. One row per key.
select origin, position
from {{ requested }} as requested
where folded_key in (
    select cookie_key from {{ links }} as links where is_shared
    except
    select cookie_key from {{ links }} as links
    where user_key = {{ placeholder }} or user_key in (select folded_key from {{ requested }} as requested)
)
order by origin, position

-- name: list_forgotten_keys
-- The requested keys, the user of each requested cookie, and the cookies that only those users had. One row per key.
with users as (
    select folded_key from {{ requested }} as requested
    union
    select user_key from {{ links }} as links
    where not is_shared and cookie_key in (select folded_key from {{ requested }} as requested)
)

select folded_key from users
union
select links.cookie_key
from {{ links }} as links
left join users on users.folded_key = links.user_key
group by links.cookie_key
having bool_and(users.folded_key is not null or links.user_key = {{ placeholder }})

-- name: list_stored_keys
-- One row per stored form of a forgotten key. Each distinct key is folded once.
select customer, folded_key
from (
    select customer, {{ fold_key('customer') }} as folded_key
    from (
        {% for table in ('dataset_customers', 'dataset_returns', 'scored_customers', 'offer_log') %}
        select customer from {{ schema }}.{{ table }} union
        {% endfor %}
        {% for links in identities %}
        select customer from {{ links }} as links union select cookie from {{ links }} as links {{ 'union' if not loop.last }}
        {% endfor %}
    ) as keys
) as folded
where folded_key in (select folded_key from {{ forgotten_keys }} as forgotten_keys)

-- name: find_unknown_keys
-- Requested keys that are neither stored nor already forgotten. One row per key.
select origin, position
from {{ requested }} as requested
where not exists (select 1 from {{ stored_keys }} as stored_keys where stored_keys.folded_key = requested.folded_key)
    and not {{ is_forgotten('key', forgotten, false) }}
order by origin, position

-- name: find_blank_keys
select origin, position from {{ requested }} as requested where key is null order by origin, position

-- name: list_key_forms
-- The forms in which the records of runs may quote a forgotten key.
select key from {{ requested }} as requested
union
select customer from {{ stored_keys }} as stored_keys
union
select folded_key from {{ forgotten_keys }} as forgotten_keys where folded_key <> ''

-- name: find_scored_customers
-- One row per scoring and forgotten customer.
select customers.result_id, customers.customer_id, count(offers.rank) as offer_count
from {{ schema }}.scored_customers as customers
left join {{ schema }}.stored_offers as offers on offers.result_id = customers.result_id and offers.customer_id = customers.customer_id
where customers.customer in (select customer from {{ stored_keys }} as stored_keys)
group by customers.result_id, customers.customer_id

-- name: count_scored_customers
-- One row per scoring that has a forgotten customer.
select
    name,
    count(*) as customer_count,
    count(nullif(offer_count, 0)) as served_count,
    cast(sum(offer_count) as bigint) as offer_count
from {{ scored }} as scored
join {{ schema }}.stored_scorings using (result_id)
group by name
order by name

-- name: select_new_digests
-- forgotten_digest, of keys that are already folded.
select md5(folded_key) as digest from {{ forgotten_keys }} as forgotten_keys
except
select digest from {{ schema }}.forgotten_customers

-- name: delete_scored_customers
{% for table in ('stored_offers', 'scored_customers') %}
delete from {{ schema }}.{{ table }} as stored
using {{ scored }} as scored
where stored.result_id = scored.result_id and stored.customer_id = scored.customer_id;
{% endfor %}

-- name: delete_logged_offers
delete from {{ schema }}.offer_log where customer in (select customer from {{ stored_keys }} as stored_keys)
