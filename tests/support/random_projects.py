"""Random small projects whose cases have a scripted cost, and random edits to them.

A case is a chain of parts, each of which passes a cost on in its own way. In a part's files, `@`
stands for its own name and `INNER` for the cost of the next one. A line that starts with `#+` is
one that an edit may switch on, and a file whose name starts with `+` one that it may add.
"""

import re
import textwrap

COUNTED = "import itertools\n_calls = itertools.count(1)\n"
RARELY = "next(_calls) % 40 == 0"

PARTS = {
    "a constant in another file": {
        "@.py": "from lib.@_c import SIZE\ndef cost():\n    return SIZE + INNER",
        "@_c.py": "BASE = 2\nSIZE = BASE * 3\n#+SIZE += 4",
    },
    "a default": {"@.py": "STEP = 2\ndef cost(n=3, k=STEP):\n    return n + k + INNER"},
    "a decorator": {
        "@.py": "from lib.@_d import times\n#+@times(2)\n@times(3)\ndef cost():\n    return INNER",
        "@_d.py": """
            def times(n):
                factor = n + 1
                def wrap(f):
                    def wrapper(*args):
                        return factor * f(*args) + 2
                    return wrapper
                return wrap""",
    },
    "a table built at import": {
        "@.py": "from lib import @_t\ndef cost():\n    return sum(@_t.TABLE) + INNER",
        "@_t.py": "def make(n):\n    return [2] * n\nTABLE = make(3)\n#+TABLE.append(4)",
    },
    "a patch": {
        "@.py": "def unit():\n    return 2\ndef cost():\n    return unit() + INNER",
        "@_early.py": "from lib import @\ndef other():\n    return 3\n#+@.unit = other",
        "@_late.py": "import lib.@\ndef patch():\n    lib.@.unit = lambda: 9\n#+patch()",
    },
    "two settings": {
        "@.py": "import os\ndef cost():\n    return int(os.environ.get('@', 1)) + INNER",
        "@_a.py": "import os\nos.environ['@'] = '4'",
        "@_b.py": "import os\ndef go():\n    os.environ['@'] = '7'\nDONE = go()",
        "@_c.py": "import os\nos.environ['@'] = '9'",
    },
    "a rare branch": {
        "@.py": f"{COUNTED}from lib import @_r\ndef cost():\n    if {RARELY}:\n"
        "        return @_r.clean()\n    return 1",
        "@_r.py": "def deep():\n    return 5\ndef clean():\n    return deep() + 2 + INNER",
    },
    "a rare method": {
        "@.py": f"""
            import itertools
            _calls = itertools.count(1)
            class Base:
                def flush(self):
                    return 3 + INNER
                def step(self):
                    return self.flush() if {RARELY} else 1
            class Own(Base):
                size = 2
            #+    def flush(self): return 8
            def cost():
                return Own().step() * Own.size""",
    },
    "a rare callback": {
        "@.py": "from lib.@_s import every\ndef save():\n    return 4 + INNER\nHOOKS = [save]\n"
        "def cost():\n    return every(HOOKS)",
        "@_s.py": f"{COUNTED}def every(hooks):\n    if {RARELY}:\n"
        "        return sum(hook() for hook in hooks)\n    return 1",
    },
    "a rare entry of a table": {
        "@.py": f"{COUNTED}from lib.@_t import run\ndef cost():\n"
        f"    return run('slow' if {RARELY} else 'quick')",
        "@_t.py": "def a():\n    return 2\ndef b():\n    return 6 + INNER\n"
        "KINDS = {'quick': a, 'slow': b}\ndef run(kind):\n    return KINDS[kind]()",
    },
    "a registry": {
        "@.py": f"{COUNTED}from lib.@_r import ALL\ndef cost():\n    if {RARELY}:\n"
        "        return sum(f() for f in ALL)\n    return INNER",
        "@_r.py": "ALL = []\ndef register(f):\n    ALL.append(f)\n    return f",
        "@_user.py": "from lib.@_r import register\n@register\ndef one():\n    return 3\n"
        "#+@register\ndef two():\n    return 5",
    },
    "subclasses": {
        "@.py": "class Base:\n    all = []\n    def __init_subclass__(cls):\n"
        "        Base.all.append(cls)\ndef cost():\n"
        "    return sum(one.weight for one in Base.all) + INNER",
        "@_user.py": "from lib.@ import Base\nclass A(Base):\n    weight = 3\n"
        "#+class B(Base): weight = 4",
    },
    "a computed name": {
        "@.py": "from lib import @_o\ndef cost(name='conv'):\n"
        "    return getattr(@_o, 'fast_' + name, @_o.usual)() + vars(@_o)[name.upper()] + INNER",
        "@_o.py": "CONV = 2\ndef usual():\n    return 4\n#+def fast_conv(): return 1",
    },
    "a name that moves": {
        "@.py": "from lib.@_a import *\n#+from lib.@_b import *\n#+from lib.@_b import unit\n"
        "#+def abs(x): return 9\ndef cost():\n    return unit() + abs(-2) + INNER",
        "@_a.py": "def unit():\n    return 2",
        "@_b.py": "def unit():\n    return 7",
    },
    "a late import": {
        "@.py": f"{COUNTED}import importlib\ndef cost():\n    if {RARELY}:\n"
        "        from lib.late_@ import SIZE\n        return SIZE\n"
        "    return importlib.import_module('lib.' + 'named_@').SIZE + INNER",
        "late_@.py": "SIZE = 4",
        "named_@.py": "SIZE = 6",
    },
    "an optional module": {
        "@.py": "try:\n    from lib.extra_@ import SIZE\nexcept ImportError:\n    SIZE = 2\n"
        "def cost():\n    return SIZE + INNER",
        "+extra_@.py": "SIZE = 8",
    },
    "data files": {
        "@.py": f"""
            import itertools, pathlib
            _calls = itertools.count(1)
            HERE = pathlib.Path(__file__).parent
            AT_IMPORT = int((HERE / "@.cfg").read_text())
            def cost(kind="@_rare"):
                if {RARELY}:
                    return int((HERE / f"{{kind}}.dat").read_text())
                flag = 5 if (HERE / "@_flag").exists() else 0
                found = sum(int(p.read_text()) for p in (HERE / "@_data").iterdir())
                return AT_IMPORT + flag + found + INNER""",
        "@.cfg": "3",
        "@_rare.dat": "4",
        "@_data/a.md": "2",
        "+@_data/b.md": "6",
        "+@_flag": "",
    },
    "the order of imports": {
        "@.py": "from lib import @_e\nfrom lib import @_b\n"
        "def cost():\n    return @_b.SIZE + INNER",
        "@_e.py": "import os\nos.environ['@'] = '4'\nfrom lib import @_b",
        "@_b.py": "import os\nSIZE = int(os.environ.get('@', 9))",
    },
    "a class that is chosen by name": {
        "@.py": "from lib import @_m\ndef cost(name='llams'):\n"
        "    return getattr(@_m, name[::-1].title())().run() + INNER",
        "@_m.py": "class Base:\n    def run(self): return self.depth\n"
        "class Small(Base):\n    depth = 2\n#+    def run(self): return 7",
    },
    "an annotation": {
        "@.py": "from lib.@_c import Inner\nclass Outer:\n    inner: Inner\n"
        "def cost():\n    return sum(\n"
        "        v for t in Outer.__annotations__.values()\n"
        "        for v in vars(t).values() if type(v) is int\n"
        "    ) + INNER",
        "@_c.py": "class Inner:\n    depth = 2",
    },
    "a rare hook": {
        "@.py": f"{COUNTED}class Saver:\n    def on_save(self):\n        return 6 + INNER\n"
        "SAVER = Saver()\ndef fire(event):\n    return getattr(SAVER, f'on_{event}')()\n"
        f"def cost():\n    return fire('save') if {RARELY} else 1",
    },
    "an entry that the data chooses": {
        "@.py": "import itertools\nFILES = itertools.cycle(['a.jpg'] * 9 + ['b.png'])\n"
        "def jpg():\n    return 1\ndef png():\n    return 5 + INNER\n"
        "DECODERS = {'jpg': jpg, 'png': png}\ndef cost():\n    return DECODERS[next(FILES)[2:]]()",
    },
    "a context variable": {
        "@.py": "import contextvars\nSIZE = contextvars.ContextVar('size', default=1)\n"
        "def cost():\n    return SIZE.get() + INNER",
        "@_user.py": "from lib.@ import SIZE\n_token = SIZE.set(2)",
    },
    "a thread": {
        "@.py": "from concurrent.futures import ThreadPoolExecutor\nfrom lib import @_w\n"
        "def cost():\n    with ThreadPoolExecutor(1) as pool:\n"
        "        return pool.submit(getattr(@_w, 'KROW'[::-1].lower())).result()",
        "@_w.py": "def work():\n    return 3 + INNER",
    },
    "a fork": {
        "@.py": "import functools, multiprocessing\ndef work():\n    return 3\n@functools.cache\n"
        "def forked():\n    with multiprocessing.get_context('fork').Pool(1) as pool:\n"
        "        return pool.apply(globals()['KROW'[::-1].lower()])\n"
        "def cost():\n    return forked() + INNER",
    },
    "another interpreter": {
        "@.py": "import functools, os, subprocess, sys\n@functools.cache\ndef child():\n"
        "    code = 'from lib import @_w; print(@_w.work())'\n"
        "    root = os.path.dirname(os.path.dirname(__file__))\n"
        "    return int(subprocess.check_output([sys.executable, '-SBc', code], cwd=root))\n"
        "def cost():\n    return child() + INNER",
        "@_w.py": "def work():\n    return 3",
    },
    "a function that is compiled from its text": {
        "@.py": "from lib.@_k import KERNELS\ndef cost(name='A'):\n"
        "    return KERNELS[name.lower()]() + INNER",
        "@_k.py": """
            import inspect
            def script(f):
                scope = {}
                exec(inspect.getsource(f).partition("\\n")[2], scope)
                return scope[f.__name__]
            @script
            def kernel():
                return 4
            KERNELS = {"a": kernel}""",
    },
}
STYLES = [
    ("from lib import {0}", "{0}.cost()"),
    ("import lib.{0}", "lib.{0}.cost()"),
    ("from lib.{0} import cost as cost_{0}", "cost_{0}()"),
]
SUITE = """
{imports}

COSTS = {{{table}}}

class Clock:
    now = 0.0

class Parts:
    params = [list(COSTS)]
    timer = staticmethod(lambda: Clock.now)

    def time_call(self, name):
        Clock.now += COSTS[name]()
"""
COSTS = """
import json
from benchmarks.suite import COSTS
print(json.dumps({name: [cost() for _ in range(80)] for name, cost in COSTS.items()}))
"""


def random_project(rng, kinds, cases=3):
    """Its files, and those that an edit may add. It takes its parts off the end of `kinds`."""
    files, imports, functions = {}, [], []
    for case in range(cases):
        line, inner = "", str(rng.randint(1, 9))
        for depth in range(2):
            name = f"p{case}{'xy'[depth]}"
            for path, text in PARTS[kinds.pop()].items():
                text = re.sub(
                    r"(?m)(?<!^)(?<!^#\+)@|^@(?=\.)|(?<=^#\+)@(?=\.)", name, textwrap.dedent(text)
                )
                text = f"{line}\n{text}" if "INNER" in text else text
                home = "+lib" if path[0] == "+" else "lib"
                files[f"{home}/{path.lstrip('+').replace('@', name)}"] = (
                    text.replace("INNER", inner) + "\n"
                )
            line, inner = (text.format(name) for text in rng.choice(STYLES))
        imports.append(line)
        functions.append(f"def case_{case}():\n    return {inner}")
    modules = sorted(path[4:-3] for path in files if re.fullmatch(r"lib/p\w+\.py", path))
    files["lib/__init__.py"] = "".join(f"from lib import {name}\n" for name in modules)
    files["lib/unused.py"] = "def nothing():\n    return 1\n"
    files["README.md"] = "Version 1\n"
    table = ", ".join(f"'c{case}': case_{case}" for case in range(cases))
    files["benchmarks/suite.py"] = SUITE.format(imports="\n".join(imports + functions), table=table)
    later = {path[1:]: files.pop(path) for path in list(files) if path[0] == "+"}
    return files, later


def edits_of(files, later):
    """Each as a path and its new text, or None to delete it."""
    yield from later.items()
    for path, text in files.items():
        if path.startswith("benchmarks/"):
            continue
        yield path, None
        for number in re.finditer(r"(?<![\w%] )\b\d+\b|(?<=return )\d+", text):
            yield path, f"{text[: number.start()]}{int(number[0]) + 1}{text[number.end() :]}"
        lines = text.splitlines(keepends=True)
        for at, line in enumerate(lines):
            new = line[2:] if line.startswith("#+") else ""
            yield path, "".join([*lines[:at], new, *lines[at + 1 :]])
            if at and "import" in line:
                yield path, "".join([line, *lines[:at], *lines[at + 1 :]])
