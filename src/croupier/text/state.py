"""The saved state: four flat keys, the same on every rank."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from croupier._base import checks
from croupier._base.errors import StateError
from croupier.changes.legs import Change
from croupier.changes.stage import Place
from croupier.changes.timeline import Timeline
from croupier.text.comparing import difference
from croupier.text.parsing import Line, Text
from croupier.text.writing import FORMAT, Writer

_KEYS = ("format", "plan", "epoch", "position")
_REMEDY = (
    "build the plan with the same data, seed, options and changes so far, and to go on differently "
    "use plan.then(new, at=state)"
)


def parse(state: object) -> tuple[Place, str, bool]:
    """Its place, its plan, and whether that is a text, or else the fingerprint of format 1."""
    if not isinstance(state, Mapping):
        raise damaged(f"it is {checks.show(state)}, not a dict")
    if "format" in state and (found := _count(state, "format", least=1)) > FORMAT:
        raise StateError(
            f"the state has format {found}, but this release reads up to {FORMAT}; upgrade croupier"
        )
    if set(state) != set(_KEYS):
        raise damaged(f"its keys are {checks.show(list(state))}, not {list(_KEYS)}")
    saved, is_text = state["plan"], state["format"] > 1
    if not isinstance(saved, str):
        raise damaged(f"plan is {checks.show(saved)}, not a text")
    if not is_text and (len(saved) != 32 or saved.strip("0123456789abcdef")):
        raise damaged(f"plan is {checks.show(saved)}, not a fingerprint")
    return Place(_count(state, "epoch"), _count(state, "position")), saved, is_text


def read(text: str) -> Text:
    try:
        return Text(text)
    except ValueError as error:
        raise damaged(f"in its plan, {error}") from None


def place_in(plan: Timeline, state: object) -> Place:
    """That of a state from a run of this plan, with or without replans."""
    place, saved, is_text = parse(state)
    if not is_text:
        require_fingerprint(plan, place, saved)
    elif plan.before(place).last.saved != hash((saved, place)):
        merge(read(saved), place, plan, plan.changes)
    return place


def merge(
    saved: Text, place: Place, plan: Timeline, script: list[Change]
) -> tuple[list[Change], list[Change]]:
    """The changes to go on with, and the state's replans that the script now makes itself. Where
    it does not, their `new` is still a `Line`.

    The script's past changes must be the state's. Its later ones stand in for the state's.
    """
    ours, alike = Text(Writer(plan.base.call, script).text(script)), set[tuple[Line, Line]]()
    if found := difference(saved.base, ours.base, alike):
        raise StateError(f"the state is of another plan: {found}; {_REMEDY}")
    unmatched = defaultdict[Place, list[int]](list)
    for number, change in enumerate(script):
        unmatched[change.at].append(number)

    def differs(change: Any, number: int) -> str:
        if (own := ours.changes[number].change).new and change.new:
            return difference(change.new, own.new, alike)
        return "" if change == own else f"the plan has a {own}"

    changes, replans = [], []
    for change, is_replan, is_removed in saved.changes:
        there = unmatched[change.at]
        if (match := next((each for each in there if not differs(change, each)), None)) is not None:
            there.remove(match)
            changes += [] if is_removed else [script[match]]
            replans += [script[match]] if is_replan else []
        elif is_replan:
            changes.append(change)
        elif change.at < place and not is_removed:
            found = differs(change, there[0]) if there else "the plan has no change there"
            raise StateError(f"the state was saved after a {change}, but {found}; {_REMEDY}")
    later = [script[number] for there in unmatched.values() for number in there]
    if later and later[0].at < place:
        raise _saved_without(later[0])
    return changes + later, replans


def require_fingerprint(plan: Timeline, place: Place, saved: str) -> None:
    """Of the plan up to that place."""
    if (past := plan.before(place)).call.fingerprint == saved:
        return
    call = past.call
    for change in reversed(past.changes):
        if (call := call.args[0]).fingerprint == saved:
            raise _saved_without(change)
    raise StateError(
        f"the state belongs to the plan with fingerprint {saved}, but {checks.brief(past)} has "
        f"{past.call.fingerprint}; {_REMEDY}"
    )


def require_within(plan: Timeline, place: Place) -> None:
    try:
        length = plan.length(place.epoch) if place.position else 0
    except ValueError as error:
        raise StateError(f"the state's epoch, {place.epoch}, cannot be planned: {error}") from error
    if place.position > length:
        raise StateError(
            f"the state's position is {place.position:,}, but epoch {place.epoch} of this plan has "
            f"only {length:,} items; load it into a sampler of the plan that it was saved from"
        )


def damaged(cause: str) -> StateError:
    return StateError(f"the state is damaged: {cause}; load what Sampler.state_dict() returned")


def _saved_without(change: Change) -> StateError:
    return StateError(
        f"the state was saved without the {change}, which lies before its position; the past is "
        "fixed, so make that change with at=state, or later"
    )


def _count(state: Mapping[str, Any], key: str, least: int = 0) -> int:
    try:
        return checks.count(key, state[key], least=least)
    except (TypeError, ValueError) as error:
        raise damaged(str(error)) from None
