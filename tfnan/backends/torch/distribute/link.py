"""How rank 0 asks the ranks for something, and what each of them then does."""

from typing import Any, List, Sequence

import torch.distributed as dist

from tfnan.backends.torch.torch_run import TorchRun
from tfnan.diagnosis.batches import Features
from tfnan.diagnosis.run import Results, State, StepFailed, Tuning

DONE, TAKE = "done", "take"


class Rank:
    """What any rank does when it is asked."""

    def __init__(self, run: TorchRun) -> None:
        self.run, self.batches = run, {}  # type: ignore[var-annotated]

    def read(self, indices: Sequence[int]) -> State:
        return self.run.read(indices)

    def write(self, states: Sequence[State], shared: State) -> None:
        self.run.write({**shared, **states[dist.get_rank()]})

    def features(self, number: int) -> Features:
        return self.run.features(self.batches[number])[0]

    def keep(self, number: int, like: int, features: List[Features]) -> None:
        self.batches[number] = self.run.with_features(self.batches[like], [features[dist.get_rank()]])

    def step(self, number: int, tuning: Tuning, once: bool) -> Any:
        try:
            return self.run.step(self.batches[number], tuning, once)
        except StepFailed as failed:
            return failed.error, failed.is_numerics_check

    def adopt(self, tuning: Tuning) -> None:
        self.run.adopt(tuning)


class Link:
    """A group of its own, so that these messages never queue behind the gradients."""

    def __init__(self) -> None:
        self._group = dist.new_group(backend="gloo")

    def tell(self, message: Any = None) -> Any:
        """Rank 0's message."""
        box = [message]
        dist.broadcast_object_list(box, 0, self._group)
        return box[0]

    def gather(self, answer: Any) -> List[Any]:
        """Rank 0 gets each rank's."""
        answers: List[Any] = [None] * dist.get_world_size()
        dist.gather_object(answer, None if dist.get_rank() else answers, 0, self._group)
        return answers


def answer_of(rank: Rank, method: str, args: Sequence[Any]) -> Any:
    try:
        return getattr(rank, method)(*args)
    except Exception as error:
        return sendable(error)


def result_of(results: Results) -> Any:
    """The answer to TAKE."""
    try:
        return results()[0]
    except Exception as error:
        return sendable(error)


def sendable(error: Exception) -> Exception:
    return RuntimeError(f"rank {dist.get_rank()}: {type(error).__name__}: {error}")


def unless_failed(answers: List[Any]) -> List[Any]:
    for each in answers:
        if isinstance(each, Exception):
            raise each
    return answers
