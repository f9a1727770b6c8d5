"""Drives a model's decoder directly, checking every row of logits against a reference that has no cache."""

import numpy as np

from support.hooks import copied_bytes, new_sequence, raw_forward


class Tracked:
    """A sequence and the tokens that it should hold."""

    def __init__(self, raw, tokens=(), *, coarse=False):
        self.raw, self.tokens, self._coarse = raw, list(tokens), coarse

    def fork(self):
        return Tracked(self.raw.fork(), self.tokens, coarse=self._coarse)

    def truncate(self, length):
        kept = self.raw.truncate(length)
        del self.tokens[min(kept, length) if self._coarse else length :]


class Seam:
    def __init__(self, model, reference, *, tolerance=2e-4, capture=0, seed=0, coarse=False):
        """A `coarse` model's sequences may keep less than they are asked to, and are given random marks."""
        self._coarse = coarse
        self.model, self._reference, self._tolerance, self._capture = model, reference, tolerance, capture
        self.random = np.random.default_rng(seed)

    def new(self, length=0):
        """A sequence that already holds `length` random tokens."""
        sequence = Tracked(new_sequence(self.model), coarse=self._coarse)
        if length:
            self.feed([(sequence, length, 1)])
        return sequence

    def step(self, sequences):
        self.feed([(sequence, 1, 1) for sequence in sequences])

    def feed(self, feeds):
        """Feed random tokens, given (sequence, how many, logit rows), and check the logits."""
        tokens = [self.random.integers(0, self.model.vocab_size, count).tolist() for _, count, _ in feeds]
        raw = [(sequence.raw, new, rows) for (sequence, _, rows), new in zip(feeds, tokens, strict=True)]
        for sequence, count, _ in feeds:
            if self._coarse and self.random.random() < 0.3:
                sequence.raw.mark(len(sequence.tokens) + int(self.random.integers(count + 2)))
        logits = raw_forward(self.model, raw, self._capture)
        expected = [np.empty((0, self.model.vocab_size))]
        for (sequence, _, rows), new in zip(feeds, tokens, strict=True):
            sequence.tokens += new
            assert len(sequence.raw) == len(sequence.tokens)
            if rows:
                expected.append(self._reference(sequence.tokens)[-rows:])
        np.testing.assert_allclose(logits, np.concatenate(expected), atol=self._tolerance, rtol=0)

    def wander(self, steps, longest=90, first=3):
        """Random prompts, batches, forks, rewinds and drops."""
        pool = [self.new(first)]
        for _ in range(steps):
            action = self.random.choice(["step all", "beam", "feed some", "fork", "truncate", "drop", "new"], p=_ODDS)
            index = int(self.random.integers(len(pool)))
            if action == "step all":
                self.step(pool)
            elif action == "beam":
                pool = [pool[parent].fork() for parent in self.random.integers(len(pool), size=len(pool))]
                self.step(pool)
            elif action == "feed some":
                chosen = self.random.permutation(len(pool))[: index + 1]
                counts = self.random.choice([1, 1, 1, 2, 5, 23], len(chosen))
                self.feed([(pool[i], n, int(self.random.integers(n + 1))) for i, n in zip(chosen, counts, strict=True)])
            elif action == "truncate":
                pool[index].truncate(int(self.random.integers(len(pool[index].tokens) + 1)))
            elif action == "drop" and len(pool) > 1:
                del pool[index]
            elif len(pool) < 5:
                pool.append(pool[index].fork() if action == "fork" else self.new())
            for sequence in pool:
                sequence.truncate(longest)


_ODDS = [0.25, 0.15, 0.2, 0.12, 0.12, 0.1, 0.06]


def bytes_copied(action):
    """What `action` adds to each of the core's copy counters."""
    before = copied_bytes()
    action()
    return {direction: total - before[direction] for direction, total in copied_bytes().items()}
