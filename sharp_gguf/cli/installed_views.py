"""What to say when no installed model is found."""

from sharp_gguf.cli.terminal import print_json, say
from sharp_gguf.targets.installed import places


def nothing_found(as_json: bool) -> None:
    if as_json:
        print_json({"files": [], "searched": [str(folder) for _, folder in places()]})
        return
    say("No model was found. These folders were searched:")
    for program, folder in places():
        say(f"  {program:<14}{folder}")
    say("A model elsewhere can be named by its path: sharp-gguf inspect FILE")
