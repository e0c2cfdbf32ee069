from collections import Counter


def pytest_terminal_summary(terminalreporter, config):
    """Print the counts that docs/faults.md gives."""
    if not config.getoption("sweep"):
        return
    reports = [*terminalreporter.getreports("passed"), *terminalreporter.getreports("failed")]
    totals = {}
    for name, *counts in (
        value for report in reports for key, value in report.user_properties if key == "sweep"
    ):
        for row in (name, "total"):
            totals.setdefault(row, Counter()).update(
                dict(zip(("cases", "met", "findings"), counts, strict=True))
            )
    for name, counts in sorted(totals.items(), key=lambda item: item[0] == "total"):
        text = "{cases:>5} cases, {met:>5} met their fault, {findings} findings".format_map(counts)
        terminalreporter.line(f"{name:<18}{text}")
