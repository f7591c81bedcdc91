"""One table of programs, run with ProcessPoolExecutor under spawn and with gpurun's Executor."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

from test_support import Case

POOLS = '''
import os
def pool():
    if os.environ["POOL"] == "gpurun":
        import gpurun
        return gpurun.Executor()
    import concurrent.futures, multiprocessing
    return concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))

def show(function, *args):
    with pool() as executor:
        call = executor.submit(function, *args)
    print(repr(call.exception() or call.result()))
'''

FILES = {
    "pools.py": POOLS,
    "options.py": """
        import argparse
        parser = argparse.ArgumentParser()
        parser.add_argument("--lr", type=float, default=0.1)
        lr = parser.parse_args().lr
    """,
    "lib/extra.py": "value = 'from lib'",
    "project/__init__.py": "",
    "project/sibling.py": "value = 'from a sibling'",
}

NET = """
    import dataclasses, enum, functools, multiprocessing, pickle
    SCALE = 3
    class Mode(enum.Enum):
        FAST = 1
    @dataclasses.dataclass
    class Net:
        @dataclasses.dataclass
        class Layer:
            width: int
        layer: Layer
        mode: Mode = Mode.FAST
    def scale(x):
        return x * SCALE
"""


def row(top, main, output, command="app.py", anywhere=True):
    """anywhere says that it must also work with no __main__ guard, where spawn does not."""
    return textwrap.dedent(top), textwrap.dedent(main), output, command, anywhere


TABLE = {
    "arguments": row("""
        def train():
            import options
            return options.lr, sys.argv
    """, "show(train)", "(0.5, ['app.py', '--lr', '0.5'])", "app.py --lr 0.5"),

    "arguments parsed at the top": row("""
        from options import lr
        def train():
            return lr
    """, "show(train)", "0.5", "app.py --lr 0.5"),

    "path": row("""
        def train(path):
            import extra
            return extra.value, sys.path == path
    """, "sys.path.append(os.path.abspath('lib')); show(train, sys.path)", "('from lib', True)"),

    "main": row("""
        def train():
            import __main__
            name = os.path.basename(__main__.__file__)
            return name, __main__.train is train, os.path.isfile(__file__)
    """, "show(train)", "('app.py', True, True)"),

    "python -m": row("""
        def train():
            from . import sibling
            return sibling.value, __package__, __spec__.name
    """, "show(train)", "('from a sibling', 'project', 'project.app')", "-m project.app"),

    "the interpreter's options": row("""
        def train():
            return sys.flags.optimize, sys.warnoptions
    """, "show(train)", "(1, ['ignore'])", "-O -W ignore app.py"),

    "functions share their globals": row("""
        steps = 0
        def step():
            global steps
            steps += 1
        def train(callback):
            step(), callback()
            return steps
    """, "show(train, step)", "2"),

    "classes come back as the caller's": row(NET + """
    class Diverged(Exception): pass
    def train(net):
        return Net(Net.Layer(net.layer.width + 1))
    def diverge():
        raise Diverged("nan")
    """, """
        with pool() as executor:
            print(executor.submit(train, Net(Net.Layer(1))).result() == Net(Net.Layer(2)),
                  type(executor.submit(diverge).exception()) is Diverged)
    """, "True True"),

    "the caller loads what a call has pickled": row(NET + """
    def train():
        with open("net.pickle", "wb") as file:
            pickle.dump((Net(Net.Layer(4)), scale), file)
    """, """
        show(train)
        with open("net.pickle", "rb") as file:
            print(pickle.load(file) == (Net(Net.Layer(4)), scale))
    """, "None\nTrue"),

    "a call loads what the caller has pickled": row(NET + """
    def train(pickled):
        return pickle.loads(pickled)
    """, "show(train, pickle.dumps(Mode.FAST))", "<Mode.FAST: 1>", anywhere=False),

    "workers of its own": row(NET + """
    def train(method):
        with multiprocessing.get_context(method).Pool(1) as workers:
            return workers.map(scale, [1, 2]), workers.apply(Net, [None]) == Net(None)
    """, """
        for method in "fork", "spawn", "forkserver":
            show(train, method)
    """, "\n".join(["([3, 6], True)"] * 3)),

    "a worker's own workers": row(NET + """
    import concurrent.futures
    def nest(depth):
        if depth == 0:
            return scale(1), sys.argv
        context = multiprocessing.get_context("spawn")
        with concurrent.futures.ProcessPoolExecutor(1, context) as workers:
            return workers.submit(nest, depth - 1).result()
    """, "show(nest, 2)", "(3, ['app.py', 'x'])", "app.py x"),

    "the start method": row("""
        import multiprocessing
        def train():
            return multiprocessing.get_start_method()
    """, "multiprocessing.set_start_method('spawn'); show(train)", "'spawn'"),

    "the top of the script is run again": row("""
        import decimal, random, threading
        decimal.getcontext().prec = 3
        random.seed(1)
        LOCK, PID, MODELS = threading.Lock(), os.getpid(), {}
        def register(model):
            MODELS[model.__name__] = model
        @register
        class Small: pass
        def train():
            with LOCK:
                third = str(decimal.Decimal(1) / 3)
                return third, random.randrange(100), PID == os.getpid(), list(MODELS), __name__
    """, "show(train)", "('0.333', 17, True, ['Small'], '__mp_main__')", anywhere=False),

    "cached and decorated functions": row("""
        import functools
        def twice(function):
            @functools.wraps(function)
            def wrapper(x):
                return 2 * function(x)
            return wrapper
        @twice
        def train(x):
            return x + 1
    """, "show(functools.partial(train, 2))", "6"),

    "files and threads are seen to their end": row("""
        import threading, time
        def finish(file):
            time.sleep(0.1)
            file.write(" and late")
        def train():
            global log
            log = open("log", "w")
            log.write("early")
            threading.Thread(target=finish, args=[log]).start()
    """, "show(train); print(open('log').read())", "None\nearly and late"),
}

# Spawn refuses these, or quietly forgets what the caller has done.
BEYOND = {
    "a lambda, and a name from under the guard": row("""
        def scale(x):
            return x * factor
    """, "factor = 4; show(lambda: scale(2))", "8"),

    "what the caller has changed": row("""
        LR, CONFIG, SEED = 0.1, {"epochs": 1}, 0
        class Settings:
            width = 1
        def configure():
            global SEED
            SEED = 7
            CONFIG.update(epochs=9)
        def train():
            return LR, CONFIG, SEED, Settings.width
    """, "LR = 0.5; configure(); Settings.width = 2; show(train)", "(0.5, {'epochs': 9}, 7, 2)"),

    "what a method has changed, and what shares it": row("""
        class Model:
            def load(self, weights):
                self.weights[:] = weights
        model = Model()
        model.weights = [0]
        optimizer, OPTIONS = {"parameters": model.weights}, {}
        def configure(options):
            options["epochs"] = 9
        def train():
            optimizer["parameters"][0] += 1
            return model.weights, OPTIONS
    """, "model.load([5]); configure(OPTIONS); show(train)", "([6], {'epochs': 9})"),

    "a class from inside a function": row("""
        def main():
            class Local: pass
            with pool() as executor:
                print(type(executor.submit(Local).result()) is Local)
    """, "main()", "True"),

    "the script is edited while it runs": row("""
        def train():
            return "as started"
    """, """
        show(train)
        open(__file__, "w").write("raise SystemExit('edited')")
        show(train)
    """, "'as started'\n'as started'"),

    "a later run loads what a call has pickled": row("""
        import pickle
        class Net: pass
        def train():
            with open("net.pickle", "wb") as file:
                pickle.dump(Net(), file)
    """, """
        if sys.argv[1:]:
            print(type(pickle.load(open("net.pickle", "rb"))) is Net,
                  "multiprocessing" in sys.modules)
        else:
            pool().submit(train).result()
            os.execv(sys.executable, [sys.executable, __file__, "again"])
    """, "True False"),

    "sys.exit ends only its call": row("""
        def train(code):
            sys.exit(code)
    """, """
        with pool() as executor:
            calls = [executor.submit(train, code) for code in (0, 3, "diverged")]
        print(calls[0].result(), [call.exception().record["exit_code"] for call in calls[1:]])
    """, "None [3, 1]"),
}


class Tests(Case):
    def setUp(self):
        super().setUp()
        for name, text in FILES.items():
            Path(name).parent.mkdir(exist_ok=True)
            Path(name).write_text(textwrap.dedent(text))

    def check(self, table, pool, guarded=True, **env):
        for name, (top, main, output, command, anywhere) in table.items():
            if not guarded and not anywhere:
                continue
            if guarded:
                main = 'if __name__ == "__main__":\n' + textwrap.indent(main, "    ")
            for script in "app.py", "project/app.py":
                Path(script).write_text(f"import os, sys\nfrom pools import *\n{top}\n{main}\n")
            with self.subTest(name, pool=pool):
                done = subprocess.run([sys.executable, *command.split()], text=True,
                                      capture_output=True,
                                      env={**os.environ, "POOL": pool, **env})
                self.assertEqual((done.stdout, done.returncode), (output + "\n", 0), done.stderr)

    def test_both_executors_agree(self):
        self.check(TABLE, "spawn")
        self.check(TABLE, "gpurun")

    def test_a_guarded_script_needs_no_cloudpickle(self):
        Path("hidden").mkdir()
        Path("hidden/cloudpickle.py").write_text("raise ImportError")
        self.check(TABLE, "gpurun",
                   PYTHONPATH=f"{Path('hidden').absolute()}:{os.environ['PYTHONPATH']}")

    def test_with_no_guard(self):
        self.check({**TABLE, **BEYOND}, "gpurun", guarded=False)

    def test_what_spawn_cannot_do(self):
        self.check(BEYOND, "gpurun")

    def test_a_script_with_no_guard_is_never_run_again(self):
        top = "open('runs', 'a').write('x')\n" + TABLE["workers of its own"][0]
        self.check({"once": row(top, "show(train, 'spawn')", "([3, 6], True)")}, "gpurun",
                   guarded=False)
        self.assertEqual(Path("runs").read_text(), "x")
