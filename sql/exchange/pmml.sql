-- Read and write PMML. Run by exchange/pmml_reader.py and exchange/pmml_writer.py.
{% from 'exchange/_macros.sql' import attribute, escape_xml, extension, invalid_xml_characters %}

-- name: name_items
-- One row per Item. The true value of a boolean field is an item with the field's name.
-- Other values are named field=value, where items come from several fields.
with named as (
    select
        *,
        case
            when field is not null and lower(category) = 'true' then field
            when count(distinct field) over () < 2 then value
            when lower(category) in ('1', 't', 'yes', 'y')
                and bool_and(lower(category) in ('1', 't', 'yes', 'y', '0', 'f', 'no', 'n')) over (partition by field)
            then field
            when contains(value, '=') then value
            else concat(field || '=', coalesce(category, value))
        end as name
    from {{ Item }}
)

select
    id,
    {{ normalize_key('name') }} as item,
    {{ normalize_key('mappedValue') }} as label,
    coalesce(try_cast(level as integer), 0) as level,
    try_cast(n as bigint) as n,
    try_cast(n_target as bigint) as n_target,
    try_cast(mean_value as double) as value,
    attribute,
    case when try_cast(base_weight as double) between 1e-300 and 1e300 then cast(base_weight as double) end as base_weight,
    case when isfinite(try_cast(repeat_logit as double)) then cast(repeat_logit as double) end as repeat_logit,
    named.base_weight as base_weight_cell
from named

-- name: find_invalid_reference
-- The first reference that matches no id, or several. One row at most.
select 'there is no value in the Item' as problem, id from {{ items }} where item is null
union all
select 'base_weight is not a positive number in the Item', id from {{ items }} where base_weight is null and base_weight_cell is not null
union all
select 'several Items have the id', id from {{ items }} group by id having count(*) > 1
union all
select 'several Itemsets have the id', id from {{ Itemset }} group by id having count(*) > 1
union all
select 'an Itemset names the missing Item', itemRef from {{ ItemRef }} anti join {{ items }} on id = itemRef
union all
select 'a rule names the missing Itemset', side
from (select unnest([antecedent, consequent]) as side from {{ AssociationRule }})
anti join {{ Itemset }} on id = side
order by all
limit 1

-- name: join_rules
-- One row per AssociationRule, in the file's order and in the shape of a table of rules.
with sides as (
    select itemsets.id, any_value(itemsets.support) as support, list(items.item) as items
    from {{ Itemset }} as itemsets
    left join {{ ItemRef }} as refs on refs.owner = itemsets.id
    left join {{ items }} as items on items.id = refs.itemRef
    group by itemsets.id
)

select
    lhs_sides.items as lhs,
    rhs_sides.items as rhs,
    coalesce(rules.coverage, lhs_sides.support) as coverage,
    coalesce(rules.jaccard, rules.affinity) as jaccard,
    {{ text(basket_count) }} as n_baskets,
    {{ text(target_count) }} as n_baskets_target,
    rules.* exclude (antecedent, consequent, coverage, jaccard)
from {{ AssociationRule }} as rules
join sides as lhs_sides on lhs_sides.id = rules.antecedent
join sides as rhs_sides on rhs_sides.id = rules.consequent
order by rules.rowid

-- name: select_settings
-- The extensions of the model. One row. A number that cannot be parsed is NaN, which is reported.
select
    {% for setting, value in settings.items() %}
    {{ "coalesce(try_cast(%s as double), 'nan')" | format(value) if value and setting in numbers else text(value) }} as {{ setting }},
    {% endfor %}

-- name: select_items
-- One row per name, which several Items may share.
select item, min(label) as label, max(columns('^(attribute|level|n|n_target|value|base_weight|repeat_logit)$'))
from {{ items }}
group by item

-- name: select_members
-- One row per group and member.
select items.item, {{ normalize_key('members.value') }} as member
from {{ Member }} as members
join {{ items }} as items on items.id = members.owner

-- name: find_invalid_name
-- A name that XML cannot hold. One row at most.
select name
from (select item as name from {{ model.items }} as items union all select member from {{ model.members }} as members) as names
where regexp_replace(name, {{ invalid_xml_characters() }}, '') <> name
limit 1

-- name: number_sides
-- Number the left and right sides from 1, as Itemsets. A single item is one Itemset, on whichever side.
-- One row per left side, and one per right side.
with sides as (
    select
        used.lhs_id,
        cast(null as integer) as rhs_id,
        count(side_items.item_id) as size,
        coalesce(string_agg('<ItemRef itemRef="' || side_items.item_id || '"/>', '' order by side_items.item_id), '') as refs
    from (select distinct lhs_id from {{ rules }} as rules) as used
    left join {{ model.itemset_items }} as side_items on side_items.itemset_id = used.lhs_id
    group by used.lhs_id
    union all
    select distinct cast(null as bigint), rhs_id, 1, '<ItemRef itemRef="' || rhs_id || '"/>' from {{ rules }} as rules
)

select dense_rank() over (order by size, {{ normalize_key('refs') }}) as id, sides.* from sides

-- name: count_elements
-- The numbers of Item and Itemset elements.
select (select count(*) from {{ model.items }} as items) as item_count, coalesce(max(id), 0) as itemset_count from {{ sides }} as sides

-- name: format_items
-- One Item element per item, in a rule or not, since best sellers are among them.
-- arules needs the same attributes on all, so the label is an extension.
with groups as (
    select item_id, string_agg({{ extension('member', escape_xml('member')) }}, '' order by member) as members
    from {{ model.members }} as members
    group by item_id
)

select concat(
    '<Item id="', items.item_id, '" value="', {{ escape_xml('item') }}, '">',
    {{ extension('mappedValue', escape_xml("regexp_replace(label, %s, ' ', 'g')" | format(invalid_xml_characters()))) }},
    {{ extension('level', 'nullif(level, 0)') }},
    {{ extension('n') }},
    {{ extension('n_target') }},
    {{ extension('mean_value', 'value') }},
    {{ extension('attribute', escape_xml('attribute')) }},
    {{ extension('base_weight') }},
    {{ extension('repeat_logit') }},
    groups.members,
    '</Item>'
)
from {{ model.items }} as items
left join groups on groups.item_id = items.item_id
order by items.item_id

-- name: format_itemsets
-- One Itemset element per distinct side.
select concat('<Itemset id="', id, '" numberOfItems="', size, '">', refs, '</Itemset>')
from (select distinct id, size, refs from {{ sides }} as sides) as sides
order by id

-- name: format_rules
-- One AssociationRule element per positive rule, or per negative one, best first.
-- PMML requires support and confidence, so an unknown one is 0, and an extension blanks it again.
select concat(
    '<AssociationRule antecedent="', lhs_sides.id, '" consequent="', rhs_sides.id, '"',
    {{ attribute('support', 'coalesce(support, 0)') }},
    {{ attribute('confidence', 'coalesce(confidence, 0)') }},
    {% for measure, name in measure_attributes.items() %}
    {{ attribute(name, measure) }},
    {% endfor %}
    '>',
    {{ extension('form', "nullif(form, 'positive')") }},
    {% for count in ['n_both', 'n_lhs', 'n_rhs'] %}
    {{ extension(count) }},
    {{ extension(count ~ '_target') }},
    {% endfor %}
    {{ extension('redundant') }},
    case when support is null then {{ extension('support', "''") }} end,
    case when confidence is null then {{ extension('confidence', "''") }} end,
    {{ extension('rule_weight') }},
    {% for measure in measures if measure.stated and measure.name not in ['support', 'confidence'] + measure_attributes | list %}
    case when imported then {{ extension(measure.name) }} end,
    {% endfor %}
    '</AssociationRule>'
)
from {{ rules }} as rules
join {{ sides }} as lhs_sides on lhs_sides.lhs_id = rules.lhs_id
join {{ sides }} as rhs_sides on rhs_sides.rhs_id = rules.rhs_id
where (not_left or not_right) = {{ is_negative }}
order by precedence
