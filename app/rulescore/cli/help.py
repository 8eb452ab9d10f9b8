"""Lay out --help in sections, with the everyday options first."""

import click

from rulescore.options.commands import COMMAND_GROUPS

EVERYDAY_OPTIONS = frozendict(
    load="table query item basket customer time quantity value label append",
    mine="min_support min_count min_confidence max_len by since",
    tune="horizon top since",
    score="top name suppress offerable output",
    append="into in_place output top columns",
    evaluate="model scoring top cutoff",
    rules="where sort rhs limit output",
    export="where limit",
)
"""A command's most used options, besides its required ones. By default, those that are in no other section."""
OPTION_GROUPS = frozendict(
    {
        "Reading files": "layout sheet separator encoding skip quote no_header item_separator date_format decimal",
        "Groups, identities and attributes": "hierarchy hierarchy_item hierarchy_level identities identities_cookie "
        "identities_user attribute attributes item_aliases",
        "Finding rules": "min_support min_count min_confidence min_lift max_len by include_anonymous max_itemsets "
        "lhs_only lhs_contains exclude level top_k non_redundant max_p correct negative select max_customer_share "
        "sequence_window",
        "Ranking offers": "top all rank_by combine fallback include_owned owned_within veto not_left",
        "Limiting offers": "offerable suppress never_because rhs min_score max_per_group",
        "Campaigns": "audience control keep cooldown max_contacts batch_id",
        "Safety": "guard max_age min_match allow_unknown",
        "Output": "limit output raw into format",
    }
)
"""The section of an option, by its name. A section is shown only where it has several options."""
MIN_GROUPED_OPTIONS = 12


class GroupedCommand(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        records = {
            option: record
            for option in self.get_params(ctx)
            if isinstance(option, click.Option) and (record := option.get_help_record(ctx))
        }
        if len(records) < MIN_GROUPED_OPTIONS:
            super().format_options(ctx, formatter)
            return
        grouped = " ".join(OPTION_GROUPS.values()).split()
        ungrouped = " ".join(
            str(option.name) for option in records if option.expose_value and option.name not in grouped
        )
        groups = {"Everyday options": EVERYDAY_OPTIONS.get(self.name or "", ungrouped), **OPTION_GROUPS}
        for index, (title, names) in enumerate(groups.items()):
            members = [each for each in records if each.name in names.split() or (index == 0 and each.required)]
            if len(members) > (index > 0):
                with formatter.section(title):
                    formatter.write_dl([records.pop(option) for option in members])
        with formatter.section("Other options"):
            formatter.write_dl(list(records.values()))


class RootCommand(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, commands in COMMAND_GROUPS.items():
            with formatter.section(title):
                formatter.write_dl([(each.verb, self.commands[each.verb].short_help or "") for each in commands])
