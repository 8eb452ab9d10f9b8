{# A weight that halves with every half_life of age; 1 if half_life is none.
   It is a multiple of 2^-20, so that a sum of such weights is the same in any order and on every engine. #}
{% macro decay(age, half_life) %}
{% if half_life is none %}
{{ to_double(1) }}
{%- else %}
(floor(1048576 * exp(-0.6931471805599453 * least({{ age }} / {{ half_life }}, 30))) / 1048576)
{%- endif %}
{% endmacro %}

{# The sum of coefficient * column, for a mapping of column names to coefficients. #}
{% macro combine_linearly(coefficients) %}
({{ to_double(0) }}{% for column, coefficient in coefficients.items() %} + {{ coefficient }} * {{ column }}{% endfor %})
{%- endmacro %}

{# A seeded draw by key, which is the same on every engine and whatever else was loaded. #}
{% macro draw(purpose, seed, key) %}{{ stable_hash("'%s %s ' || %s" | format(purpose, seed, key)) }}{% endmacro %}
