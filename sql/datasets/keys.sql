-- Map the keys of a source to integer ids, once per distinct value. Run by datasets/keys.py.
{% from 'datasets/_macros.sql' import as_key, is_forgotten, matching_form %}

-- name: list_links
-- One row per distinct pair of keys in a list of identities or aliases.
select distinct {{ columns | join(', ') }}
from (
    select {% for column in columns %}{{ normalize_key(column) }} as {{ column }}{{ ', ' if not loop.last }}{% endfor %}

    from (select distinct * from {{ pairs }} as pairs) as pairs
) as links
where {{ columns | join(' is not null and ') }} is not null

-- name: resolve_identities
-- One row per cookie that was seen with a user. The replacement is null where the cookie must stay a customer of its
-- own: it has several users, it is itself a user, or it was forgotten.
with cookies as (
    select
        {{ matching_form('cookie', ignore_case) }} as form,
        min(customer) as customer,
        count(distinct {{ matching_form('customer', ignore_case) }}) > 1 as is_shared,
        {{ 'bool_or(%s)' | format(is_forgotten('cookie', forgotten, ignore_case)) if forgotten else 'false' }} as is_forgotten
    from {{ links }} as links
    group by 1
)

select cookies.form, case when not (is_shared or is_forgotten) and users.form is null then customer end as replacement, is_shared
from cookies
left join (select distinct {{ matching_form('customer', ignore_case) }} as form from {{ links }} as links) as users
    on users.form = cookies.form

-- name: list_storable_links
-- One row of dataset_identities per link of nobody who was forgotten. An append keeps the earlier links, since the
-- purchases that those moved stay with their users.
select cookie, customer
from {{ links }} as links
{% if forgotten %}
where not ({{ is_forgotten('cookie', forgotten, ignore_case) }} or {{ is_forgotten('customer', forgotten, ignore_case) }})
{% endif %}
{% if dataset_id %}
union
select cookie, customer from {{ schema }}.dataset_identities where dataset_id = {{ dataset_id }}
{% endif %}

-- name: resolve_aliases
-- Follow each chain of aliases to its end. One row per replaced item, whose successor is null if it leads to a cycle.
with recursive links as (
    select item, {{ matching_form('item', ignore_case) }} as form, successor, {{ matching_form('successor', ignore_case) }} as successor_form
    from {{ links }} as links
    where {{ matching_form('item', ignore_case) }} <> {{ matching_form('successor', ignore_case) }}
),

chains as (
    select form, successor, successor_form from links
    union
    select chains.form, links.successor, links.successor_form from chains join links on links.form = chains.successor_form
)

select min(links.item) as item, min(ends.successor) as successor, count(distinct ends.successor_form) as successor_count
from links
left join (select * from chains where successor_form not in (select form from links)) as ends on ends.form = links.form
group by links.form

-- name: find_invalid_alias
-- An item that does not have exactly one final successor.
select item, successor_count from {{ aliases }} as aliases where successor_count <> 1 order by item limit 1

-- name: select_alias_replacements
-- The aliases, in the form of resolve_identities.
select {{ matching_form('item', ignore_case) }} as form, successor as replacement from {{ aliases }} as aliases

-- name: count_spellings
-- One row per distinct value of a key column.
select {{ column }} as spelling, count(*) as line_count from {{ lines }} as lines group by {{ column }}

-- name: map_keys
-- Give each spelling its key and id. One row per spelling that is neither blank nor a guest. A key in `existing`
-- keeps its id and its text, and a forgotten key gets no id.
{% if kind.raw in ('integer', 'uuid') and not (existing or replacements or guests) %}
-- Distinct integers and UUIDs are distinct keys.
select
    spelling,
    key,
    {{ 'case when not %s then %s end' | format(is_forgotten('key', forgotten, false), assign_ids('key')) if forgotten else assign_ids('key') }} as id,
    true as is_new,
    false as is_replaced
from (select spelling, {{ as_key('spelling', kind) }} as key from {{ spellings }} as spellings where spelling is not null) as keys
{% else %}
with normalized as (
    select spelling, {{ as_key('spelling', kind) }} as key, line_count from {{ spellings }} as spellings
),

spellings as (
    select spelling, key, {{ matching_form('key', ignore_case) }} as form, is_replaced, line_count
    from (
        {% if replacements %}
        select spelling, coalesce(replacement, key) as key, replacement is not null as is_replaced, line_count
        from normalized
        left join {{ replacements }} as replacements on replacements.form = {{ matching_form('key', ignore_case) }}
        {% else %}
        select *, false as is_replaced from normalized
        {% endif %}
        where key is not null
        {% for guest in guests %}
            and {{ matching_form('key', ignore_case) }} <> {{ matching_form(normalize_key(guest), ignore_case) }}
        {% endfor %}
    ) as replaced
),

keys as (
    {% if ignore_case %}
    select form, key
    from (
        select form, key, row_number() over (partition by form order by sum(line_count) desc, key) as rank
        from spellings
        group by form, key
    ) as ranked
    where rank = 1
    {% else %}
    select form, min(key) as key from spellings group by form
    {% endif %}
),

{% if existing %}
existing as (
    select id, key, {{ matching_form('key', ignore_case) }} as form from {{ existing }} as existing
),

ids as (
    select
        keys.form,
        coalesce(matches.key, keys.key) as key,
        matches.id is null as is_new,
        coalesce(matches.id, (select coalesce(max(id), 0) from existing) + {{ assign_ids('matches.id is not null, keys.key') }}) as id
    from keys
    -- Several existing keys can share a form, if release 0.1.0 stored them.
    left join (select form, min(key) as key from existing where form in (select form from keys) group by form) as firsts
        on firsts.form = keys.form
    left join existing as matches on matches.key = firsts.key
)
{% else %}
ids as (
    select form, key, true as is_new, {{ assign_ids('key') }} as id from keys
)
{% endif %}

select
    spellings.spelling,
    {{ 'coalesce(exact.key, ids.key)' if existing else 'ids.key' }} as key,
    {% set id = 'coalesce(exact.id, ids.id)' if existing else 'ids.id' %}
    {{ 'case when forgotten_forms.form is null then %s end' | format(id) if forgotten else id }} as id,
    ids.is_new,
    spellings.is_replaced
from spellings
join ids on ids.form = spellings.form
{% if existing %}
left join existing as exact on exact.key = spellings.key
{% endif %}
{% if forgotten %}
left join (select distinct form from spellings where {{ is_forgotten('key', forgotten, ignore_case) }}) as forgotten_forms
    on forgotten_forms.form = spellings.form
{% endif %}
{% endif %}

-- name: select_all_keys
-- The keys of `mapping` and of `existing`, if given. One row per key.
select distinct id, key from {{ mapping }} as mapping where id is not null{{ ' and is_new' if existing }}
{% if existing %}
union all
select id, key from {{ existing }} as existing
{% endif %}

-- name: list_used_keys
-- One row of dataset_items, dataset_customers or dataset_baskets per key that one of `users` refers to.
-- Without `users`, all keys are kept. New ids are above those of `stored_keys`.
select id as {{ role }}_id, key as {{ role }}
from {{ keys }} as keys
where {{ 'id > (select coalesce(max(id), 0) from %s as stored_keys)' | format(stored_keys) if stored_keys else 'true' }}
{% if users %}
and id in (
    {% for rows in users %}
    select {{ role }}_id from {{ rows }} as users {{ 'union all' if not loop.last }}
    {% endfor %}
)
{% endif %}
order by 1

-- name: find_key
-- The key that has an id.
select min(key) from {{ mapping }} as mapping where id = {{ id }}
