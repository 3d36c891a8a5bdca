"""Messages between trainers and servers. They are pickles, and travel only within the job."""

from __future__ import annotations

import time
from collections.abc import Collection, Mapping
from typing import Any

from gradsmith.distributed._communication.groups import chosen
from gradsmith.distributed._communication.job import job

_SPIN, _NAP = 2e-4, 2e-3  # Seconds. MPI's own wait would keep a core busy for an idle rank.


class Mail:
    def __init__(self) -> None:
        from mpi4py.util import pkl5  # It sends arrays of any size, and without a copy.

        group = chosen(None)
        group.barrier()  # Unlike `Dup`, this notices a rank that never comes.
        self._comm: Any = pkl5.Intracomm(group.comm.Dup())

    def send(self, rank: int, message: object) -> None:
        with job().waiting("a message to be taken", [rank]):
            self._comm.send(message, rank)

    def receive(self, what: str, senders: Collection[int]) -> tuple[int, Any]:
        """The next message from anyone. It is a fault if one of `senders` exits meanwhile."""
        status = job().mpi.Status()
        with job().waiting(what, sorted(senders)):
            start = time.monotonic()
            while not self._comm.Iprobe(status=status):
                waited = time.monotonic() - start
                time.sleep(0 if waited < _SPIN else min(waited / 10, _NAP))
            return status.Get_source(), self._comm.recv(source=status.Get_source())

    def ask(self, messages: Mapping[int, Any]) -> dict[int, Any]:
        """Send a message to each of these ranks, and give their answers.

        The sends do not block and answers are taken as they come, so no two servers can each be
        stuck answering a trainer that waits for the other.
        """
        sending = [self._comm.isend(message, rank) for rank, message in messages.items()]
        answers: dict[int, Any] = {}
        while len(answers) < len(messages):
            rank, answer = self.receive("a server's answer", messages.keys() - answers.keys())
            answers[rank] = answer
        for request in sending:
            request.wait()
        return answers
