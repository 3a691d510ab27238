"""The system of `check` with --ready and --client. A client gives the server work, and a recovery starts it again."""

import shlex
from collections.abc import Sequence
from dataclasses import replace

from chaoskit.core.request import CheckRequest
from chaoskit.core.run import Completed
from chaoskit.core.schedule import CLEAN
from chaoskit.core.tree import Tree
from chaoskit.interpose.forks import WarmParent
from chaoskit.system.command import CommandSystem
from chaoskit.system.scratch import Scratch
from chaoskit.system.users import user_named
from chaoskit.workload.client import ClientWorkload
from chaoskit.workload.protocol import Workload
from chaoskit.workload.script import PLACEHOLDER, Script, until_ready

_PLACEHOLDERS = {"{dir}": '"$CHAOSKIT_DIR"', "{port}": '"$CHAOSKIT_PORT"'}
_LAST_WORD_S = 0.05  # A client learns of the server's death a little before the shell does.


class ServerSystem(CommandSystem):
    def _ready(self) -> str:
        assert self.request.ready
        return self._script(self.request.ready, self.initial).text

    def _default_workload(self) -> Workload:
        assert self.request.client
        client = self._script(self.request.client, self.initial)
        return ClientWorkload(self._ready(), client, self.request.ack, self._needs_terminal)

    def _checker_script(self, text: str, clean_result: Tree) -> Script:
        checker = self._script(text, clean_result)
        return checker if self.request.offline else replace(checker, prelude=_restart(self._command, self._ready()))

    def observe_before_the_end(self) -> Completed | None:
        if self.request.offline or not self._checker:
            return None
        self.timeouts.require_time()
        with self.prepare(CLEAN) as recording:
            self._workload.start(recording)
            client = recording.client
            assert client
            recording.processes.wait(lambda: client.status is not None, self.timeouts.limit_s, client)
            done = None
            if client.status == 0:
                done = self.workspace.run_beside(recording, replace(self._checker, prelude=""), self.timeouts.limit_s)
        self.timeouts.require_time()
        return done


def scratch_for(request: CheckRequest, parent: WarmParent | None = None) -> Scratch:
    return Scratch(parent=parent, max_memory_bytes=request.max_memory_bytes, user=user_named(request.user))


def system_for(request: CheckRequest, scratch: Scratch) -> CommandSystem:
    return ServerSystem(request, scratch) if request.client else CommandSystem(request, scratch)


def _restart(command: Sequence[str], ready: str) -> str:
    """Gives shell text that starts the server and waits until it is ready.

    Only a nonzero exit counts as a failure to start, since a server that goes into the background exits 0. If the
    recovery fails and the server has died, the server's status is passed on, so that a crash shows as one.
    """
    log = '"$TMPDIR/server.log"'
    failed = '"$TMPDIR/server.failed"'
    start = f"({' '.join(map(_shell_word, command))} || echo $? >{failed}) >{log} 2>&1 &"
    giving_up = f'if [ -s {failed} ]; then cat {log} >&2; echo "the server does not start again" >&2; exit 1; fi'
    passing_on = (
        f"[ $? = 0 ] || {{ [ -s {failed} ] || sleep {_LAST_WORD_S}; [ ! -s {failed} ] || exit $(cat {failed}); }}"
    )
    return f"{start}\ntrap {shlex.quote(passing_on)} EXIT\n{until_ready(ready, giving_up)}"


def _shell_word(word: str) -> str:
    """Quotes the word, and has the shell fill in its placeholders, which differ from one workspace to the next."""
    pieces = [piece for piece in PLACEHOLDER.split(word) if piece]
    return "".join(_PLACEHOLDERS.get(piece) or shlex.quote(piece) for piece in pieces) or "''"
