{% macro to_double(value) %}cast({{ value }} as double){% endmacro %}

{% macro text(value) %}cast({{ value }} as string){% endmacro %}

{% macro quotient(dividend, divisor) %}(({{ dividend }}) div {{ divisor }}){% endmacro %}

{# Numbering in one order would put every row on one worker. A task that is retried gives the same numbers. #}
{% macro assign_ids(order) %}
(cast(row_number() over (partition by pmod(hash({{ order }}), 1024) order by {{ order }}) as bigint) * 1024 + pmod(hash({{ order }}), 1024))
{%- endmacro %}

{% macro unnest_array(array) %}explode({{ array }}){% endmacro %}

{% macro array_size(array) %}size({{ array }}){% endmacro %}

{% macro day_number(time) %}datediff({{ time }}, date '0001-01-01'){% endmacro %}

{% macro broadcast_hint(aliases) %}/*+ broadcast({{ aliases if aliases is string else aliases | join(', ') }}) */{% endmacro %}

{% macro any_order() %}order by basket_id{% endmacro %}

{# Spark has no function for NFC, but ships ICU. Plain ASCII skips the call. #}
{% macro normalize_key(value) %}
nullif(btrim(case
    when octet_length({{ value }}) > length({{ value }}) then reflect('com.ibm.icu.text.Normalizer', 'compose', {{ value }}, false)
    else {{ value }}
end, ' \t\n\r\u00a0\u202f\u3000\ufeff'), '')
{%- endmacro %}

{% macro number_text(value) %}
case
    when isnan({{ value }}) then null
    when {{ value }} % 1 = 0 and abs({{ value }}) < 1e37 then cast(cast({{ value }} as decimal(38, 0)) as string)
    else regexp_replace(cast({{ value }} as string), '([.][0-9]*[1-9])0+$', '$1')
end
{%- endmacro %}

{% macro canonicalize_key(key) %}
case
    when {{ key }} like '________-____-____-____-____________' then lower({{ key }})
    else regexp_replace({{ key }}, '^(-?[0-9]+)[.]0+$', '$1')
end
{%- endmacro %}

{% macro digest(value) %}sha2({{ value }}, 256){% endmacro %}

{% macro aggregate_bitmap(position, width) %}bit_or(shiftleft(cast(1 as bigint), cast({{ position }} as integer))){% endmacro %}
{% macro count_bits(bitmap) %}bit_count({{ bitmap }}){% endmacro %}

{% macro aggregate_item_mask(bit_index, last) %}collect_list({{ bit_index }}){% endmacro %}
{% macro has_bit(items, bit_index) %}array_contains({{ items }}, {{ bit_index }}){% endmacro %}
{% macro lacks_bit(items, bit_index) %}not array_contains({{ items }}, {{ bit_index }}){% endmacro %}
