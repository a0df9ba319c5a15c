"""Formats the regression gate's result as JUnit XML."""

from xml.etree import ElementTree

from scaffoldbench.analysis.gate_result import GateResult
from scaffoldbench.formatting import printable
from scaffoldbench.report.gate_text import check_name, decline_warning, describe_change


def to_junit(result: GateResult) -> str:
    suite = ElementTree.Element("testsuite", name="scaffoldbench gate")

    def case(arm: str, name: str, outcome: str | None = None, message: str = "", details: str = "") -> None:
        element = ElementTree.SubElement(suite, "testcase", classname=printable(arm), name=name)
        if outcome:
            ElementTree.SubElement(element, outcome, message=printable(message)).text = printable(details)

    for arm in result.arms:
        for check in arm.checks:
            outcome = "failure" if check.regressed else "skipped" if arm.leaves_undecided(check) else None
            message = (
                describe_change(check, arm.cache_rate_guessed) if check.regressed else "; ".join(arm.missing)
            )
            case(arm.arm, check_name(check), outcome, message, "\n".join(check.culprits))
        case(
            arm.arm, "enough trials", "error" if arm.status == "incomplete" else None, "; ".join(arm.missing)
        )
    for label in result.arms_missing:
        case(label, "enough trials", "error", "in the baseline but not in this run")
    for label in result.arms_not_gated:
        case(label, "solve rate", "skipped", "no baseline")
    if warnings := [*result.warnings, *map(decline_warning, result.declines)]:
        ElementTree.SubElement(suite, "system-out").text = printable("\n".join(warnings))
    totals = {"tests": "testcase", "failures": "*/failure", "errors": "*/error", "skipped": "*/skipped"}
    suite.attrib.update({name: str(len(suite.findall(path))) for name, path in totals.items()})
    root = ElementTree.Element("testsuites", suite.attrib)
    root.append(suite)
    ElementTree.indent(root)
    document: bytes = ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)
    return document.decode() + "\n"
