"""Opens each device once, and decides which of them runs a call."""

import os
import threading

from tilewright import _core
from tilewright._errors import ArgumentError, Error
from tilewright._search import search_environment

# Held while the library opens a device or prepares a plan, so that threads don't repeat each other's work.
slow_calls = threading.RLock()
_opened: dict[str, _core.Device] = {}
# Those that `reopen` replaced, whose kernels a graph may still run.
_retired: list[_core.Device] = []
_GPU_PLATFORMS = ("cuda", "hip")


def devices() -> list[str]:
    """The names of the usable devices: the GPUs, then `cpu`, then `emu:ARCH` for each emulated one."""
    with slow_calls:
        os.environ.update(search_environment())
        return _core.device_names()


def fp8_format(device: str | None = None) -> str:
    """The FP8 format that a device multiplies: "e4m3fn" or "e4m3fnuz".

    `device` is a name from `devices`. By default it is the one that runs host tensors.
    """
    return (host_device() if device is None else open_device(device)).fp8_format


def check_indices() -> None:
    """Raises DeviceError, once, if a GPU kernel has met an index or a length out of range. Every call does so too.

    It waits for nothing, so use it after your own wait for a last call, or for the replay of a graph.
    """
    for device in [*_opened.values(), *_retired]:
        device.check_indices()


def device_for(place: str) -> _core.Device:
    """The device for tensors on "cpu", "cuda:N" or "hip:N"."""
    return host_device() if place == "cpu" else open_device(place)


def default_device() -> _core.Device:
    """The first GPU, or else the device for host tensors."""
    first = devices()[0]
    return open_device(first) if _is_gpu(first) else host_device()


def host_device() -> _core.Device:
    name = os.environ.get("TILEWRIGHT_DEVICE", "").strip() or "cpu"
    if _is_gpu(name):
        raise ArgumentError(
            f"TILEWRIGHT_DEVICE is {name!r}, but it names the device for host tensors, which is cpu or emu:ARCH; "
            "to use a GPU, put the tensors on it"
        )
    try:
        return open_device(name)
    except Error as error:
        raise type(error)(f"TILEWRIGHT_DEVICE is {name!r}: {error}") from None


def open_device(name: str) -> _core.Device:
    if name not in _opened:
        with slow_calls:
            if _is_gpu(name):
                os.environ.update(search_environment())
            device = _core.Device(os.fsencode(name))
            _opened[name] = _opened.setdefault(device.name, device)
    return _opened[name]


def reopen(name: str) -> _core.Device:
    """A device reads the tuned configs once, so only a new one sees what another process has stored since."""
    with slow_calls:
        old, new = open_device(name), _core.Device(os.fsencode(name))
        _retired.append(old)
        _opened.update({alias: new for alias, device in _opened.items() if device is old})
        return new


def _is_gpu(name: str) -> bool:
    return name.lower().startswith(_GPU_PLATFORMS)


def _prepare_to_fork() -> None:
    # A child would wait for ever, both for a lock that another thread held and for GNU OpenMP's missing threads.
    slow_calls.acquire()
    if not all(map(_is_gpu, _opened)):
        _core.stop_thread_pool()


os.register_at_fork(before=_prepare_to_fork, after_in_parent=slow_calls.release, after_in_child=slow_calls.release)
