"""`make generate`. Tests fail when one of the generated files is out of date."""

from tools.generate import doc_pages, json_reference, manifests, rule_tests, surface
from tools.generate.dashboards import build

for generate in (
    build.files,
    rule_tests.files,
    manifests.files,
    doc_pages.pages,
    json_reference.files,
    surface.files,
):
    for path, content in generate().items():
        path.write_text(content, encoding="utf-8")
