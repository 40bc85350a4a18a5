"""A loader for the stateful models, which would be slow with real workers."""

from collections import deque
from itertools import islice


class Prefetching:
    """Keeps some steps ahead of its consumer, as a loader with workers does."""

    def __init__(self, sampler, ahead):
        self.sampler, self.ahead = sampler, ahead

    def __iter__(self):
        steps = iter(self.sampler)
        waiting = deque(islice(steps, self.ahead))
        for step in steps:
            waiting.append(step)
            yield waiting.popleft()
        yield from waiting
