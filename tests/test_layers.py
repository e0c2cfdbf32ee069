import configparser
import pkgutil
from pathlib import Path

import gputop


def test_every_package_has_its_place_in_the_layers_contract():
    config = configparser.ConfigParser()
    config.read(Path(__file__).parents[1] / ".importlinter")
    placed = set(config["importlinter:contract:layers"]["layers"].replace("|", " ").split())
    packages = {module.name for module in pkgutil.iter_modules(gputop.__path__, "gputop.")}
    assert packages - placed == {"gputop.__main__"}
