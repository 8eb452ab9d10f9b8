{# Whether a cell is how programs write a missing number or time. #}
{% macro is_missing(cell) %}
({{ cell }} is null or lower({{ cell }}) in ('na', 'n/a', '#n/a', 'nan', 'nat', 'null', 'none', '\n', '-'))
{%- endmacro %}

{# Whether a spreadsheet would evaluate this text as a formula. Signed numbers and phone numbers call nothing. #}
{% macro is_formula(cell) %}
(regexp_matches({{ cell }}, '^[=+@\t\r-]') and not regexp_full_match({{ cell }}, '[+-][-\d.,/() \x{a0}]*(\d[eE][+-]?\d+|[%\p{Sc}])?'))
{%- endmacro %}
