"""Passes the trainable from the driver to a new process."""

import contextlib
import importlib
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import cloudpickle

from waypost import _core, _ray_alias
from waypost._script import rank_variables, script_state, shared_pickle
from waypost._util.errors import UsageError

# Imports that frameworks put off until first use, and that every trial would otherwise repeat.
_LAZY_IMPORTS = {
    "numpy": ["numpy.random"],
    "torch": ["socket", "torch._dynamo", "torch.profiler._cupti_monitor"],
}

INITIAL_CHECKPOINT = "initial_checkpoint"

is_loading = False


@dataclass
class Payload:
    function: Callable[[Any], Any]
    space: Any  # It is empty unless configs refer to objects in the space.
    imports: list[str]
    chdir: bool
    takes_checkpoint_dir: bool = False  # Reading a signature would slow each trial's start.
    exit_deadline_s: float = 0
    starts_from_checkpoint: bool = False  # Whether the experiment has an INITIAL_CHECKPOINT.
    bundles: Any = None  # The trials' PlacementGroupFactory, if they all have the same one.
    has_ranks: bool = False
    rank_timeout_s: float = 0
    default_iteration_limit: int | None = None  # A max_t that the user did not choose.
    chosen_iteration_limit: float | None = None
    metrics: tuple[str, ...] = ()  # Those that the search names.


@dataclass
class Index:
    """What can be known of a stored payload without importing the user's code."""

    section: shared_pickle.Section
    chdir: bool
    has_ranks: bool
    script: script_state.ScriptState
    as_ray: bool


def search_path() -> list[str]:
    return [os.path.abspath(entry) for entry in sys.path if isinstance(entry, str)]


def launch_command(role: str, *arguments: str) -> list[str]:
    """The command for an interpreter with this one's `sys.path`.

    It does not run the user's script.
    """
    program = (
        "import sys; sys.path[:] = sys.argv[3:]; "
        "from waypost._worker.main import main; globals().pop('main')(*sys.argv[1:3])"
    )
    flags = ["-O"] * sys.flags.optimize
    return [sys.executable, *flags, "-c", program, role, "".join(arguments), *search_path()]


@contextlib.contextmanager
def stored(payload: Payload) -> Iterator[int]:
    """Pickle the payload into shared memory, and yield that memory's descriptor."""
    with open(_core.new_payload_descriptor(), "wb") as file:
        writer = shared_pickle.Writer(file)
        try:
            section = writer.add_first(payload)
        except Exception as error:
            raise UsageError(_explain_unpicklable(payload, error)) from None
        if payload.has_ranks:
            rank_variables.warn_of_script_variables(writer.sent.variables)
        script = script_state.pack(writer, payload.has_ranks)
        as_ray = _ray_alias.is_active()
        writer.finish(Index(section, payload.chdir, payload.has_ranks, script, as_ray))
        yield file.fileno()


def load_index(descriptor: int = _core.PAYLOAD_DESCRIPTOR) -> Index:
    index: Index = shared_pickle.load_index(descriptor)
    if index.as_ray:
        _ray_alias.as_ray()  # On another node, the driver's path to the alias may lead nowhere.
    return index


def load(
    index: Index, warn: script_state.Warn, descriptor: int = _core.PAYLOAD_DESCRIPTOR
) -> Payload:
    """Load the trainable, and make this process like the script's."""
    global is_loading
    is_loading = True
    try:
        with script_state.restored(index.script, descriptor, warn):
            payload: Payload = shared_pickle.load(index.section, descriptor)
    finally:
        is_loading = False
    return payload


def preload(imports: list[str]) -> None:
    _import_all(imports)
    for framework, modules in _LAZY_IMPORTS.items():
        if framework in sys.modules:
            _import_all(modules)


def _import_all(modules: list[str]) -> None:
    for module in modules:
        # A trial that needs the module gets the same error, with a traceback of its own.
        with contextlib.suppress(Exception):
            importlib.import_module(module)


def _explain_unpicklable(payload: Payload, error: Exception) -> str:
    from waypost._worker.function_code import captured_values

    suspects = [
        (f"uses '{name}', which", value) for name, value in captured_values(payload.function)
    ]
    suspects.append(("has a value in param_space that", payload.space))
    culprit = next((words for words, value in suspects if not _pickles(value)), "")
    return (
        f"The trainable {culprit + ' ' if culprit else ''}cannot be pickled ({error}), so it "
        "cannot be sent to a trial's process. Create that object inside the trainable."
    )


def _pickles(value: Any) -> bool:
    try:
        cloudpickle.dumps(value)
    except Exception:
        return False
    return True
