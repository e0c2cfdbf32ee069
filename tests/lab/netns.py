"""A network namespace with no link out, in which all of 192.0.2.0/24 is local.

The API server proxies to no loopback address, so `pods/proxy` and `services/proxy` work only here.
A namespace belongs to a thread; the threads and processes that it starts inherit it.
"""

import ctypes
import fcntl
import os
import socket
import struct
from contextlib import contextmanager
from functools import cache

NETWORK = "192.0.2"
HOST_IP = f"{NETWORK}.1"
SERVICE_NETWORK = "198.51.100"
API_SERVICE_IP = f"{SERVICE_NETWORK}.1"
"""The cluster IP of the `kubernetes` Service."""

_CLONE_NEWNET = 0x40000000
_SIOCSIFFLAGS, _SIOCSIFADDR, _IFF_UP = 0x8914, 0x8916, 1
_homes = []


def _libc(function, *args):
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*args) != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _current():
    return os.open("/proc/thread-self/ns/net", os.O_RDONLY)


def add_local_network(alias, address):
    """In the current namespace. The address's class gives the /24, and on `lo` all of that is local."""
    request = struct.pack("16sH2x4s16x", alias.encode(), socket.AF_INET, socket.inet_aton(address))
    with socket.socket() as control:
        fcntl.ioctl(control, _SIOCSIFADDR, request)


@cache
def create():
    """Make this process's namespace, once. Raises OSError where that is not allowed."""
    home = _current()
    _libc("setns", home, _CLONE_NEWNET)  # Never leave without a way back.
    _libc("unshare", _CLONE_NEWNET)
    try:
        with socket.socket() as control:
            fcntl.ioctl(control, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
        add_local_network("lo:1", HOST_IP)
        _homes.append(home)
        return _current()
    finally:
        _libc("setns", home, _CLONE_NEWNET)


@contextmanager
def _within(namespace):
    before = _current()
    try:
        _libc("setns", namespace, _CLONE_NEWNET)
        yield
    finally:
        _libc("setns", before, _CLONE_NEWNET)
        os.close(before)


def inside():
    return _within(create())


@contextmanager
def outside():
    """Step back into the machine's own network, to fetch a program."""
    if _homes:
        with _within(_homes[0]):
            yield
    else:
        yield
