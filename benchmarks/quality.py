"""Measures of a plan's quality, which the tests share."""

import numpy as np


def padding(batches, lengths):
    padded = sum(len(batch) * lengths[batch].max() for batch in batches)
    return 1 - sum(lengths[batch].sum() for batch in batches) / padded


def fewest_batches(lengths, budget):
    """No batching beats giving the longest sample left as many mates as it can take."""
    falling, done, count = np.sort(lengths)[::-1], 0, 0
    while done < len(falling):
        done += int(budget // falling[done]) if falling[done] else len(falling)
        count += 1
    return count


def first_fit_decreasing(columns, capacities, size=np.max):
    """How many packs it makes, where `size` joins a sample's shares of the limits."""
    rooms, count = np.tile(np.array(capacities)[:, None], len(columns)), 0
    for need in columns[np.argsort(size(columns / capacities, axis=1), kind="stable")[::-1]]:
        first = (rooms[:, : count + 1] >= need[:, None]).all(axis=0).argmax()
        rooms[:, first] -= need
        count = max(count, first + 1)
    return int(count)


def mates_kept(first, second):
    """The share of batch-mates met again: for the mean sample, and over all pairs."""
    homes = np.empty((2, sum(map(len, first))), np.int64)
    for home, batches in zip(homes, (first, second), strict=True):
        home[np.concatenate(batches)] = np.repeat(range(len(batches)), list(map(len, batches)))
    _, pair, together = np.unique(homes[0] * len(second) + homes[1], False, True, True)
    kept, mates = together[pair] - 1, np.bincount(homes[0])[homes[0]] - 1
    return np.mean(kept[mates > 0] / mates[mates > 0]), kept.sum() / mates.sum()


def has_trend_or_cycle(values):
    """Whether a slope, or any one frequency, stands out more than in white noise."""
    ranks = np.argsort(np.argsort(values + np.random.RandomState(0).rand(len(values)) * 1e-6))
    slope = np.corrcoef(ranks, np.arange(len(ranks)))[0, 1] * np.sqrt(len(ranks))
    power = abs(np.fft.rfft(ranks - ranks.mean())[1:]) ** 2
    return abs(slope) > 4 or power.max() / power.mean() > np.log(len(power)) + 9


def drift(sources, weights):
    """How far any source's count in any prefix of these draws is from its share."""
    prefix, shares = np.arange(1, len(sources) + 1), np.divide(weights, sum(weights))
    return max(
        abs(np.cumsum(sources == i) - prefix * share).max() for i, share in enumerate(shares)
    )


def skew(sources, weights, ranks):
    """The greatest total variation between a rank's draws and the weights."""
    own = [np.bincount(sources[rank::ranks], minlength=len(weights)) for rank in range(ranks)]
    return max(
        abs(counts / counts.sum() - np.divide(weights, sum(weights))).sum() / 2 for counts in own
    )
