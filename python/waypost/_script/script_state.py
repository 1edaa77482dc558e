"""What a trial gets from the script's process, besides the trainable."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from waypost._script import (
    import_watch,
    library_settings,
    module_settings,
    script_namespace,
    shared_pickle,
    torch_settings,
)
from waypost._script.own_code import file_of

# It takes a kind, a message and a subject, as `user_warnings.warn` does.
Warn = Callable[[str, str, str], None]

# Definitions that a trial may never use must not cost much to send.
_MAX_SPARE_BYTES = 1 << 20


@dataclass
class ScriptState:
    argv: list[str]
    file: str
    package: str | None
    start_method: str | None
    spare_definitions: shared_pickle.Section | None
    lost_definitions: dict[str, str]
    modules: dict[str, module_settings.Settings]
    aliases: list[module_settings.Alias]
    torch: dict[str, Any]
    libraries: dict[str, dict[str, Any]]
    safe_globals: shared_pickle.Section | None


def pack(writer: shared_pickle.Writer, has_ranks: bool) -> ScriptState:
    sent = writer.sent
    spare = {k: v for k, v in script_namespace.definitions().items() if k not in sent.definitions}
    spare_section, lost = writer.add_what_fits(spare, _MAX_SPARE_BYTES)
    multiprocessing = sys.modules.get("multiprocessing")
    return ScriptState(
        argv=sys.argv,
        file=file_of("__main__"),
        package=script_namespace.namespace().get("__package__"),
        start_method=multiprocessing.get_start_method(allow_none=True) if multiprocessing else None,
        spare_definitions=spare_section,
        lost_definitions=lost,
        modules=module_settings.pack(writer),
        aliases=module_settings.aliases(sent.variables, has_ranks),
        torch=torch_settings.read(),
        libraries=library_settings.read(),
        safe_globals=writer.add_what_fits(torch_settings.safe_globals(), _MAX_SPARE_BYTES)[0],
    )


@contextlib.contextmanager
def restored(state: ScriptState, descriptor: int, warn: Warn) -> Iterator[None]:
    """Load the trainable inside this. As in most scripts, the settings follow the imports."""
    sys.argv = state.argv
    script_namespace.namespace()["__package__"] = state.package
    if state.file:
        script_namespace.namespace()["__file__"] = state.file
    library_settings.apply(state.libraries)  # JAX would load the script's arrays as float32.
    applier = module_settings.Applier(state.modules, descriptor, warn)
    yield
    spare = state.spare_definitions
    script_namespace.load_on_demand(
        spare.names if spare else [],
        lambda: spare and shared_pickle.load(spare, descriptor),
        state.lost_definitions,
    )
    applier.release()
    module_settings.rejoin(state.aliases)
    torch_settings.apply(state.torch, warn)
    if safe := state.safe_globals:

        def allow(torch: Any) -> None:
            # A class that this machine lacks is named by torch, if a trial ever loads one.
            with contextlib.suppress(ImportError, AttributeError):
                allowed = shared_pickle.load(safe, descriptor)
                torch.serialization.add_safe_globals(list(allowed.values()))

        import_watch.once_imported("torch", allow)
    if state.start_method:
        import_watch.once_imported("multiprocessing", lambda m: _default_to(state.start_method, m))


def _default_to(start_method: str | None, multiprocessing: Any) -> None:
    # set_start_method would keep the trainable from calling it.
    context = multiprocessing.context._default_context
    context._default_context = multiprocessing.get_context(start_method)
