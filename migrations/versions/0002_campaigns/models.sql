alter table {{ schema }}.stored_versions add column command text;
alter table {{ schema }}.stored_versions add column resolved_options text;
alter table {{ schema }}.stored_versions add column score_scale float8;
alter table {{ schema }}.stored_versions add column sequence_window text;
alter table {{ schema }}.stored_versions add column bundle_min_count bigint;
alter table {{ schema }}.stored_versions add column horizon_days float8;
alter table {{ schema }}.stored_versions add column intercept float8;
alter table {{ schema }}.stored_versions add column score_coefficient float8;
alter table {{ schema }}.stored_versions add column history_coefficient float8;
alter table {{ schema }}.stored_versions add column repeat_coefficients text;
alter table {{ schema }}.stored_versions add column backtest text;

alter table {{ schema }}.stored_items add column attribute text;
alter table {{ schema }}.stored_items add column base_weight float8;
alter table {{ schema }}.stored_items add column repeat_logit float8;

alter table {{ schema }}.stored_itemsets add column labels text;
update {{ schema }}.stored_itemsets as itemsets
set labels = labelled.labels
from (
    select members.itemset_id, string_agg(coalesce(items.label, items.item), ', ' order by items.item_id) as labels
    from {{ schema }}.stored_itemset_items as members
    join {{ schema }}.stored_items as items on items.version_id = members.version_id and items.item_id = members.item_id
    group by members.itemset_id
    having count(items.label) > 0
) as labelled
where labelled.itemset_id = itemsets.itemset_id;

alter table {{ schema }}.stored_rules add column rule_weight float8;

alter table {{ schema }}.stored_places rename to rule_precedences;
alter table {{ schema }}.rule_precedences rename column place to precedence;
alter table {{ schema }}.rule_precedences rename column points to fixed_point_score;

-- A version has the id of its run. Where that run has been deleted, only an import lacks a dataset option.
update {{ schema }}.stored_versions
set command = coalesce(
    (select command from {{ schema }}.stored_runs where run_id = version_id and command in ('mine', 'tune', 'import', 'colossal')),
    case when options like '%"dataset":%' then 'mine' else 'import' end
);
