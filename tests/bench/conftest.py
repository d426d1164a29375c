"""Each test here runs in a fork: JIT switches are global, and a class keeps its first executor."""

import os
import pickle
import traceback

import pytest
import torch._dynamo  # noqa: F401 (imported once, before the forks)


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    arguments = {name: pyfuncitem.funcargs[name] for name in pyfuncitem._fixtureinfo.argnames}
    reading, writing = os.pipe()
    if (pid := os.fork()) == 0:
        outcome = ("passed", "")
        try:
            pyfuncitem.obj(**arguments)
        except pytest.skip.Exception as skipped:
            outcome = ("skipped", skipped.msg)
        except BaseException:
            outcome = ("failed", traceback.format_exc())
        with os.fdopen(writing, "wb") as pipe:
            pickle.dump(outcome, pipe)
        os._exit(0)
    os.close(writing)
    with os.fdopen(reading, "rb") as pipe:
        data = pipe.read()
    status = os.waitpid(pid, 0)[1]
    outcome, text = pickle.loads(data) if data else ("failed", f"died with status {status}")
    if outcome == "skipped":
        pytest.skip(text)
    if outcome == "failed":
        pytest.fail(text, pytrace=False)
    return True
