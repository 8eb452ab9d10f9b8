-- Estimate the people behind a log of cookies. Run by datasets/visitors.py.
{% from 'datasets/_macros.sql' import as_key %}

-- name: pick_columns
-- The columns of the log that are used.
select {{ columns | sort | map('name') | join(', ') }} from {{ log }} as log

-- name: count_visits
{% macro parse_key(column, kind) %}
case when lower({{ as_key(column, kind) }}) not in ({{ missing_values | join(', ') }}) then {{ as_key(column, kind) }} end
{%- endmacro %}
-- One row per period, cookie and user, as the log spells them. Normalizing after counting keeps this cheap.
select
    period,
    case when period is not null then {{ parse_key('cookie', kinds[cookie.raw]) }} end as cookie,
    {{ parse_key('person', kinds[user.raw]) if user else text('null') }} as person,
    visit_count,
    first_seen,
    last_seen
from (
    select period, cookie, person, count(*) as visit_count, min(seen_at) as first_seen, max(seen_at) as last_seen
    from (
        select
            cast(date_trunc({{ period }}, cast({{ time | name }} as timestamp)) as date) as period,
            {{ cookie | name }} as cookie,
            {{ user | name if user else text('null') }} as person,
            cast({{ time | name }} as timestamp) as seen_at
        from {{ log }} as log
    ) as visits
    group by period, cookie, person
) as spellings

-- name: measure_log
-- How much of the log can be used, and whether it runs from the first day of a period to the last day of one.
select
    cast(coalesce(sum(case when cookie is not null then visit_count end), 0) as bigint) as visit_count,
    cast(coalesce(sum(case when cookie is null then visit_count end), 0) as bigint) as set_aside_count,
    min(first_seen) as first_seen,
    max(last_seen) as last_seen,
    cast(min(first_seen) as date) = min(period)
        and date_trunc({{ period }}, max(last_seen) + interval '1 day') > max(period) as has_whole_periods
from {{ visit_counts }} as visit_counts

-- name: count_cookies
-- Count each period's cookies, and how they are spread over its registered users. One row per period.
with cookies as (
    select period, cookie, sum(visit_count) as visit_count, count(person) > 0 as has_user
    from {{ visit_counts }} as visit_counts
    where cookie is not null
    group by period, cookie
),

owners as (
    select distinct period, cookie, person
    from {{ visit_counts }} as visit_counts
    where cookie is not null and person is not null
    {% if link_periods %}

    union all

    -- Where nobody signed in with a cookie, it belongs to its user of other periods, if there is just one.
    select cookies.period, cookies.cookie, single_users.person
    from cookies
    join (
        select cookie, min(person) as person
        from {{ visit_counts }} as visit_counts
        where person is not null
        group by cookie
        having min(person) = max(person)
    ) as single_users on single_users.cookie = cookies.cookie
    where not cookies.has_user
    {% endif %}
),

users as (
    -- Users who share a cookie each have a part of it, so the parts add up to the cookies.
    select period, person, sum(share) as cookies
    from (select period, person, {{ to_double(1) }} / count(*) over (partition by period, cookie) as share from owners) as shares
    group by period, person
),

user_statistics as (
    select
        period,
        count(*) as registered,
        round(sum(cookies)) as registered_cookies,
        var_samp(cookies) as variance,
        max(cookies) as maximum_cookies
    from users
    group by period
)

select
    totals.period,
    totals.cookies,
    totals.seen_once,
    coalesce(user_statistics.registered, 0) as registered,
    cast(coalesce(user_statistics.registered_cookies, 0) as bigint) as registered_cookies,
    user_statistics.variance,
    coalesce(user_statistics.maximum_cookies, 0) as maximum_cookies
from (
    select period, count(*) as cookies, count(case when visit_count = 1 then 1 end) as seen_once
    from cookies
    group by period
) as totals
left join user_statistics on user_statistics.period = totals.period

-- name: estimate_people
{# n values hashed into M buckets give M (1 - exp(-n / M)) distinct ones. Near 0, the series keeps its digits. #}
{% macro before_collisions(seen) %}
{% if hash_count %}
case
    when {{ seen }} / {{ hash_count }} < 1e-6 then {{ seen }} * (1 + {{ seen }} / {{ hash_count }} / 2)
    else -{{ hash_count }} * ln(1 - {{ seen }} / {{ hash_count }})
end
{%- else %}{{ to_double(seen) }}{% endif %}
{% endmacro %}
-- People are cookies divided by the registered users' cookies per person. One row per period.
with corrected as (
    select
        counts.*,
        {{ before_collisions('cookies') | indent(8) }} as issued,
        {{ before_collisions('registered_cookies') | indent(8) }} / nullif(registered, 0) as per_person,
        cast(period + cast({{ length }} as interval) as date) - period as days
    from {{ counts }} as counts
),

estimated as (
    select corrected.*, issued / per_person as people, greatest(issued / per_person - registered, 0) as others
    from corrected
),

bounded as (
    select
        estimated.*,
        -- Student's t for 95%, by its series in the degrees of freedom.
        (1.96e0 + 2.372e0 / nullif(registered - 1, 0) + 2.823e0 / power(nullif(registered - 1, 0), 2)) * sqrt(
            -- Sampling variance of the others' cookies, of the registered users' mean, and of the collisions.
            variance * (others + others * others / nullif(registered, 0))
            + greatest(issued * issued / greatest(cookies, 1) - issued, 0)
        ) / per_person as margin
    from estimated
)

select
    period,
    cookies,
    seen_once,
    {% if hash_count %}
    cast(round(issued - cookies) as bigint) as collisions,
    {% endif %}
    registered,
    registered_cookies,
    per_person as cookies_per_person,
    {% if expiry_days %}
    greatest(days / {{ expiry_days }}, 1) as from_expiry,
    case when registered > 0 then greatest(1 + per_person - greatest(days / {{ expiry_days }}, 1), 1) end as without_expiry,
    {% endif %}
    cast(round(people) as bigint) as people,
    cast(case when margin is not null then round(greatest(people - margin, registered)) end as bigint) as people_low,
    cast(round(people + margin) as bigint) as people_high
from bounded
order by period
