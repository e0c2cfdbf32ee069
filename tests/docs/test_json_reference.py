import re

from tools.generate import json_reference
from tools.generate.surface import pinned


def test_the_json_reference_is_current():
    assert json_reference.files() == {json_reference.PAGE: json_reference.PAGE.read_text()}, (
        "run `make generate`"
    )


def test_the_json_reference_names_every_field_that_was_ever_printed():
    page = json_reference.PAGE.read_text()
    fields = {re.split(r"[. ]", line)[-1] for line in pinned() if line.startswith(("json ", "csv "))}
    assert sorted(field for field in fields - {"*"} if f"`{field}`" not in page) == []
