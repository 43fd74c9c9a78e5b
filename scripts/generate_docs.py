"""Write all that comes from the code, with `make docs`: reference pages, roles' defaults, and `ansible-doc`'s text."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import yaml

from ansible_collections.gapstrap.cluster.plugins.module_utils.findings.catalogue.model import Sign, Weight
from ansible_collections.gapstrap.cluster.plugins.module_utils.findings.causes import CAUSES

REPO = Path(__file__).resolve().parents[1]
NOTICE = "<!-- `make docs` writes this page. -->"
YAML_NOTICE = "---\n# `make docs` writes this file from {}.\n"
PLUGINS = "ansible_collections.gapstrap.cluster.plugins"
SPECS = {
    path.parents[1].name: yaml.safe_load(path.read_text())["argument_specs"]["main"]
    for path in sorted(REPO.glob("roles/*/meta/argument_specs.yml"))
}
WEIGHTS = {
    Weight.SURE: "Sure",
    Weight.PROBABLE: "Probable",
    Weight.LAST_RESORT: "Mostly a symptom",
    Weight.WARNING: "A warning",
    Weight.CLUE: "Only beside a failure",
}


def table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    """Return a Markdown table."""
    titles = list(header)
    lines = [table_line(titles), "|---" * len(titles) + "|"]
    for row in rows:
        lines.append(table_line(cell.replace("|", "\\|") for cell in row))
    return "\n".join(lines)


def table_line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def variables() -> Iterator[str]:
    """Yield the paragraphs of docs/variables.md."""
    yield "# Variables"
    yield (
        "Set them in the inventory, in `group_vars` or with `-e`. A `gapstrap_` name that is not listed here stops the "
        "run. Each heading is the role that reads the variables below it."
    )
    for role, spec in SPECS.items():
        if "options" in spec:
            yield f"## {role}\n\n{spec['short_description']}."
            yield option_table(spec["options"])


def option_table(options: dict[str, Any]) -> str:
    rows = []
    for name, option in options.items():
        default = f"`{json.dumps(option['default'])}`" if "default" in option else ""
        rows.append((f"`{name}`", default, option["description"]))
    return table(("Variable", "Default", "Meaning"), rows)


def role_readme(role: str) -> Iterator[str]:
    """Yield the paragraphs of a role's README."""
    spec = SPECS[role]
    yield f"# gapstrap.cluster.{role}"
    yield f"{spec['short_description']}. {spec['description']}"
    if "options" in spec:
        yield option_table(spec["options"])
    yield (
        "See also [the variables that all roles share](../../docs/variables.md#probe) and "
        "[how to use the roles in your own playbook](../../docs/install.md#in-your-own-playbook)."
    )


def role_defaults(role: str) -> str:
    """Return the text of a role's defaults/main.yml."""
    options = SPECS[role]["options"].items()
    lines = [f"{name}: {json.dumps(option['default'])}\n" for name, option in options if "default" in option]
    return YAML_NOTICE.format("meta/argument_specs.yml") + "".join(lines)


def module_docs(name: str) -> str:
    """Return the text of the YAML file from which `ansible-doc` describes a module."""
    module = import_module(f"{PLUGINS}.modules.{name}")
    options = {
        key: {rule: rules[rule] for rule in rules if rule != "no_log"} for key, rules in module.ARGUMENTS.items()
    }
    documentation = {
        "module": name,
        "short_description": str(module.__doc__).rstrip("."),
        "description": "A step of gapstrap's roles, which fill in its options from the plan. Use the roles, not this.",
        "author": "gapstrap",
        "options": options,
    }
    text = yaml.safe_dump({"DOCUMENTATION": documentation}, sort_keys=False, default_flow_style=None, width=110)
    return YAML_NOTICE.format(f"{name}.py") + text


def causes() -> Iterator[str]:
    """Yield the paragraphs of docs/causes.md."""
    yield "# Causes"
    yield (
        "Every finding has one of these ids, the hosts at fault, the evidence and a fix. Findings come in the order of "
        "this table, in which a cause stands above its possible symptoms. The ids do not change between releases. "
        "[Troubleshooting](troubleshooting.md) has the lines by which they show in a log."
    )
    rows = ((f"`{name}`", cause.title, cause.fix) for name, cause in CAUSES.items())
    yield table(("Id", "Meaning", "Usual fix"), rows)


def sign_row(sign: Sign) -> tuple[str, str, str]:
    """Return a sign's words, its weight and its own fix, as the cells of a table."""
    words = ", ".join(f"`` {word} ``" if "`" in word else f"`{word.strip()}`" for word in sign.words)
    weight = WEIGHTS[sign.weight]
    if sign.pattern or sign.after or sign.amid:
        weight += ", in its context"
    if sign.alternatives:
        weight += "; also fits " + ", ".join(f"`{name}`" for name in sign.alternatives)
    placeholders = {name: name.upper() for name in re.compile(sign.pattern).groupindex}
    return words, weight, sign.fix.format_map(placeholders)


def sign_table(signs: Sequence[Sign]) -> str:
    """Return a table of the signs, without repeated rows. It has a column for fixes only if a sign has its own."""
    rows = dict.fromkeys(map(sign_row, signs))
    columns = 3 if any(sign.fix for sign in signs) else 2
    header = ("The log has", "Weight", "Its own fix")
    return table(header[:columns], [row[:columns] for row in rows])


def troubleshooting() -> Iterator[str]:
    """Yield the paragraphs of docs/troubleshooting.md."""
    yield "# Troubleshooting"
    yield (
        "Each cause that can show in a log, with the words to search for. [`gapstrap diagnose LOG`](diagnose.md) "
        "searches for all of them. Where the context counts, it reads the rest of the line and its neighbours too. "
        "The causes stand in the order of their rank, and [Causes](causes.md) lists the others as well."
    )
    for name, cause in CAUSES.items():
        if cause.signs or cause.note:
            yield f"## {name}"
            yield f"Meaning: {cause.title}. {cause.note}".strip()
            if cause.signs:
                yield sign_table(cause.signs)
            if cause.check:
                yield f"**Check:** it is this cause if {cause.check}"
            yield f"**Fix:** {cause.log_fix or cause.fix}"


def pages() -> dict[Path, str]:
    """Return the text of each generated file, by its path."""
    texts = {
        REPO / "docs/variables.md": markdown(variables()),
        REPO / "docs/causes.md": markdown(causes()),
        REPO / "docs/troubleshooting.md": markdown(troubleshooting()),
    }
    for role, spec in SPECS.items():
        texts[REPO / f"roles/{role}/README.md"] = markdown(role_readme(role))
        if "options" in spec:
            texts[REPO / f"roles/{role}/defaults/main.yml"] = role_defaults(role)
    for path in REPO.glob("plugins/modules/*.py"):
        texts[path.with_suffix(".yml")] = module_docs(path.stem)
    return texts


def markdown(paragraphs: Iterable[str]) -> str:
    return "\n\n".join((NOTICE, *paragraphs)) + "\n"


if __name__ == "__main__":
    for path, text in pages().items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
