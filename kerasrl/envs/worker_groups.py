"""Talks to the environment workers of one machine, which is this one or a cluster's node."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from kerasrl.core.errors import WorkerError
from kerasrl.core.processes import ChildProcess, describe_status

CLOSE_SECONDS = 10.0
# A node times its workers itself. It has this much longer to start them, or to say that they hang.
NODE_SECONDS = 60.0


class Order(NamedTuple):
    """A message for a worker, and the seconds that it may take to answer."""

    message: Any
    seconds: float


class Failure(NamedTuple):
    """What a worker answers in place of raising an error."""

    kind: type[Exception]
    message: str
    trace: str


class WorkerGroup:
    """Processes that each run `target`, and are known by these numbers."""

    def __init__(self, target: Callable[..., None], numbers: Sequence[int]) -> None:
        self.processes: dict[int, ChildProcess] = {}
        self._unanswered: dict[int, Order] = {}
        try:
            for number in numbers:
                self.processes[number] = ChildProcess(target, variables={}, own_group=True)
        except BaseException:
            self.close()
            raise

    def send(self, orders: dict[int, Order]) -> None:
        self._unanswered = dict(orders)
        for number, order in orders.items():
            self.processes[number].send(order.message)

    def receive(self) -> list[Any]:
        return [self._answer_of(number) for number in list(self._unanswered)]

    def exchange(self, orders: dict[int, Order]) -> list[Any]:
        self.send(orders)
        return self.receive()

    def close(self) -> None:
        for process in self.processes.values():
            process.send(None)
        for number, process in self.processes.items():
            process.end(0 if number in self._unanswered else CLOSE_SECONDS)
        self.processes = {}

    def _answer_of(self, number: int) -> Any:
        process, seconds = self.processes[number], self._unanswered[number].seconds
        try:
            answer = process.receive(seconds)
        except EOFError:
            ending = describe_status(process.end(CLOSE_SECONDS))
            raise WorkerError(f"Environment worker {number} {ending}.") from None
        except TimeoutError:
            raise WorkerError(
                f"Environment worker {number} has not answered for {seconds:g} s, so it seems to "
                "hang. If the environment is that slow, raise --env-timeout."
            ) from None
        del self._unanswered[number]
        if isinstance(answer, Failure):
            error = answer.kind(f"In environment worker {number}: {answer.message}")
            error.add_note(answer.trace)
            raise error
        return answer


class RemoteGroup:
    """A `WorkerGroup` on a node. A call through Ray is dear, so one serves all of its workers."""

    def __init__(self, target: Callable[..., None], numbers: Sequence[int], node: str) -> None:
        from kerasrl.core.cluster import RemoteObject  # Ray is an extra

        self._group, self._first = RemoteObject(node, WorkerGroup, target, numbers), numbers[0]

    def send(self, orders: dict[int, Order]) -> None:
        self._seconds = sum(order.seconds for order in orders.values())
        self._group.start("exchange", orders)

    def receive(self) -> list[Any]:
        try:
            answers: list[Any] = self._group.result(self._seconds + NODE_SECONDS)
        except ConnectionError as cause:
            message = f"Environment worker {self._first} was lost with its node."
            raise WorkerError(message) from cause
        return answers

    def close(self) -> None:
        self._group.start("close")
        with contextlib.suppress(ConnectionError):
            self._group.result(2 * CLOSE_SECONDS)
        self._group.end()
