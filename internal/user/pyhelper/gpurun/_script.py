"""The caller's script, and how much of it a call's process can run again.

Like multiprocessing's spawn, a call runs the script up to its __main__ guard.
That leaves out what the caller has done under the guard, so the names that it
has set or changed there are sent. Where there is no guard, nothing can safely
be run again, and every name that the call uses is sent.
"""

from __future__ import annotations

import ast
import dis
import marshal
import os
import sys
import threading
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Iterator

from ._inside import warn
from ._main import Script, namespace


def describe() -> Script:
    file, spec = namespace().get("__file__"), namespace().get("__spec__")
    script = Script(file, getattr(spec, "name", None))
    frame = top_frame()
    if frame is None or file is None or not os.path.isfile(file):
        return script
    try:
        with open(file, "rb") as source:
            tree = ast.parse(source.read())
        edited = _compile(tree.body, file) != frame.f_code
    except (OSError, SyntaxError, ValueError):
        edited = True
    if edited:
        warn(f"{file} has changed since it was started, so calls do not run it again; "
             "they are sent its functions and values as they are in this process")
        return script
    for count, statement in enumerate(tree.body):
        if isinstance(statement, ast.If) and _guards(statement, frame.f_lineno):
            script.code = marshal.dumps(_compile(tree.body[:count + 1], frame.f_code.co_filename))
            _study(script, tree.body[:count], statement.body + tree.body[count + 1:])
    return script


def top_frame() -> FrameType | None:
    """The frame in which the script's own statements run."""
    found = None
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    while frame is not None:
        if frame.f_globals is namespace() and frame.f_code.co_name == "<module>":
            found = frame
        frame = frame.f_back
    return found


def _compile(statements: list[ast.stmt], file: str = "") -> CodeType:
    code: CodeType = compile(ast.Module(statements, []), file, "exec", dont_inherit=True)
    return code


def _guards(statement: ast.If, line: int) -> bool:
    test = statement.test
    terms = test.values if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And) else [test]
    within = statement.body[0].lineno <= line <= (statement.body[-1].end_lineno or 0)
    return within and any(map(_asks_for_main, terms))


def _asks_for_main(test: ast.expr) -> bool:
    if not isinstance(test, ast.Compare) or not isinstance(test.ops[0], ast.Eq):
        return False
    sides = [test.left, *test.comparators]
    return (any(isinstance(side, ast.Name) and side.id == "__name__" for side in sides)
            and any(isinstance(side, ast.Constant) and side.value == "__main__" for side in sides))


def _study(script: Script, top: list[ast.stmt], guarded: list[ast.stmt]) -> None:
    for statement in top:
        code = _compile([statement])
        used = _names(code, "LOAD_NAME", "LOAD_GLOBAL")
        for name in _bound(code):
            script.uses.setdefault(name, set()).update(used)
        script.changed |= _names(code, "STORE_GLOBAL")
    code = _compile(guarded)
    script.changed |= _bound(code) | _names(code, "STORE_GLOBAL")
    data = {name for name in script.uses if _is_data(namespace().get(name))}
    touched = set()
    for statement in _with_callees(guarded, top):
        used = _names(_compile([statement]), "LOAD_NAME", "LOAD_GLOBAL")
        touched |= used & (_assigned_into(statement) | _handed_to_commands(statement) & data)
    # An optimizer must come with its model, or it would step the parameters of another.
    related = [script.reach([name]) & data for name in data]
    while more := {name for group in related if group & touched for name in group} - touched:
        touched |= more
    script.changed |= touched


def _is_data(value: object) -> bool:
    """Whether it can be changed in place. What is hashed by its content cannot."""
    kind = type(value)
    if value is None or issubclass(kind, (type, FunctionType, ModuleType)):
        return False
    return hasattr(kind, "__setitem__") or kind.__hash__ in (None, object.__hash__)


def _bound(code: CodeType) -> set[str]:
    return {step.argval for step in dis.get_instructions(code) if step.opname == "STORE_NAME"}


def _names(code: CodeType, *operations: str) -> set[str]:
    names = {step.argval for step in dis.get_instructions(code) if step.opname in operations}
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return names.union(*(_names(constant, *operations) for constant in inner))


def _with_callees(statements: list[ast.stmt], top: list[ast.stmt]) -> Iterator[ast.stmt]:
    """The statements, and the script's functions that they call, directly or not."""
    functions = {function.name: function
                 for function in top if isinstance(function, ast.FunctionDef)}
    pending = list(statements)
    while pending:
        statement = pending.pop()
        yield statement
        for node in ast.walk(statement):
            callee = node.func if isinstance(node, ast.Call) else None
            if isinstance(callee, ast.Name) and callee.id in functions:
                pending.append(functions.pop(callee.id))


def _assigned_into(statement: ast.stmt) -> set[str]:
    """As config is by config["lr"] = 1, and by parse_args(namespace=config)."""
    targets: list[ast.expr] = []
    for node in ast.walk(statement):
        if isinstance(node, (ast.Attribute, ast.Subscript)) and not isinstance(node.ctx, ast.Load):
            targets.append(node)
        elif isinstance(node, ast.keyword) and node.arg == "namespace":
            targets.append(node.value)
        elif isinstance(node, ast.Call) and getattr(node.func, "id", None) == "setattr":
            targets += node.args[:1]
    return _roots(targets)


def _handed_to_commands(statement: ast.stmt) -> set[str]:
    """A call whose result is dropped is made for its effect: config.load(path), load(config)."""
    targets: list[ast.expr] = []
    for node in ast.walk(statement):
        call = node.value if isinstance(node, ast.Expr) else None
        if isinstance(call, ast.Call) and getattr(call.func, "id", None) != "print":
            targets += [call.func, *call.args, *(keyword.value for keyword in call.keywords)]
    return _roots(targets)


def _roots(targets: list[ast.expr]) -> set[str]:
    names = set()
    for target in targets:
        while isinstance(target, (ast.Attribute, ast.Subscript)):
            target = target.value
        if isinstance(target, ast.Name):
            names.add(target.id)
    return names
