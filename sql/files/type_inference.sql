-- Parse text as times and numbers. Run by files/type_inference.py.
{% from 'files/_macros.sql' import is_missing %}

-- name: list_distinct_values
-- One row per distinct value of a column, with its text.
select raw_value, {{ normalize_key(text('raw_value')) }} as cell
from (select distinct {{ column | name }} as raw_value from {{ rows }} as source) as distinct_values
where raw_value is not null

-- name: parse_times
-- Read each value as a time in UTC, in two variants: `first` puts the day first and `second` the month.
-- One row per value that is not missing. A variant that does not fit gives null.
{% set offsets = {
    'UTC|GMT|WET': '+00', 'BST|CET|WEST|MEZ': '+01', 'CEST|EET|SAST|MESZ': '+02', 'EEST|MSK': '+03', 'AWST|HKT|SGT': '+08',
    'JST|KST': '+09', 'ACST': '+09:30', 'AEST': '+10', 'ACDT': '+10:30', 'AEDT': '+11', 'NZST': '+12', 'NZDT': '+13',
    'BRT': '-03', 'EDT': '-04', 'EST|CDT': '-05', 'MDT': '-06', 'MST|PDT': '-07', 'PST|AKDT': '-08', 'AKST': '-09', 'HST': '-10',
} %}
{% set zone_pattern = "'\\b(CST|%s)\\b([^-+]|$)'" | format(offsets | join('|')) %}
with zones as (
    select *, case when regexp_matches(cell, '[CTKZ]\b') then regexp_extract(cell, {{ zone_pattern }}, 1) end as zone
    from {{ values }} as source
    where not {{ is_missing('cell') }}
),

cells as (
    select
        raw_value,
        cell,
        coalesce(replace(cell, zone, case
            {% for names, offset in offsets.items() %}
            when zone in ('{{ names | replace('|', "', '") }}') then '{{ offset }}'
            {% endfor %}
            -- CST is also China's time, which has no daylight saving.
            when zone = 'CST' and exists (from zones where zone = 'CDT') then '-06'
        end), cell) as with_offset
    from zones
),

{% if pattern or unit %}
parsed as (
    select
        raw_value,
        cell,
        {% if pattern %}
        {% if '%Z' in pattern.raw %}
        -- DuckDB's own %Z reads BST as Bangladesh's time, so it gets only full names and offsets.
        cast(coalesce(
            try_strptime(with_offset, replace({{ pattern }}, '%Z', '%z')),
            case when regexp_matches(cell, '[A-Za-z]/[A-Z]|(GMT|UTC)[+-]') then try_strptime(cell, {{ pattern }}) end
        ) as timestamp) as first,
        {% else %}
        cast(try_strptime(cell, {{ pattern }}) as timestamp) as first,
        {% endif %}
        {% else %}
        try({{ unit.start }} + to_milliseconds(cast(cast(replace(cell, ',', '.') as double) * {{ unit.milliseconds }} as bigint))) as first,
        {% endif %}
        first as second
    from cells
)
{% else %}
{% set iso = "regexp_full_match(cell, '\\d{4}-\\d\\d-\\d\\d([T ]\\d\\d:\\d\\d(:\\d\\d([.]\\d+)?)?)?')" %}
split as (
    select
        raw_value,
        cell,
        regexp_extract(
            regexp_replace(regexp_replace(upper(with_offset), '\bSEPT\b', 'SEP'), '(\d)(ST|ND|RD|TH)\b', '\1'),
            '^(?:(?:MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*,? )?(.*?)'
            '(?:[T ,]+(\d\d?):(\d\d)(:\d\d(?:[.,]\d+)?)?[\s\x{202f}]*([AP]M)? ?(?:Z|UTC|GMT)?([+-]\d\d(?::?\d\d)?)?)?$',
            ['day', 'hour', 'minute', 'second', 'meridiem', 'zone']
        ) as fields
    from cells
    where not {{ iso }}
),

dates as (
    select
        raw_value,
        cell,
        -- With dashes, 24-01-15 may start or end with its year, so only a full year is read.
        case when not regexp_full_match(fields.day, '\d\d?-\d\d?-\d\d?') then regexp_replace(fields.day, '[-/., ]+', ' ', 'g') end as day,
        case
            when fields.hour = '' then interval 0 second
            else try_cast(
                '2000-01-01 '
                || case
                    when fields.meridiem = '' then cast(fields.hour as integer)
                    when cast(fields.hour as integer) <= 12 then cast(fields.hour as integer) % 12 + if(fields.meridiem = 'PM', 12, 0)
                end
                || ':' || fields.minute || if(fields.second = '', ':00', replace(fields.second, ',', '.')) || fields.zone
                as timestamptz
            ) - timestamptz '2000-01-01 00:00:00+00'
        end as time_of_day,
        case
            when regexp_full_match(day, '\d{8}') then try_strptime(day, '%Y%m%d')
            when regexp_matches(day, '^\d{4} ') then try_strptime(day, ['%Y %m %d', '%Y %b %d'])
            else try_strptime(day, ['%d %b %y', '%d %b %Y', '%d %B %Y', '%b %d %Y', '%B %d %Y'])
        end as unambiguous_day
    from split
),

parsed as (
    select raw_value, cell, try_cast(cell as timestamp) as first, first as second
    from cells
    where {{ iso }}
    union all
    select
        raw_value,
        cell,
        coalesce(unambiguous_day, try_strptime(day, ['%d %m %y', '%d %m %Y'])) + time_of_day,
        coalesce(unambiguous_day, try_strptime(day, ['%m %d %y', '%m %d %Y'])) + time_of_day
    from dates
)
{% endif %}

select
    raw_value,
    cell,
    case when year(first) between 1000 and 9999 then first end as first,
    case when year(second) between 1000 and 9999 then second end as second
from parsed

-- name: parse_numbers
{% set currency = '[A-Z]{0,2}\\p{Sc}|AED|ARS|AUD|BRL|CAD|CHF|CLP|CNY|COP|CZK|DKK|EUR|GBP|HKD|HUF|IDR|ILS|INR|JPY|KRW|MXN|MYR'
    ~ '|NOK|NZD|PHP|PLN|RON|RUB|SAR|SEK|SGD|THB|TRY|UAH|USD|ZAR|Fr[.]|kr[.]?|zł|Kč|Ft|Rs[.]?|Rp|lei' %}
{% macro number(mark, other) %}
case
    when regexp_full_match(digits, '[+-]?((\d+|[1-9]\d{0,2}([{{ other }} ]\d{2,3})*[{{ other }} ]\d{3})([{{ mark }}]\d*)?|[{{ mark }}]\d+)([eE][+-]?\d\d?)?')
    then cast(replace(translate(digits, '{{ other }} ', ''), ',', '.') as double)
end
{%- endmacro %}
-- Read each value as a number, in two variants: `first` has a decimal point and `second` a decimal comma.
-- One row per value that is not missing. A variant that does not fit gives null.
with cells as (
    select
        raw_value,
        cell,
        -- Without a currency, and with one kind of digit, of minus and of space between thousands.
        trim(regexp_replace(translate(cell, '０１２３４５６７８９−''’' || chr(160) || chr(8239), '0123456789-    '), ' ?({{ currency }}) ?', '')) as amount,
        -- Accountants write a negative number as (1.20) or 1.20-.
        regexp_replace(amount, '^(?:[(] ?([^-+()]+?) ?[)]|([^-+]+)-)$', '-\1\2') as digits
    from {{ values }} as source
    where not {{ is_missing('cell') }}
)

select raw_value, cell, {{ number('.', ',') }} as first, {{ number(',', '.') }} as second
from cells

-- name: compare_variants
-- How many values each variant fails on, and a value on which the two differ.
select
    count(*) - count(first) as first_failure_count,
    count(*) - count(second) as second_failure_count,
    min(cell) filter (where first <> second) as ambiguous_cell,
    count(*) filter (where first is distinct from second) > 0 as variants_differ
from {{ parsed }} as parsed

-- name: has_ambiguous_zone
-- Whether a time failed to parse and has an abbreviation that several zones share.
select count(*) > 0 from {{ parsed }} as parsed where first is null and regexp_matches(cell, '\b[ACGI]ST\b')

-- name: find_value
-- The first row that has one of these values.
select {{ 'rowid' if has_rowid else 'null' }} as row_index, {{ text(column | name) }} as cell
from {{ rows }} as source
where {{ column | name }} in (select raw_value from {{ values }} as listed)
order by {{ 1 if has_rowid else 2 }}
limit 1

-- name: choose_variant
-- One row per value that this variant fits, or with `select_failures`, per value that it does not.
select raw_value, {{ variant }} as parsed_value
from {{ parsed }} as parsed
where {{ variant }} is {{ 'null' if select_failures else 'not null' }}

-- name: replace_values
-- Replace the values of some columns with their parsed values. One row per row.
select
    {% for column in columns %}
    {% if column.raw in mappings %}
    mappings_{{ loop.index }}.parsed_value as {{ column | name }}{{ ',' if not loop.last }}
    {% else %}
    source.{{ column | name }}{{ ',' if not loop.last }}
    {% endif %}
    {% endfor %}
from {{ rows }} as source
{% for column in columns %}
{% if column.raw in mappings %}
left join {{ mappings[column.raw] }} as mappings_{{ loop.index }} on mappings_{{ loop.index }}.raw_value = source.{{ column | name }}
{% endif %}
{% endfor %}
