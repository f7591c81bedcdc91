"""The one file that a run leaves. It is whole at every moment, and fit to publish."""

from __future__ import annotations

import json
import os
import pwd
import re
import socket
from collections import Counter
from pathlib import Path
from typing import Any

UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
# gpurun goes on to name the stranger and their program.
STRANGER = re.compile(r"(?<=in use outside gpurun).+")
SHORTEST_SECRET = 8


def private_words() -> re.Pattern[str]:
    words = {value for value in os.environ.values() if len(value) >= SHORTEST_SECRET}
    words |= {user.pw_name for user in pwd.getpwall() if user.pw_uid >= 1000}
    words |= {os.environ.get("USER", ""), socket.gethostname(), os.getcwd()}
    longest_first = sorted(words - {"", "/", "root"}, key=len, reverse=True)
    return re.compile(r"(?<!\w)(" + "|".join(map(re.escape, longest_first)) + r")(?!\w)")


class Report:
    def __init__(self, path: Path, names: list[str]) -> None:
        self.path = path.resolve()
        self.private = private_words()
        self.aliases: dict[str, str] = {}
        self.checks: dict[str, dict[str, Any]] = {name: {"result": "NOT RUN"} for name in names}
        self.document: dict[str, Any] = {
            "version": 1, "machine": {}, "checks": self.checks, "driver": {}}
        self.write()

    def note(self, section: str, key: str, value: object) -> None:
        self.document[section][key] = value
        self.write()

    def record(self, name: str, result: str, detail: str, seconds: float,
               evidence: list[str]) -> None:
        detail = self.scrub(detail)
        self.checks[name] = {"result": result, "detail": detail, "seconds": round(seconds, 1),
                             "evidence": self.scrub("\n".join(evidence)).splitlines()}
        self.write()
        print(f"{result} {name:22} {seconds:3.0f} s  {detail}", flush=True)

    def scrub(self, text: str) -> str:
        """Clean what programs said, which may quote anything."""
        text = self.private.sub("[private]", STRANGER.sub("", text))
        return re.sub(r"[\x00-\x08\x0b-\x1f\x7f]", "", text)

    def alias(self, uuid: re.Match[str]) -> str:
        """Replace a UUID, which is as good as the card's serial number."""
        number = len(self.aliases) + 1
        return self.aliases.setdefault(uuid[0], f"{number:08x}-0000-4000-8000-{number:012x}")

    def write(self) -> None:
        temporary = self.path.with_name(f".{self.path.name}.{os.getpid()}")
        with temporary.open("x") as file:
            file.write(UUID.sub(self.alias, json.dumps(self.document, indent=1)) + "\n")
        temporary.replace(self.path)

    def results(self) -> Counter[str]:
        return Counter(check["result"] for check in self.checks.values())

    def passed(self) -> bool:
        return "PASS" in self.results() and set(self.results()) <= {"PASS", "SKIP"}

    def summary(self) -> str:
        counts = ", ".join(f"{count} {result}" for result, count in self.results().items())
        return f"{counts}. The report is {self.path}"
