{# How files write a side of a rule. Reading is done by DuckDB, which reads every file, and only by matching patterns. #}

{# Plain: items between semicolons. An item in double quotes may hold anything, with its own quotes doubled. #}
{% macro write_plain(item) %}
case
    when {{ item }} like '%;%' or left({{ item }}, 1) in ('"', '(', '[', '{') or {{ item }} like 'frozenset(%'
    then '"' || replace({{ item }}, '"', '""') || '"'
    else {{ item }}
end
{%- endmacro %}

{% macro read_plain(side) %}
case when not contains({{ side }}, '"') then string_split({{ side }}, ';') else list_transform(
    regexp_extract_all({{ side }} || ';', '( *"(?:[^"]|"")*" *|[^;]*);', 1),
    lambda fragment: case
        when regexp_full_match(fragment, ' *"(?:[^"]|"")*" *') then replace(trim(fragment)[2:-2], '""', '"')
        else fragment
    end
) end
{%- endmacro %}

{# Split at commas, except within `comma_names`. `token` matches any other name. #}
{% macro split_at_commas(side, comma_names, token='[^,]*') %}
regexp_extract_all(
    {{ side }} || ',', ' *(' || {% for name in comma_names %}regexp_escape({{ name }}) || '|' || {% endfor %}'{{ token }}),', 1
)
{%- endmacro %}

{# arules: {a,b}. It quotes nothing, and puts no space after the commas between items. #}
{% macro is_braced(side) %}regexp_full_match({{ side }}, '(?s)\s*[{].*[}]\s*'){% endmacro %}

{% macro read_braced(side, comma_names) %}
{{ split_at_commas('trim(%s)[2:-2]' | format(side), comma_names, '(?:, |[^,])*') }}
{%- endmacro %}

{# Python's text for a set, tuple or list of strings or whole numbers, such as frozenset({'a', np.int64(2)}). #}
{% set _code = 'x[0-9a-f]{2}|u[0-9a-ce-f][0-9a-f]{3}|ud[0-7][0-9a-f]{2}|U000[1-9a-f][0-9a-f]{4}|U0010[0-9a-f]{4}' %}
{% set _escape = "\\\\(?:[\\\\''\"nrt]|" ~ _code ~ ')' %}
{% set _literal = "''(?:[^''\\\\]|%s)*''|\"(?:[^\"\\\\]|%s)*\"|-?[0-9]+" | format(_escape, _escape) %}
{% set _element = '(?:np[.][a-z]+[0-9_]*[(](?:%s)[)]|%s)' | format(_literal, _literal) %}
{% set _elements = '(?:%s(?:, *%s)*,?)?' | format(_element, _element) %}

{% macro is_python(side) %}
regexp_full_match(trim({{ side }}), '(?:frozen)?set[(][)]|(?:frozenset[(])?[[({]{{ _elements }}[])}][)]?')
{%- endmacro %}

{% macro read_python(side) %}
list_transform(
    regexp_extract_all({{ side }}, '(?:np[.][a-z]+[0-9_]*[(])?({{ _literal }})', 1),
    lambda token: case
        when token[1] not in ('''', '"') then token
        when not contains(token, '\') then token[2:-2]
        else array_to_string(list_transform(
            regexp_extract_all(token[2:-2], '{{ _escape }}|[^\\]+'),
            lambda fragment: case
                when fragment[1] <> '\' then fragment
                when length(fragment) > 2 then chr(try_cast('0x' || fragment[3:] as integer))
                else translate(fragment[2], 'nrt', chr(10) || chr(13) || chr(9))
            end
        ), '')
    end
)
{%- endmacro %}

{# A stored count as a Draft has it: on a sample, the sum of the weights that mining/_macros.sql describes. #}
{% macro weight(n, strata) %}
{% if strata %}
cast({{ n }}_target as bigint) * {{ strata.kept * strata.scale + 1 }} + cast({{ n }} - {{ n }}_target as bigint) * {{ strata.total * strata.scale }}
{%- else %}cast({{ n }} as bigint){% endif %}
{% endmacro %}

{# Text for an attribute. A parser would turn bare tabs and line ends into spaces. #}
{% macro escape_xml(value) %}
replace(replace(replace(replace(replace(replace(replace(
    {{ value }}, '&', '&amp;'), '<', '&lt;'), '>', '&gt;'), '"', '&quot;'), chr(9), '&#9;'), chr(10), '&#10;'), chr(13), '&#13;')
{%- endmacro %}

{# A pattern for the characters that XML 1.0 cannot hold even when escaped. #}
{% macro invalid_xml_characters() %}('[' || chr(1) || '-' || chr(8) || chr(11) || chr(12) || chr(14) || '-' || chr(31) || chr(65534) || chr(65535) || ']'){% endmacro %}

{# An attribute, or null when its value is, which concat then leaves out. #}
{% macro attribute(name, value=none) %}' {{ name }}="' || {{ text(value or name) }} || '"'{% endmacro %}

{# A value that PMML cannot represent, or null. Other programs skip it, and import reads it as one more attribute. #}
{% macro extension(name, value=none) %}
'<Extension extender="rulescore" name="{{ name }}" value="' || {{ text(value or name) }} || '"/>'
{%- endmacro %}
