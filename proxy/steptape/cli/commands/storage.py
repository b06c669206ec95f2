from pathlib import Path
from typing import Annotated

import typer

from steptape.cli import output
from steptape.cli.connection import connect
from steptape.cli.options import Config, Data, Url
from steptape.tracer.errors import ConfigError, InputError


def backup(
    target: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")],
    url: Url = None,
    data: Data = None,
    config: Config = None,
) -> None:
    """Make a consistent copy of the store, even while serving. `serve --data DIR` opens it."""
    import zipfile

    archive = target / "backup.zip"
    try:
        target.mkdir(parents=True, exist_ok=True)
        if any(target.iterdir()):
            raise InputError(f"{target} is not empty. A backup never overwrites: name a new folder.")
        target.chmod(0o700)
        with connect(url, data, config) as api:
            api.download("GET", "/api/backup", archive)
        with zipfile.ZipFile(archive) as files:
            files.extractall(target)
        archive.unlink()
        for file in filter(Path.is_file, target.iterdir()):
            file.chmod(0o600)
    except OSError as error:
        raise InputError(f"Cannot write a backup to {target}: {error.strerror}.") from None
    output.say(f"Backed up to {target}.")


def migrate(data: Data = None, config: Config = None) -> None:
    """Copy the data folder's DuckDB store to the [team] database. Run it again to resume."""
    import tempfile
    from contextlib import closing

    from rich.progress import MofNCompleteColumn, Progress

    from steptape.proxy.config import load_settings
    from steptape.tracer.store.folder import DATABASE_FILE
    from steptape.tracer.store.migrate import migrate as copy_store
    from steptape.tracer.store.opening import open_store

    settings = load_settings({"data": data}, config)
    if settings.team is None:
        raise ConfigError("There is nowhere to migrate to: set database and valkey under [team].")
    if not (settings.data / DATABASE_FILE).is_file():
        raise InputError(f"{settings.data} has no {DATABASE_FILE} to migrate.")
    with (
        closing(open_store(settings.data)) as source,
        tempfile.TemporaryDirectory() as folder,
        closing(open_store(Path(folder), settings.team.database.get_secret_value())) as target,
        Progress(*Progress.get_default_columns(), MofNCompleteColumn()) as progress,
    ):
        task = progress.add_task("Steps", total=None)
        copy_store(source, target, lambda done, total: progress.update(task, completed=done, total=total))
    output.say(f"The team database has all that is in {settings.data}, which is left as it was.")
