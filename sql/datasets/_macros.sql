{# A column of any type as a key: normalized text, with whole numbers written without decimals. #}
{% macro as_key(column, kind) %}
{% if kind.raw in ('float', 'decimal') %}{{ normalize_key(number_text(column)) }}{% else %}{{ normalize_key(text(column)) }}{% endif %}
{% endmacro %}

{# A cheap test that is true for every value whose as_key is null. The codes are those of whitespace_characters(). #}
{% macro may_be_blank(column, kind) %}
{% if kind.raw == 'text' %}coalesce(ascii({{ column }}), 0) in (0, 9, 10, 13, 32, 160, 8239, 12288, 65279)
{%- elif kind.raw in ('float', 'decimal') %}({{ column }} is null or {{ to_double(column) }} = {{ to_double("'NaN'") }})
{%- else %}{{ column }} is null
{%- endif %}
{% endmacro %}

{# A key in lower case if `ignore_case` is set. #}
{% macro comparable(key, ignore_case) %}
{% if not ignore_case %}{{ key }}{% elif engine.lowercases_unicode %}lower({{ key }}){% else %}{{ lowercase(key) }}{% endif %}
{% endmacro %}

{# The form that all spellings of one item, basket or customer share, such as 101 and 101.0. #}
{% macro matching_form(key, ignore_case) %}{{ comparable(canonicalize_key(key), ignore_case) }}{% endmacro %}

{# What is stored of a forgotten customer: enough to recognize any form of the key, not to read it. #}
{% macro forgotten_digest(key) %}md5({{ fold_key(key) }}){% endmacro %}

{# Whether a key is in `forgotten`. Release 0.1.0 stored the SHA-256 of the canonical key instead. #}
{% macro is_forgotten(key, forgotten, ignore_case) %}
(
    {{ forgotten_digest(key) }} in (select digest from {{ forgotten }} as forgotten)
    {% for form in ([key, comparable(key, true), 'upper(%s)' | format(key)] if ignore_case else [key]) %}
    or {{ digest(canonicalize_key(form)) }} in (select digest from {{ forgotten }} as forgotten)
    {% endfor %}
)
{%- endmacro %}

{# A picked column in the type that its role needs. Text that represents a time or a number is parsed later. #}
{% macro cast_to_role(column) %}
{% set name = column.name | name %}
{% if not column.to %}{{ name }}
{%- elif column.to.raw == 'time' %}cast({{ name }} as timestamp)
{%- elif column.to.raw == 'float' %}nullif({{ to_double(name) }}, {{ to_double("'NaN'") }})
{%- elif column.to.raw == 'text' and column.kind.raw in ('float', 'decimal') %}{{ number_text(name) }}
{%- elif column.to.raw == 'text' %}{{ text(name) }}
{%- endif %}
{% endmacro %}

{# The name of the first column of a line whose value its role cannot take, or null. #}
{% macro find_invalid_column(columns, limits) %}
case
    when item is null then null
    {% for column, kind in columns.items() if kind.raw == 'text' %}
    {% if engine.allows_nul_in_text %}
    when contains({{ column }}, chr(0)) then '{{ column }}'
    {% endif %}
    {% if column != 'label' %}
    when {{ 'strlen' if engine.reads_files else 'octet_length' }}({{ column }}) > {{ limits.key_length }}
        and length({{ column }}) > {{ limits.key_length }} then '{{ column }}'
    {% endif %}
    {% endfor %}
    {% if 'weight' in columns %}
    when weight is null or weight <> floor(weight) or weight not between 1 and {{ limits.weight }} then 'weight'
    {% endif %}
    {% if 'value' in columns %}
    when abs(value) >= {{ limits.value }} then 'value'
    {% endif %}
    {% if 'bought_at' in columns %}
    when bought_at < timestamp '0001-01-01' or bought_at > timestamp '9999-12-31 23:59:59' then 'bought_at'
    {% endif %}
    else {{ text('null') }}
end
{%- endmacro %}

{# The basket of a line in a source without baskets: a customer's day, or else the customer. #}
{% macro implied_basket_id(customer_id, bought_at) %}
cast({{ customer_id }} as bigint){{ ' * 4000000 + %s' | format(day_number(bought_at)) if bought_at }}
{%- endmacro %}

{# Whether two rows are the same line: one basket, item, customer and time. #}
{% macro is_same_line(left, right, has_times) %}
{{ left }}.basket_id = {{ right }}.basket_id and {{ left }}.item_id = {{ right }}.item_id
    and coalesce({{ left }}.customer_id, 0) = coalesce({{ right }}.customer_id, 0)
    {{- ' and %s.bought_at = %s.bought_at' | format(left, right) if has_times }}
{%- endmacro %}

{# Whether a purchase triggers rules, and whether it blocks its item as an offer, under a HistoryRequest. #}
{% macro line_triggers(request) %}
{{ 'bought_at >= %s' | format(request.trigger_since) if request.trigger_since else 'true' }}
{%- endmacro %}
{% macro line_blocks(request) %}
{{ 'false' if request.include_owned else 'bought_at >= %s' | format(request.owned_since) if request.owned_since else 'true' }}
{%- endmacro %}
