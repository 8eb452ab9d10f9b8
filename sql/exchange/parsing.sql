-- Parse a table of rules, whichever tool wrote it, into validated rules with one item on the right. Run by exchange/parsing.py.
{% from 'datasets/_macros.sql' import as_key %}
{% from 'exchange/_macros.sql' import is_braced, is_python, read_braced, read_plain, read_python, split_at_commas %}
{% from 'files/_macros.sql' import is_formula %}

-- name: read_arules
-- Read what R's write.table makes of arules' rules: any separator, perhaps row names, quotes escaped either way or none.
-- One row per line. A line that does not match is kept whole, to be reported.
with lines as (
    select line, regexp_extract(line, '^(?:"?[0-9]+"?.)?"?([{].*[}])"?(.*)$', ['rule', 'rest']) as found
    from {{ lines }} as file
    where trim(line, ' "' || {{ separator }}) <> ''
)

select
    case
        when found.rule = '' then line
        when contains(found.rule, '\"') then replace(found.rule, '\"', '"')
        else replace(found.rule, '""', '"')
    end as rules,
    {% for column in columns %}
    trim(string_split(found.rest, {{ separator }})[{{ loop.index + 1 }}], '"') as {{ column | name }},
    {% endfor %}
from lines

-- name: read_spmf
-- One row per line such as 1 2 ==> 3 #SUP: 4 #CONF: 0.8. A line without an arrow has no right side, and is reported.
select
    {% for side in ['lhs', 'rhs'] %}
    regexp_extract_all(split_part(split_part(line, ' #', 1), '==>', {{ loop.index }}), '[^\s,]+') as {{ side }},
    {% endfor %}
    {% for column, tag in {'n_both': 'SUP', 'confidence': 'CONF', 'lift': 'LIFT'}.items() %}
    nullif(regexp_extract(line, '#{{ tag }}: *(\S+)', 1), '') as {{ column }},
    {% endfor %}
from {{ lines }} as file
where not regexp_matches(line, '^[@#%]')

-- name: copy_rules
-- The first `limit` rows of the file.
select * from {{ source }} limit {{ limit }}

-- name: pick_cells
-- Give a table's columns the names of their roles. One row per rule of the file, numbered from 1.
{% macro cell(column) %}
{% if not column %}
cast(null as text)
{%- elif column.kind.raw == 'other' or column.is_number and column.kind.raw in ('integer', 'float') %}
{{ column.name | name }}
{%- elif column.is_number %}
{{ text(column.name | name) }}
{%- elif has_guards and column.kind.raw == 'text' %}
-- Remove the apostrophe that kept a spreadsheet from evaluating the text as a formula.
{% set name = column.name | name %}
{{ normalize_key("if(%s[1] = '''' and %s, %s[2:], %s)" | format(name, is_formula("ltrim(%s, '''')" | format(name)), name, name)) }}
{%- else %}
{{ as_key(column.name | name, column.kind) }}
{%- endif %}
{% endmacro %}
with cells as (
    select
        {% for role, column in columns.items() %}
        {{ cell(column) }} as {{ role }},
        {% endfor %}
    from {{ table }}
    where coalesce({% for column in columns.values() if column %}nullif({{ text(column.name | name) }}, ''), {% endfor %}null) is not null
)

select
    row_number() over () as rule_number,
    {% if columns.rule %}
    * exclude (lhs, rhs),
    -- With no arrow, or several, the sides cannot be told apart.
    case when len(string_split(rule, '} => {')) = 2 then split_part(rule, '} => {', 1) || '}' else rule end as lhs,
    case when len(string_split(rule, '} => {')) = 2 then '{' || split_part(rule, '} => {', 2) end as rhs
    {% else %}
    *
    {% endif %}
from cells

-- name: detect_syntax
-- How the file writes its sides and numbers. One row.
select
    {% if list_sides %}
    'plain' as syntax,
    {% else %}
    case
        when {{ has_arrows }} then 'braced'
        when bool_or(starts_with(rhs, 'frozenset(')) then 'python'
        when bool_and({{ is_python('rhs') }} and rhs not similar to '[{][-0-9,]*[}]') and bool_and({{ is_python('lhs') }}) then 'python'
        when bool_and({{ is_braced('rhs') }} and {{ is_braced("coalesce(lhs, '')") }}) then 'braced'
        else 'plain'
    end as syntax,
    {% endif %}
    coalesce(bool_or(contains(concat(confidence, support), ',')), false) as has_decimal_comma
from {{ cells }}

-- name: has_comma_lists
-- Whether commas join the items of plain sides, as in mlxtend's rules after ', '.join(side).
-- They do if no side has a semicolon, one side consists of names that also occur alone, and half of them contain one.
with sides as (
    select lhs as side from {{ cells }} union select rhs from {{ cells }}
),

names as (
    select side as name from sides where side is not null
    {% if known_items %}
    union select item from {{ known_items }}
    {% endif %}
),

lists as (
    select bool_and(token in (from names)) as has_only_names, bool_or(token in (from names)) as has_name
    from (select side, trim(unnest(string_split(side, ','))) as token from sides where contains(side, ','))
    group by side
)

select bool_or(has_only_names) and avg(has_name::integer) >= 0.5 and not exists (from sides where contains(side, ';'))
from lists

-- name: find_comma_names
-- The names that contain a comma and must not be split at it. One row per name, longest first.
-- arules mines one item on the right, so a right side is such a name, unless each token is also a side by itself.
with sides as (
    select trim(lhs)[2:-2] as side, false as is_right from {{ cells }}
    union
    select trim(rhs)[2:-2], true from {{ cells }}
),

tokens as (
    select side, unnest(string_split(side, ',')) as token from sides where is_right and regexp_matches(side, ',[^ ]')
),

names as (
    select side as name from tokens where {{ syntax }} = 'braced' and token not in (select side from sides where side is not null)
    {% if known_items %}
    union all
    select item from {{ known_items }} where regexp_matches(item, if({{ syntax }} = 'braced', ',[^ ]', ','))
    {% endif %}
)

select name from names group by name order by length(name) desc, name

-- name: parse_rules
-- Turn cells into lists of items and numbers. One row per rule of the file.
{% macro items(side) %}
{% if side in list_sides %}cast({{ side }} as text[])
{% elif syntax.raw == 'python' %}case when {{ is_python(side) }} then {{ read_python(side) }} end
{% elif syntax.raw == 'braced' %}case when {{ is_braced(side) }} then {{ read_braced(side, comma_names) }} end
{% elif syntax.raw == 'commas' %}
if(contains({{ side }}, '"'), {{ read_plain(side) }}, {{ split_at_commas(side, comma_names) }})
{% else %}{{ read_plain(side) }}
{% endif %}
{% endmacro %}
{% set point, grouping = (',', '.') if has_decimal_comma else ('.', ',') %}
{% macro number(cell) %}
case
    when regexp_full_match({{ cell }}, '[1-9][0-9]{0,2}([{{ grouping }}][0-9]{3})+([{{ point }}][0-9]+)?')
        then try_cast(replace(replace({{ cell }}, '{{ grouping }}', ''), ',', '.') as double)
    when ends_with({{ cell }}, '%') then try_cast(replace(rtrim({{ cell }}, '% ' || chr(160)), ',', '.') || 'e-2' as double)
    else try_cast(replace(regexp_replace({{ cell }}, '\pZ([0-9]{3})', '\1', 'g'), ',', '.') as double)
end
{%- endmacro %}
with parsed as (
    select
        cells.* exclude ({{ numbers | join(', ') }}),
        {% for side in ['lhs', 'rhs'] %}
        case when {{ side }} is null then [] else {{ items(side) }} end as {{ side }}_items,
        {% endfor %}
        {% for column in numbers %}
        {% if column in text_numbers %}
        {{ column }} as {{ column }}_cell,
        nullif(coalesce({{ 'try_cast(%s as double), ' | format(column) if not has_decimal_comma }}{{ number(column) }}), 'nan') as {{ column }},
        {% else %}
        nullif(try_cast({{ column }} as double), 'nan') as {{ column }},
        {% endif %}
        {% endfor %}
    from {{ cells }} as cells
)

select
    rule_number,
    {% for side in ['lhs', 'rhs'] %}
    list_sort(list_distinct(list_transform({{ side }}_items, lambda item: {{ normalize_key('item') }}))) as {{ side }},
    {% endfor %}
    coalesce(lower(form), 'positive') as form,
    try_cast(redundant as boolean) as redundant,
    label,
    {{ settings | join(', ') }},
    {% for column in numbers %}
    {% if has_unrounded %}
    -- An exported sheet also has each number as text, which applies unless the cell has been edited.
    {% set exact = "try_cast(regexp_extract(unrounded, '(?:^| )%s=([^ ]+)', 1) as double)" | format(column) %}
    case
        when isinf({{ exact }}) and {{ column }} is null or abs({{ exact }} - {{ column }}) <= 1e-9 * greatest(abs({{ column }}), 1)
        then {{ exact }} else parsed.{{ column }}
    end as {{ column }},
    {% else %}
    {{ column }},
    {% endif %}
    {% endfor %}
    case
        when lhs_items is null then ['side', {{ text('lhs') }}]
        when rhs_items is null then ['side', {{ text('rhs') }}]
        {% if has_arrows %}
        when rhs is null then ['side', lhs]
        {% endif %}
        {% for column in text_numbers %}
        when {{ column }} is null and lower(trim({{ column }}_cell)) not in ('', 'na', 'nan', 'null', 'none', 'n/a', '#n/a', '#num!', '#div/0!')
            then ['{{ column }}', {{ column }}_cell]
        {% endfor %}
    end as unparsed
from parsed

-- name: split_rules
-- Give each rule one item on the right, and keep the best of each that repeats. One row per rule.
-- Of a rule with several, the confidence and support are lower bounds for each item, and only the left side's figures stay true.
with single_rules as (
    select
        * exclude (rhs, confidence),
        unnest(rhs) as rhs,
        case when confidence > 1 then 1 else coalesce(confidence, n_both / nullif(n_lhs, 0)) end as confidence,
        len(rhs) > 1 as is_split
    from {{ parsed }}
)

select
    lhs,
    rhs,
    form in ('not left', 'not both') as not_left,
    form in ('not right', 'not both') as not_right,
    confidence,
    support,
    coverage,
    n_lhs,
    n_lhs_target,
    {% for column in whole_rule_columns %}
    case when not is_split then {{ column }} end as {{ column }},
    {% endfor %}
    count(*) filter (where not is_split) over (partition by lhs, rhs, form) as duplicate_count
from single_rules
where not list_contains(lhs, rhs)
qualify row_number() over (
    partition by lhs, rhs, form
    order by is_split, confidence desc nulls last, single_rules.n_both desc nulls last, support desc nulls last, rule_number
) = 1

-- name: count_changes
-- The counts for the notes on what parsing changed. One row.
with names as (
    select item, bool_or(alone) as alone
    from (
        select unnest(lhs) as item, len(lhs) = 1 as alone from {{ parsed }}
        union all
        select unnest(rhs), len(rhs) = 1 from {{ parsed }}
    )
    group by item
)

select *
from (
    select
        count(*) filter (where len(rhs) > 1) as split,
        coalesce(sum(len(list_intersect(lhs, rhs))), 0) as circular,
        coalesce(max(len(lhs)), 0) as max_lhs_size
    from {{ parsed }}
), (
    select coalesce(sum(greatest(duplicate_count - 1, 0)), 0) as repeated from {{ rules }}
), (
    select
        count(*) filter (where contains(item, ',')) as comma_name_count,
        min(item) filter (where contains(item, ',')) as comma_example,
        count(*) filter (where not alone) as never_alone_count
    from names
)

-- name: find_invalid_rule
-- The first rule that cannot be imported, and why. One row at most.
select
    *,
    case
        when unparsed[1] = 'side' then 'side'
        when unparsed is not null then 'number'
        when len(rhs) = 0 then 'no_right'
        when len(lhs) + len(rhs) > {{ max_rule_size }} then 'long'
        when contains(concat(array_to_string(lhs || rhs, ''), label), chr(0)) then 'nul'
        when lhs_size <> len(lhs) then 'size'
        when form not in ('positive', 'not right', 'not left', 'not both') then 'form'
        when form <> 'positive' and len(rhs) > 1 or form in ('not left', 'not both') and len(lhs) = 0 then 'negative'
        {% for share in ['confidence', 'support', 'coverage'] %}
        -- Other tools' rounding errors can exceed 1 slightly.
        when {{ share }} not between 0 and 1 + 1e-9 then '{{ share }}'
        {% endfor %}
        {% for count in counts %}
        when {{ count }} not between 0 and 1e15 or {{ count }} <> trunc({{ count }}) then 'counts'
        {% endfor %}
        when not (rule_weight > 0 and isfinite(rule_weight)) then 'rule_weight'
        when n_both > least(n_lhs, n_rhs, n_baskets) or greatest(n_lhs, n_rhs, n_lhs + n_rhs - n_both) > n_baskets then 'counts'
        {% for count in ['n_both', 'n_lhs', 'n_rhs', 'n_baskets'] %}
        when {{ count }}_target > least({{ count }}, n_baskets_target) then 'counts'
        {% endfor %}
        {% if not recount %}
        when confidence is null and n_both + n_lhs is null then 'no_confidence'
        when abs(confidence - n_both / nullif(n_lhs, 0)) > 0.00501 and n_both_target is null then 'edited'
        {% endif %}
    end as problem
from {{ parsed }}
where problem is not null
order by rule_number
limit 1

-- name: list_settings
-- Up to two distinct values of each setting of the model, which should have at most one. One row.
select
    {% for setting in settings %}
    coalesce(list_sort(list(distinct {{ setting }}) filter (where {{ setting }} is not null))[:2], []) as {{ setting }},
    {% endfor %}
from {{ rows }}
