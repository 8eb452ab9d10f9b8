{% macro quotient(dividend, divisor) %}(({{ dividend }}) // {{ divisor }}){% endmacro %}

{# Trimmed and NFC-normalized; null when nothing is left. Trimming a list is slow, so plain text skips it. #}
{% macro normalize_key(value) %}
nullif(nfc_normalize(case
    when ascii({{ value }}) between 33 and 126 and ascii(right({{ value }}, 1)) between 33 and 126 then {{ value }}
    else trim({{ value }}, {{ whitespace_characters() }})
end), '')
{%- endmacro %}

{# A float or decimal without needless decimals; null for NaN, which is how data frames spell it. #}
{% macro number_text(value) %}
case
    when isnan({{ value }}) then null
    when {{ value }} = trunc({{ value }}) and abs({{ value }}) < 1e37 then cast(cast({{ value }} as hugeint) as text)
    else regexp_replace(cast({{ value }} as text), '([.][0-9]*[1-9])0+$', '\1')
end
{%- endmacro %}

{# The first 60 bits of the MD5, which every engine computes alike. #}
{% macro stable_hash(value) %}cast('0x' || left(md5({{ value }}), 15) as bigint){% endmacro %}

{% macro digest(value) %}sha256({{ value }}){% endmacro %}

{% macro remove_element(array, element) %}list_filter({{ array }}, lambda other: other <> {{ element }}){% endmacro %}

{# Sorting the finished list is faster than an ordered aggregate. #}
{% macro sorted_array(value, direction='asc', where=none) %}
list_sort(list({{ value }}){{ ' filter (where %s)' | format(where) if where }}, '{{ direction }}')
{%- endmacro %}

{# A bitmap of baskets: the aggregate that sets a bit for each position, and the count of set bits. #}
{% macro aggregate_bitmap(position, width) %}bitstring_agg(cast({{ position }} as integer), 0, {{ width - 1 }}){% endmacro %}
{% macro count_bits(bitmap) %}bit_count({{ bitmap }}){% endmacro %}

{# A customer's items: the aggregate that sets bits from 0 to last, and the test for one of them. #}
{% macro aggregate_item_mask(bit_index, last) %}bitstring_agg({{ bit_index }}, 0, {{ last }}){% endmacro %}
{% macro has_bit(items, bit_index) %}get_bit({{ items }}, {{ bit_index }}) = 1{% endmacro %}
{% macro lacks_bit(items, bit_index) %}get_bit({{ items }}, {{ bit_index }}) = 0{% endmacro %}
