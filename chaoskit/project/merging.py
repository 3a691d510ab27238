"""Makes one report of the shards of a run."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from chaoskit.core.request import CheckRequest
from chaoskit.core.result import Report, overall
from chaoskit.project import stored


def _sameness(report: Report) -> str:
    """All that shards must agree on. Each machine has its own paths and cores."""
    request = replace(report.request, shard=(0, report.request.shard[1]), jobs=0)
    if isinstance(request, CheckRequest):
        request = replace(
            request, origin="", copies=[replace(item, source="", archive=None) for item in request.copies]
        )
    else:
        request = replace(request, tx=[], target=request.target.rpartition("/")[2])
    return stored.digest([repr(request), report.provenance.commit, report.provenance.build])


def _merged(shards: Sequence[Report]) -> Report:
    first, count = shards[0], shards[0].request.shard[1]
    planned = list(dict.fromkeys(id for shard in shards for id in shard.planned))
    place = {id: number for number, id in enumerate(planned)}
    trials = sorted((t for shard in shards for t in shard.trials), key=lambda trial: place.get(trial.id, len(place)))
    reasons = [
        reason for shard in shards if shard.trials or not shard.planned or not trials for reason in shard.reasons
    ]
    missing = sorted(set(range(1, count + 1)) - {shard.request.shard[0] for shard in shards})
    reasons += [f"shard {number}/{count} is missing." for number in missing]
    return replace(
        first,
        verdict=overall(trials, reasons),
        request=replace(first.request, shard=(1, 1)),
        trials=trials,
        planned=planned,
        shard_count=count,
        missing_shards=missing,
        reasons=list(dict.fromkeys(reasons)),
        warnings=list(dict.fromkeys(warning for shard in shards for warning in shard.warnings)),
        untried=sum(shard.untried for shard in shards),
        not_applicable={name: why for shard in shards for name, why in shard.not_applicable.items()},
        wall_s=max(shard.wall_s for shard in shards),
        provenance=replace(first.provenance, dirty=any(shard.provenance.dirty for shard in shards)),
        seal=first.seal if all(shard.seal for shard in shards) else "",
    )


def merge(reports: Iterable[Report]) -> list[Report]:
    """The runs, oldest first. A shard whose number is taken already begins the next run."""
    runs: list[list[Report]] = []
    latest: dict[str, list[Report]] = {}
    for report in sorted({(r.seal or id(r)): r for r in reports}.values(), key=lambda report: report.started):
        shards = latest.get(key := _sameness(report), [])
        if not shards or any(shard.request.shard == report.request.shard for shard in shards):
            runs.append(shards := [])
            latest[key] = shards
        shards.append(report)
    return [_merged(shards) if shards[0].request.shard[1] > 1 else shards[0] for shards in runs]
