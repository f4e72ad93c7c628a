"""Writes the MPI wrappers, from calls.txt and each MPI's own preprocessed mpi.h.

    generate.py CALLS ROLES FOLDER ABI=HEADER...

ROLES is the vocabulary's table, which says what is a poll.
FOLDER gets mpi_functions.hpp, which numbers the functions, and ABI/mpi_wrappers.inc for each ABI.
"""

from __future__ import annotations

import re
import sys
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

MAX_PARAMETERS = 13  # as many as dispatch.hpp's AnyFunction forwards
VARIADIC = "..."

Prototypes = dict[str, list[str]]


@dataclass(frozen=True)
class Rule:
    parameters: list[str]
    recipe: str
    size: str


@dataclass
class Description:
    ignored: list[str]
    polls: list[str]
    rules: dict[str, Rule]


def other_forms(name: str) -> list[str]:
    forms = [name, f"I{name.lower()}", f"{name}_init"]
    return forms[1:] + [f"{form}_c" for form in forms]


def read_polls(roles: str) -> list[str]:
    row = re.search(r'\{"poll",\s*"[^"]*",([^}]*)\}', roles)
    if not row:
        raise ValueError("the table of roles has no row for polls")
    return "".join(re.findall(r'"([^"]*)"', row[1])).split()


def read_description(text: str, polls: list[str]) -> Description:
    text = re.sub(r"\n +", " ", re.sub(r"#.*", "", text))
    description = Description([], polls, {})
    section = ""
    for line in filter(None, text.splitlines()):
        if line.startswith("["):
            section = line.strip("[]")
        elif section == "ignored":
            description.ignored += line.split()
        else:
            names, parameters, recipe, *size = (field.strip() for field in line.split("|"))
            rule = Rule(parameters.split(), recipe, "".join(size))
            description.rules.update(dict.fromkeys(names.split(), rule))
    for name, rule in list(description.rules.items()):
        for form in other_forms(name):
            description.rules.setdefault(form, rule)
    return description


def parameter_type(declaration: str) -> str:
    """`const int counts[]` gives `const int*`."""
    if declaration == VARIADIC:
        return declaration
    named = re.fullmatch(r"(.*?[ *])\w+ ?(\[.*)?", declaration)
    kind = named[1] + ("*" if named[2] else "") if named else declaration
    return re.sub(r" ?\* ?", "*", kind).strip()


def read_prototypes(header: str) -> Prototypes:
    found = re.findall(r"\bint MPI_([A-Z][a-z]\w*) ?\(([^()]*)\)", " ".join(header.split()))
    return {name: [parameter_type(part.strip()) for part in parameters.split(",") if part != "void"]
            for name, parameters in found}


def borrow(own_header: str, prototypes: Prototypes) -> Prototypes:
    """Those that the header has the types for: a library may be newer than its header here.

    The large-count forms are many, and no Open MPI that the recorder knows has them.
    """
    known = set(re.findall(r"MPI_\w+", own_header))
    return {name: types for name, types in prototypes.items()
            if known.issuperset(re.findall(r"MPI_\w+", " ".join(types)))
            and not name.endswith("_c")}


def ending(name: str, rule: Rule, types: list[str], last: str) -> str:
    if len(types) > len(rule.parameters) and types[-1] == "MPI_Status*":
        return last
    if len(types) > len(rule.parameters) and types[-1] == "MPI_Request*":
        return f"Persistent{{{last}}}" if "_init" in name else f"Nonblocking{{{last}}}"
    return "Blocking{}"


def wrapper(name: str, rule: Rule, types: list[str], timer: str) -> str:
    """A wrapper's text from its parameter list on, so that equal ones can be shared."""
    if len(types) < len(rule.parameters):
        raise ValueError(f"calls.txt names more parameters than MPI_{name} has")
    signature = f"int (*)({', '.join(types)})"
    if VARIADIC in types:  # Other tools read strings and numbers there.
        types = types[:-1] + ["Word"] * 5
    given = dict(enumerate(rule.parameters))
    names = [given[at] if given.get(at, "_") != "_" else f"arg{at}" for at in range(len(types))]
    first, semicolon, invocation = rule.recipe.rpartition("; ")
    recipe, _, written = invocation[:-1].partition("(")
    arguments = ["call", "forward"]
    if written:
        end = ending(name, rule, types, "".join(names[-1:]))
        arguments.append(re.sub(r"\bend\b", end, written))
    if rule.size:
        arguments.append(f"[&]() -> std::int64_t {{ return {rule.size}; }}")
    return f"""({", ".join(map(" ".join, zip(types, names)))}) {{
  {timer} call;
  const auto next = call.next<{signature}>();
  const auto forward = [&] {{ return next({", ".join(names)}); }};
  {first}{semicolon}if (!call.enter(__builtin_frame_address(0))) return forward();
  return {recipe}({", ".join(arguments)});
}}
"""


def wrappers(functions: list[str], description: Description, prototypes: Prototypes) -> str:
    sharing: dict[str, list[str]] = {}
    for name in functions:
        if name in description.rules and name in prototypes:
            timer = "Poll" if name in description.polls else "Call"
            text = wrapper(name, description.rules[name], prototypes[name], timer)
            sharing.setdefault(text, []).append(name)
    definitions = [f"int wrap_{names[0]}{text}" for text, names in sharing.items()]
    cases = ["    " + " ".join(f"case {functions.index(name)}:" for name in names)
             + f" return reinterpret_cast<void*>(wrap_{names[0]});" for names in sharing.values()]
    return "\n".join([*definitions, "void* wrapper_of(std::uint32_t function) {",
                      "  switch (function) {", *cases,
                      "    default: return reinterpret_cast<void*>(time_any_function);",
                      "  }", "}", ""])


def function_list(functions: list[str], polls: int) -> str:
    entries = "".join(f" \\\n  X({number}, {name})" for number, name in enumerate(functions))
    return (f"#pragma once\n#define RANKSCOPE_MPI_FUNCTION_COUNT {len(functions)}\n"
            f"#define RANKSCOPE_MPI_POLL_COUNT {polls}\n"
            f"#define RANKSCOPE_MPI_FUNCTIONS(X){entries}\n")


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"// Written by generate.py. Edit calls.txt instead.\n{text}")


def main(calls: str, roles: str, folder: str, *abis: str) -> None:
    description = read_description(Path(calls).read_text(), read_polls(Path(roles).read_text()))
    headers = {abi: Path(path).read_text() for abi, path in (word.split("=", 1) for word in abis)}
    own = {abi: read_prototypes(header) for abi, header in headers.items()}
    every = {name: types for found in own.values() for name, types in found.items()
             if not any(fnmatchcase(name, pattern) for pattern in description.ignored)}
    for name, types in every.items():
        if len(types) > MAX_PARAMETERS:
            raise ValueError(f"MPI_{name} has more than {MAX_PARAMETERS} parameters")
    polls = [name for name in description.polls if name in every]
    functions = polls + sorted(every.keys() - polls)
    write(Path(folder, "mpi_functions.hpp"), function_list(functions, len(polls)))
    for abi, header in headers.items():
        write(Path(folder, abi, "mpi_wrappers.inc"),
              wrappers(functions, description, {**borrow(header, every), **own[abi]}))


if __name__ == "__main__":
    main(*sys.argv[1:])
