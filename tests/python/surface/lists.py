"""Each list, and how it is derived from the code."""

from surface import HERE, command_line, cpp_api, protocol, python_api, settings

# Each takes a scratch directory.
_SOURCES = {
    "python": lambda _: python_api.lines(),
    "cpp": lambda _: cpp_api.lines(),
    "command": lambda _: command_line.lines(),
    "json": command_line.json_keys,
    "sweep": lambda _: settings.sweep_keys(),
    "environment": lambda _: settings.environment_variables(),
    "protocol": protocol.lines,
}
NAMES = list(_SOURCES)


def path_of(name):
    return HERE / f"{name}.txt"


def listed(name):
    return path_of(name).read_text().splitlines()


def found(name, scratch):
    return sorted(set(_SOURCES[name](scratch)))
