"""Runs contract checkers, each in a process of its own, so that a crash is laid to the right kernel."""

import faulthandler
import multiprocessing
import pkgutil
import signal
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection

from pykernels.inspection.inventory import describe_kernel
from pykernels.registry import Kernel, get_registry
from pykernels.testing import check_kernel


@dataclass(frozen=True)
class CheckResult:
    kernel: str
    plugin: str
    state: str  # "passed", "failed", "crashed", "hung" or "skipped"
    detail: str = ""

    @property
    def is_fault(self) -> bool:
        return self.state not in ("passed", "skipped")


def check(kernel: Kernel, timeout: float = 60) -> CheckResult:
    info = describe_kernel(kernel)
    outcome = ("skipped", info.obstacle) if info.obstacle else _check_in_child(kernel, timeout)
    return CheckResult(info.name, info.plugin, *outcome)


def _check_in_child(kernel: Kernel, timeout: float) -> tuple[str, str]:
    with suppress(Exception):  # imported once for all children; a child reports any failure
        pkgutil.resolve_name(get_registry().contract_of(kernel).checker)
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_report, args=(kernel, sender))
    with receiver:
        with sender:
            child.start()
        try:
            return receiver.recv() if receiver.poll(timeout) else ("hung", f"no answer in {timeout:g} s")
        except EOFError:
            child.join()
            return "crashed", _describe_exit(child.exitcode or 0)
        finally:
            child.kill()
            child.join()


def _report(kernel: Kernel, sender: Connection) -> None:
    faulthandler.disable()
    try:
        check_kernel(kernel)
    except AssertionError as error:
        sender.send(("failed", str(error).strip()))
    except Exception as error:
        sender.send(("failed", f"{type(error).__name__}: {str(error).strip()}"))
    else:
        sender.send(("passed", ""))


def _describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with status {code}"
    if -code in (signal.SIGSEGV, signal.SIGBUS):
        return f"{signal.strsignal(-code)}: it read or wrote outside its arrays"
    return str(signal.strsignal(-code))
