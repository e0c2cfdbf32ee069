import json
import re

import yaml

from tests.grafana.typescript import misfits
from tools.generate.dashboards.build import FOLDER, files

DASHBOARDS = {path.stem: json.loads(path.read_text()) for path in sorted(FOLDER.glob("*.json"))}
PANELS = {
    f"{uid}: {panel['id']}": panel for uid, dashboard in DASHBOARDS.items() for panel in dashboard["panels"]
}

IMPORTS = """
import type { Dashboard, GraphFieldConfig, TableFieldOptions } from '@grafana/schema';
import type { Options as stat } from '@grafana/schema/dist/esm/raw/composable/stat/panelcfg/x/StatPanelCfg_types.gen';
import type { Options as table } from '@grafana/schema/dist/esm/raw/composable/table/panelcfg/x/TablePanelCfg_types.gen';
import type { Options as timeseries } from '@grafana/schema/dist/esm/raw/composable/timeseries/panelcfg/x/TimeSeriesPanelCfg_types.gen';
"""  # noqa: E501
CUSTOM = {"timeseries": "GraphFieldConfig", "table": "TableFieldOptions"}


def test_committed_dashboards_are_current():
    assert {path: path.read_text() for path in FOLDER.iterdir()} == files(), "run `make generate`"


def test_dashboards_fit_grafanas_schema(tmp_path):
    checks = {uid: ("Plain<Dashboard>", dashboard) for uid, dashboard in DASHBOARDS.items()}
    for name, panel in PANELS.items():
        checks[f"{name} options"] = (f"Some<Plain<{panel['type']}>>", panel["options"])
        fields = panel["fieldConfig"]
        if custom := fields["defaults"].get("custom"):
            changes = [change for override in fields["overrides"] for change in override["properties"]]
            changed = {c["id"].removeprefix("custom."): c["value"] for c in changes if "custom." in c["id"]}
            checks[f"{name} fields"] = (f"Some<Plain<{CUSTOM[panel['type']]}>>", custom)
            checks[f"{name} overrides"] = (f"Some<Plain<{CUSTOM[panel['type']]}>>", changed)
    wrong = {
        "a wrong key": ("Plain<Dashboard>", {"schemaVersion": 39, "panels": [{"type": "stat", "titel": ""}]}),
        "a wrong enum": ("Some<Plain<timeseries>>", {"tooltip": {"mode": "all"}}),
    }
    found = misfits(tmp_path, IMPORTS, checks | wrong)
    assert set(found) == set(wrong), found


def test_every_panel_has_a_description_units_and_the_chosen_data_source():
    for name, panel in PANELS.items():
        fields = panel["fieldConfig"]
        units = [c for override in fields["overrides"] for c in override["properties"] if c["id"] == "unit"]
        assert panel["description"], name
        assert fields["defaults"].get("unit") or len(units) == len(panel["targets"]), name
        assert {part["datasource"]["uid"] for part in (panel, *panel["targets"])} == {"${datasource}"}, name


def test_every_selector_keeps_to_the_chosen_cluster():
    for name, panel in PANELS.items():
        for target in panel["targets"]:
            assert not re.search(r'(gputop_\w+|ALERTS)\b(?!\{cluster="\$cluster")', target["expr"]), name


def test_dashboards_have_the_same_variables_and_link_to_each_other():
    assert len(DASHBOARDS) == 5
    for uid, dashboard in DASHBOARDS.items():
        variables = [variable["name"] for variable in dashboard["templating"]["list"]]
        assert variables == ["datasource", "cluster", "node", "namespace"]
        assert dashboard["uid"] == uid
        assert dashboard["links"][0]["tags"] == dashboard["tags"] == ["gputop"]
        assert set(re.findall(r"/d/([\w-]+)", json.dumps(dashboard))) <= set(DASHBOARDS)
        assert not {"id", "__inputs"} & set(dashboard)


def test_provisioning_file_names_one_folder_of_files():
    (provider,) = yaml.safe_load((FOLDER.parent / "provisioning.yaml").read_text())["providers"]
    assert (provider["type"], provider["options"]["path"][0]) == ("file", "/")
