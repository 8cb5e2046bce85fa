"""Registering the provider's library, and having sessions choose it by name."""

import ctypes
import functools
import hashlib
import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnxruntime

from burnish._error import Error

PROVIDER = "BurnishExecutionProvider"
LIBRARY = Path(__file__).parents[1] / "libburnish_onnxruntime.so"

Options = dict[str, str]
# Providers with their options, the most wanted first.
Choices = list[tuple[str, Options]]

_RELEASE = tuple(map(int, onnxruntime.__version__.split(".")[:2]))
_LOCK = threading.Lock()
# The names that lead here, each with what turns its options into the provider's own.
_translators: dict[str, Callable[[Options], Options]] = {}
# Whether sessions that do not ask for burnish get it all the same.
_always = False
# Those that sessions have been made for.
_gpus: set[int] = set()


def register(*, always: bool = False, **options: object) -> str:
    """Lets sessions list "BurnishExecutionProvider" among their `providers`, and returns that name.

    Args:
        always: Also put it first in every session that does not ask for it, for programs that
            choose their providers themselves.
        options: The provider's options, where a session does not give them.
    """
    global _always
    _devices()
    defaults = _as_text(options)
    answer_to(PROVIDER, lambda given: defaults | given)
    _always = always
    return PROVIDER


def answer_to(name: str, translate: Callable[[Options], Options]) -> None:
    """Has sessions that ask for the provider `name` get burnish's."""
    with _LOCK:
        if not _translators:
            _patch()
        _translators[name] = translate


def _as_text(options: Mapping[Any, object]) -> Options:
    return {str(key): str(value) for key, value in options.items()}


def _devices() -> dict[str, Any]:
    """By "cpu" or a GPU's number. It loads the library only now, since that starts CUDA."""
    if _RELEASE < (1, 23):
        cause = f"burnish needs onnxruntime 1.23 or later, and this is {onnxruntime.__version__}"
        raise Error(cause, "pip install --upgrade onnxruntime")

    def listed() -> dict[str, Any]:
        ours = (each for each in onnxruntime.get_ep_devices() if each.ep_name == PROVIDER)
        return {each.ep_metadata["device"]: each for each in ours}

    with _LOCK:
        if not listed():
            onnxruntime.register_execution_provider_library(PROVIDER, str(LIBRARY))
        return listed()


def has_gpu() -> bool:
    return "0" in _devices()


@functools.cache
def _say_there_is_no_gpu() -> None:
    logging.getLogger("burnish").warning("the provider uses the CPU, since there is no GPU")


def _device_for(options: Options) -> Any:
    if "device_id" not in options and not has_gpu():
        _say_there_is_no_gpu()
    chosen = options.get("device_id", "0" if has_gpu() else "cpu")
    if chosen not in _devices():
        raise Error(
            f"there is no device {chosen!r}", "give device_id as " + " or ".join(_devices())
        )
    return _devices()[chosen]


def _choices(providers: Sequence[Any] | None, options: Sequence[Any] | None) -> Choices:
    """Nothing for arguments that onnxruntime will refuse."""
    try:
        if options is not None:
            pairs = list(zip(providers or [], options, strict=True))
        else:
            pairs = [(each, {}) if isinstance(each, str) else each for each in providers or []]
        return [(name, _as_text(given)) for name, given in pairs]
    except (AttributeError, TypeError, ValueError):
        return []


def _add_to(session_options: Any, choices: Choices, device: Any) -> None:
    """Before 1.25, onnxruntime takes a plugin's name for the CPU's. It needs the device instead."""
    mark = "burnish.providers", hashlib.sha256(repr(choices).encode()).hexdigest()
    if session_options.has_providers():
        try:
            if session_options.get_session_config_entry(mark[0]) == mark[1]:
                return
        except RuntimeError:
            pass
        raise Error(
            "these SessionOptions hold other providers, or other options for them",
            "give this session new SessionOptions, or upgrade to onnxruntime 1.25",
        )
    session_options.add_session_config_entry(*mark)
    for name, options in choices:
        if name == PROVIDER:
            session_options.add_provider_for_devices([device], options)
        elif name in onnxruntime.capi._pybind_state.get_available_providers():
            session_options.add_provider(name, options)


def _create(
    create: Callable[..., None], session: Any, choices: Choices, alias: str, *rest: Any
) -> None:
    # Otherwise a failure would print a message, and have the CPU's provider take over.
    session.disable_fallback()
    given = dict(choices)[alias]
    own = _translators[alias](given)
    device = _device_for(own)
    own["device_id"] = device.ep_metadata["cuda_device_id"]
    if (number := device.ep_metadata["device"]) != "cpu":
        _gpus.add(int(number))
    choices = [
        (PROVIDER, own) if name == alias else (name, options)
        for name, options in choices
        if name == alias or name not in _translators
    ]
    if _RELEASE >= (1, 25):
        create(session, choices, None, *rest)
    else:
        session._sess_options = session._sess_options or onnxruntime.SessionOptions()
        _add_to(session._sess_options, choices, device)
        create(session, None, None, *rest)
    if PROVIDER not in session._providers:
        raise Error(f"onnxruntime did not take {alias}", "see its log for the reason")
    session._providers = [alias if name == PROVIDER else name for name in session._providers]
    others = {k: v for k, v in session._provider_options.items() if k != PROVIDER}
    session._provider_options = {alias: given, **others}


@functools.cache
def _primary_context(gpu: int) -> tuple[ctypes.CDLL, ctypes.c_void_p]:
    driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), gpu)
    return driver, context


def _wait_for(gpu: int) -> None:
    driver, context = _primary_context(gpu)
    driver.cuCtxPushCurrent_v2(context)
    failure = driver.cuCtxSynchronize()
    driver.cuCtxPopCurrent_v2(ctypes.byref(ctypes.c_void_p()))
    if failure:
        raise Error(f"the work on GPU {gpu} cannot be finished: CUDA error {failure}")


def _patch() -> None:
    create = onnxruntime.InferenceSession._create_inference_session
    available = onnxruntime.get_available_providers
    synchronize = onnxruntime.IOBinding.synchronize_inputs

    @functools.wraps(create)
    def create_session(session: Any, providers: Any, provider_options: Any, *rest: Any) -> None:
        choices = _choices(providers, provider_options)
        alias = next((name for name, _ in choices if name in _translators), None)
        if alias is None and _always and (choices or not providers):
            alias, choices = PROVIDER, [(PROVIDER, {}), *choices]
        if alias is None:
            create(session, providers, provider_options, *rest)
        else:
            _create(create, session, choices, alias, *rest)

    @functools.wraps(available)
    def get_available_providers() -> list[str]:
        others = (name for name in available() if name not in {PROVIDER, *_translators})
        return [*_translators, *others]

    # Programs rely on this for inputs from other streams, but a plugin is not told of the call.
    @functools.wraps(synchronize)
    def synchronize_inputs(binding: Any) -> None:
        synchronize(binding)
        for gpu in tuple(_gpus):
            _wait_for(gpu)

    onnxruntime.IOBinding.synchronize_inputs = synchronize_inputs
    onnxruntime.InferenceSession._create_inference_session = create_session
    onnxruntime.get_available_providers = get_available_providers
