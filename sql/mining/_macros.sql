{#
  On a sample, a basket's weight is kept * scale + 1 if it contains the target, and total * scale otherwise.
  A sum of weights is then scale times a multiple of the population's count, plus the number of baskets with
  the target. The search therefore needs no strata, and the next three macros decode its counts.
#}
{% macro count_with_target(weight, strata) %}
{{ '(%s %% %s)' | format(weight, strata.scale) if strata else 'cast(null as bigint)' }}
{%- endmacro %}

{# A float that is proportional to the population's count. #}
{% macro in_population(weight, strata) %}{{ to_double(quotient(weight, strata.scale) if strata else weight) }}{% endmacro %}

{% macro count_observed(weight, strata) %}
{% if strata %}
{% set with_target = count_with_target(weight, strata) %}
({{ quotient('%s - %s * %s' | format(quotient(weight, strata.scale), with_target, strata.kept), strata.total) }} + {{ with_target }})
{%- else %}{{ weight }}{% endif %}
{% endmacro %}

{# The population's count, from a stored count and the stored count of its baskets with the target. #}
{% macro population(n) %}coalesce({{ n }}_target + ({{ n }} - {{ n }}_target) * rest_weight, {{ to_double(n) }}){% endmacro %}

{# The aggregate that counts baskets, where a row is a basket. #}
{% macro sum_weights(is_weighted) %}{{ 'cast(sum(weight) as bigint)' if is_weighted else 'count(*)' }}{% endmacro %}

{#
  A set of baskets is a bitmap, stored as one row per block: block_index, bits and, if baskets have weights, weight.
  The baskets of one block have the same weight, so a block's support count is its bit count times that weight.
#}
{% macro block_key(alias, is_weighted) %}{{ alias }}.block_index{{ ', %s.weight' | format(alias) if is_weighted }}{% endmacro %}

{% macro match_blocks(alias, other_alias, is_weighted) %}
{{ alias }}.block_index = {{ other_alias }}.block_index{{ ' and %s.weight = %s.weight' | format(alias, other_alias) if is_weighted }}
{%- endmacro %}

{% macro get_block_index(block_bits) %}{{ quotient('bit_index', block_bits) }}{% endmacro %}

{% macro aggregate_bits(block_bits) %}{{ aggregate_bitmap('bit_index %% %s' | format(block_bits), block_bits) }}{% endmacro %}

{% macro sum_bits(bits, alias, is_weighted) %}
cast(sum({{ count_bits(bits) }}{{ ' * %s.weight' | format(alias) if is_weighted }}) as bigint)
{%- endmacro %}

{# The columns of a rule until it is stored. Its counts are sums of weights. #}
{% macro rule_columns() %}itemset_id, size, lhs_id, rhs_id, not_left, not_right, n_both, n_lhs, n_rhs, confidence{% endmacro %}

{# The cells sa, sb, sc and sd of measures.toml, which count the observed baskets. #}
{% macro observed_cells(baskets) %}
{% set both = to_double(count_observed('n_both', baskets.strata)) %}
{% set lhs = to_double(count_observed('n_lhs', baskets.strata)) %}
{% set rhs = to_double(count_observed('n_rhs', baskets.strata)) %}
{{ both }} as sa, {{ lhs }} - {{ both }} as sb, {{ rhs }} - {{ both }} as sc, {{ baskets.totals.basket_count }} - {{ lhs }} - {{ rhs }} + {{ both }} as sd
{%- endmacro %}

{% macro formula(name) %}{{ (measures | selectattr('name', 'eq', name) | first).sql }}{% endmacro %}

{# The term t of the formula of p_value. #}
{% macro tail_term() %}1 / (1 + sqrt(chi_square / 2) / 2){% endmacro %}

{# The total order of rules, over the columns of mining/models:measure_rules. Ids follow the byte order of item keys. #}
{% macro rule_order(measure) %}
{{ measure.name | name }} {{ 'asc' if measure.lower_is_better else 'desc' }} nulls last,
    n_both desc nulls last, lhs_size, rhs_id, lhs_id, not_left, not_right
{%- endmacro %}
