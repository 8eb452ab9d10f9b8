{% macro normalize_key(value) %}nullif(normalize(btrim({{ value }}, {{ whitespace_characters() }}), nfc), '') collate "C"{% endmacro %}

{# Straight to numeric, a float would keep only 15 digits. #}
{% macro number_text(value) %}nullif(cast(trim_scale(cast(cast({{ value }} as text) as numeric)) as text), 'NaN'){% endmacro %}

{% macro stable_hash(value) %}cast(cast('x' || left(md5({{ value }}), 15) as bit(60)) as bigint){% endmacro %}

{% macro digest(value) %}encode(sha256(convert_to({{ value }}, 'UTF8')), 'hex'){% endmacro %}

{% macro remove_element(array, element) %}array_remove({{ array }}, {{ element }}){% endmacro %}

{% macro sorted_array(value, direction='asc', where=none) %}
array_agg({{ value }} order by {{ value }} {{ direction }}){{ ' filter (where %s)' | format(where) if where }}
{%- endmacro %}

{% macro aggregate_bitmap(position, width) %}bit_or(set_bit(cast(0 as bit({{ width }})), cast({{ position }} as integer), 1)){% endmacro %}
{% macro count_bits(bitmap) %}bit_count({{ bitmap }}){% endmacro %}

{# The planner has no statistics for an expression, and so never builds a hash table on one. #}
{% macro probe_key(key) %}({{ key }} + 0){% endmacro %}

{% macro aggregate_item_mask(bit_index, last) %}{{ aggregate_bitmap(bit_index, last + 1) }}{% endmacro %}
{# The planner takes "= 1" to keep one row in 200, and would then hash the matches instead of the tree. #}
{% macro has_bit(items, bit_index) %}nullif(get_bit({{ items }}, {{ bit_index }}), 0) is not null{% endmacro %}
{% macro lacks_bit(items, bit_index) %}nullif(get_bit({{ items }}, {{ bit_index }}), 1) is not null{% endmacro %}
