{# Macros that every step can call. An engine's own file overrides those that it spells differently. #}

{% macro to_double(value) %}cast({{ value }} as float8){% endmacro %}

{% macro text(value) %}cast({{ value }} as text){% endmacro %}

{% macro quotient(dividend, divisor) %}(({{ dividend }}) / {{ divisor }}){% endmacro %}

{# 1, 2, 3, … in the given order. Spark's numbers are unique but have gaps. #}
{% macro assign_ids(order) %}cast(row_number() over (order by {{ order }}) as integer){% endmacro %}

{# One row for each element of an array. #}
{% macro unnest_array(array) %}unnest({{ array }}){% endmacro %}

{% macro day_number(time) %}(cast({{ time }} as date) - date '0001-01-01'){% endmacro %}

{# A table that every worker should hold whole. Only a cluster needs telling. #}
{% macro broadcast_hint(aliases) %}{% endmacro %}

{# One id for two. With a power of two as the factor, PostgreSQL would hash most such ids alike. #}
{% macro combine_ids(first, second) %}cast({{ first }} as bigint) * 2654435761 + {{ second }}{% endmacro %}

{# A join key on the side that must stream past the other side's hash table. #}
{% macro probe_key(key) %}{{ key }}{% endmacro %}

{# The characters trimmed from keys: space, tab, line ends, no-break and wide spaces, byte-order mark. #}
{% macro whitespace_characters() %}' ' || chr(9) || chr(10) || chr(13) || chr(160) || chr(8239) || chr(12288) || chr(65279){% endmacro %}

{# A key as another program may have respelt it: 17850.0 as 17850, a UUID in lower case. #}
{% macro canonicalize_key(key) %}
case
    when {{ key }} like '________-____-____-____-____________' then lower({{ key }})
    when {{ key }} like '%.0%' then regexp_replace({{ key }}, '^(-?[0-9]+)[.]0+$', '\1')
    else {{ key }}
end
{%- endmacro %}

{# PostgreSQL's lower() follows a locale that may cover ASCII only, so Latin, Greek, Cyrillic and Armenian are listed. #}
{% macro lowercase(key) %}
case
    when regexp_replace({{ key }}, '^[ -~]*$', '') = '' then lower({{ key }})
    else lower(translate(
        {{ key }},
        'ÀÁÂÃÄÅÆÇÈÉÊËÌÍÎÏÐÑÒÓÔÕÖØÙÚÛÜÝÞĀĂĄĆĈĊČĎĐĒĔĖĘĚĜĞĠĢĤĦĨĪĬĮİĲĴĶĹĻĽĿŁŃŅŇŊŌŎŐŒŔŖŘŚŜŞŠŢŤŦŨŪŬŮŰŲŴŶŸŹŻŽȘȚΆΈΉΊΌΎΏΑΒΓΔΕΖΗΘΙΚΛΜΝΞΟΠΡΣΤΥΦΧΨΩΪΫЀЁЂЃЄЅІЇЈЉЊЋЌЍЎЏАБВГДЕЖЗИЙКЛМНОПРСТУФХЦЧШЩЪЫЬЭЮЯҐƠƯԱԲԳԴԵԶԷԸԹԺԻԼԽԾԿՀՁՂՃՄՅՆՇՈՉՊՋՌՍՎՏՐՑՒՓՔՕՖẠẢẤẦẨẪẬẮẰẲẴẶẸẺẼẾỀỂỄỆỈỊỌỎỐỒỔỖỘỚỜỞỠỢỤỦỨỪỬỮỰỲỴỶỸ',
        'àáâãäåæçèéêëìíîïðñòóôõöøùúûüýþāăąćĉċčďđēĕėęěĝğġģĥħĩīĭįiĳĵķĺļľŀłńņňŋōŏőœŕŗřśŝşšţťŧũūŭůűųŵŷÿźżžșțάέήίόύώαβγδεζηθικλμνξοπρστυφχψωϊϋѐёђѓєѕіїјљњћќѝўџабвгдежзийклмнопрстуфхцчшщъыьэюяґơưաբգդեզէըթժիլխծկհձղճմյնշոչպջռսվտրցւփքօֆạảấầẩẫậắằẳẵặẹẻẽếềểễệỉịọỏốồổỗộớờởỡợụủứừửữựỳỵỷỹ'
    ))
end
{%- endmacro %}

{# The form in which a denylist compares keys. It ignores what spreadsheets and other programs change: letter case,
   a number's width, leading zeros, prefix and zero decimals, and a UUID's punctuation. It runs unchanged on every engine. #}
{% macro fold_key(key) %}
case
    when regexp_replace({{ key }}, '^[０-９]+$', '') = ''
        then regexp_replace(translate({{ key }}, '０１２３４５６７８９', '0123456789'), '^0*', '')
    when regexp_replace({{ key }}, '^[^0-9A-Za-z-]?[0-9]+([.,]0+)?$', '') = ''
        then regexp_replace(regexp_replace({{ key }}, '[.,]0+$', ''), '^[^0-9]?0*', '')
    when {{ key }} like '%________-____-____-____-____________%' then translate(lower({{ key }}), '-{}', '')
    else {{ lowercase(key) }}
end
{%- endmacro %}

{# A score as an integer, since integers add up alike in any order. An infinite score counts as a million. #}
{% macro finite_score(score) %}case when {{ score }} = {{ to_double("'infinity'") }} then 1e6 else coalesce({{ score }}, 0) end{% endmacro %}
{% macro fixed_point(score, scale) %}cast(floor({{ finite_score(score) }} * {{ scale }} + 0.5) as bigint){% endmacro %}

{# Whether a rule can make an offer under a measure. A two-sided one is as high for items that avoid each other. #}
{% macro is_rankable(measure) %}
{% if measure.two_sided %}lift > 1{% elif measure.name | name == '"expected_value"' %}coalesce(expected_value, 0) >= 0{% else %}true{% endif %}
{% endmacro %}

{% macro comment(view, about, columns) %}
comment on view {{ schema }}.{{ view }} is '{{ about | replace("'", "''") }}';
{% for column, meaning in columns.items() %}
comment on column {{ schema }}.{{ view }}."{{ column }}" is '{{ meaning | replace("'", "''") }}';
{% endfor %}
{% endmacro %}

{% macro array_size(array) %}array_length({{ array }}, 1){% endmacro %}

{# For numbering rows where their order does not matter. #}
{% macro any_order() %}{% endmacro %}
