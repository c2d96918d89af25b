"""`fetch-model`."""

import os

from filterd.cli.context import Context, say
from filterd.semantic import model_files
from filterd.settings import Semantic
from filterd.store.files import make_folder


def fetch(context: Context) -> None:
    from filterd.semantic.encoder import Encoder

    settings = context.settings
    model = (settings.semantic or Semantic()).model
    if os.path.isabs(model):
        Encoder(model_files.find(model, settings.state_dir))
        say(f"{model} is a folder with a usable model, so there is nothing to download.")
        return
    make_folder(settings.state_dir)
    files = model_files.fetch(model, settings.state_dir)
    Encoder(files)
    megabytes = sum(file.stat().st_size for file in files) / 1e6
    say(f"Saved {model} in {settings.state_dir} ({megabytes:.0f} MB).")
    if not settings.semantic:
        say("To use it, add the line `[semantic]` to the settings.")
