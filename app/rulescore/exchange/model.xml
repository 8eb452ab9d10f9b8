<?xml version="1.0" encoding="UTF-8"?>
<PMML xmlns="http://www.dmg.org/PMML-4_4" version="4.4">
<Header description="Association rules"><Application name="rulescore" version="{{ version }}"/></Header>
<DataDictionary numberOfFields="2">
<DataField name="transaction" optype="categorical" dataType="string"/>
<DataField name="item" optype="categorical" dataType="string"/>
</DataDictionary>
<AssociationModel{{ attributes | xmlattr }}>
{% for name, value in extensions.items() %}
<Extension extender="rulescore" name="{{ name }}" value="{{ value }}"/>
{% endfor %}
<MiningSchema>
<MiningField name="transaction" usageType="group"/>
<MiningField name="item" usageType="active"/>
</MiningSchema>
<Output>
{# PMML ranks rules, so only the first rank is sure to name an item once. The list has every match, best first.
   These are the older spellings of feature="ruleValue", which pypmml cannot score. #}
{% set ranking = {"algorithm": "exclusiveRecommendation", "rankBasis": rank_basis} | xmlattr %}
<OutputField name="offer" optype="categorical" dataType="string" feature="consequent" rank="1"{{ ranking }}/>
<OutputField name="offer_confidence" optype="continuous" dataType="double" feature="confidence" rank="1"{{ ranking }}/>
<OutputField name="ranked_consequents" optype="categorical" dataType="string" feature="consequent" isMultiValued="1" rank="0"{{ ranking }}/>
</Output>
{% for lines in elements %}
{{ lines | safe }}
{% endfor %}
{# PMML has only positive rules. Inside an Extension, no other program mistakes the others for positive ones. #}
{% for lines in negative_rules %}
<Extension extender="rulescore" name="negative rules">
{{ lines | safe }}
</Extension>
{% endfor %}
</AssociationModel>
</PMML>
