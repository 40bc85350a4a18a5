"""The saved state: four flat keys, the same on every rank."""

from collections.abc import Mapping
from typing import Any

from croupier._base import checks
from croupier._base.errors import StateError
from croupier.changes.stage import Place
from croupier.changes.timeline import Timeline

FORMAT = 1
_KEYS = ("format", "plan", "epoch", "position")


def dump(plan: Timeline, place: Place) -> dict[str, Any]:
    fingerprint = plan.before(place).call.fingerprint
    return {"format": FORMAT, "plan": fingerprint, **place._asdict()}


def parse(plan: Timeline, state: object) -> Place:
    """The epoch and the position of a state that fits the plan."""
    if not isinstance(state, Mapping):
        raise _damaged(f"it is {checks.show(state)}, not a dict")
    if "format" in state and (found := _count(state, "format", least=1)) > FORMAT:
        raise StateError(
            f"the state has format {found}, but this release reads up to {FORMAT}; upgrade croupier"
        )
    if set(state) != set(_KEYS):
        raise _damaged(f"its keys are {checks.show(list(state))}, not {list(_KEYS)}")
    epoch, position, saved = _count(state, "epoch"), _count(state, "position"), state["plan"]
    if not isinstance(saved, str) or len(saved) != 32 or saved.strip("0123456789abcdef"):
        raise _damaged(f"plan is {checks.show(saved)}, not a fingerprint")
    if saved != (past := plan.before((epoch, position))).call.fingerprint:
        raise _of_another_plan(past, saved)
    try:
        length = plan.length(epoch) if position else 0
    except ValueError as error:
        raise StateError(f"the state's epoch, {epoch}, cannot be planned: {error}") from error
    if position > length:
        raise StateError(
            f"the state's position is {position:,}, but epoch {epoch} of this plan has only "
            f"{length:,} items; load it into a sampler of the plan that it was saved from"
        )
    return Place(epoch, position)


def _of_another_plan(plan: Timeline, saved: str) -> StateError:
    for leg in plan.legs:
        if leg.call.args[0].fingerprint == saved:
            return StateError(
                f"the state was saved without the {leg.change}, which lies before its position; "
                "the past is fixed, so make that change with at=state, or later"
            )
    cause = (
        f", so the {plan.legs[-1].change} or an earlier one is not as it was" if plan.legs else ""
    )
    return StateError(
        f"the state belongs to the plan with fingerprint {saved}, but {checks.brief(plan)} has "
        f"{plan.call.fingerprint}{cause}; build the plan with the same data, seed, options and "
        "changes so far, and to go on differently use plan.then(new, at=state)"
    )


def _count(state: Mapping[str, Any], key: str, least: int = 0) -> int:
    try:
        return checks.count(key, state[key], least=least)
    except (TypeError, ValueError) as error:
        raise _damaged(str(error)) from None


def _damaged(cause: str) -> StateError:
    return StateError(f"the state is damaged: {cause}; load what Sampler.state_dict() returned")
