"""Write YAML for people to read and edit."""

import re

import yaml

from gputop.util.text import printable


class _Dumper(yaml.SafeDumper):
    """A YAML dumper that writes multi-line strings as literal blocks."""

    def text(self, value: str) -> yaml.Node:
        return self.represent_scalar("tag:yaml.org,2002:str", value, style="|" if "\n" in value else None)

    def ignore_aliases(self, data: object) -> bool:
        return True


_Dumper.add_representer(str, _Dumper.text)


def dump_yaml(value: object) -> str:
    """Return the value as YAML, with its keys in their own order."""
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False)


def comment(text: str) -> str:
    """Return the text as one line of comment."""
    return "# " + re.sub("[\ufeff\ufffe\uffff]", "?", printable(text)) + "\n"
