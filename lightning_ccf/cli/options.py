"""Arguments that several commands take."""

from collections.abc import Callable

import click

trust_code_option = click.option(
    "--trust-code", is_flag=True, help="Allow the import of the custom backbone that the saved model names."
)


def config_arguments(command: Callable[..., None]) -> Callable[..., None]:
    with_settings = click.argument("settings", nargs=-1, metavar="[KEY=VALUE]...")(command)
    return click.argument("config")(with_settings)
