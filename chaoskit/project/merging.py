"""Joins the reports of a run's shards into one. This comes after the pipeline, which runs once for each shard."""

from collections import Counter
from collections.abc import Iterable, Sequence
from os.path import isabs

from msgspec.structs import replace

from chaoskit.core.pattern import some_paths
from chaoskit.core.request import CheckRequest
from chaoskit.core.result import Extent, Provenance, Report, Trial, overall
from chaoskit.project.code_files import UNKNOWN


def merge(reports: Iterable[Report]) -> list[Report]:
    """Sorts the reports into runs, and gives one report for each run, oldest first.

    A shard joins the latest run with the same options and code. If that run has a shard of the same number already,
    the shard begins a new run.
    """
    runs: list[list[Report]] = []
    latest_runs: dict[tuple[str | None, ...], list[Report]] = {}
    for report in sorted(_without_copies(reports), key=lambda report: report.started):
        key = _run_key(report)
        shards = latest_runs.get(key)
        if shards is None or any(shard.request.shard == report.request.shard for shard in shards):
            shards = []
            runs.append(shards)
            latest_runs[key] = shards
        shards.append(report)
    # `merge` records a run beside its shards. Where both are given, the one that has more of the shards counts.
    distinct: dict[object, Report] = {}
    for run in map(_joined, runs):
        key_of_run = (run.started, run.request.label) if run.shard_count > 1 else id(run)
        distinct[key_of_run] = min(distinct.get(key_of_run, run), run, key=lambda each: len(each.missing_shards))
    return list(distinct.values())


def _without_copies(reports: Iterable[Report]) -> list[Report]:
    """Reports with the same seal are copies of one. An edited report has no seal, and counts by itself."""
    distinct = {report.seal or id(report): report for report in reports}
    return list(distinct.values())


def _run_key(report: Report) -> tuple[str | None, ...]:
    """Gives all that the shards of one run must agree on. Each machine may have its own paths, cores and workers."""
    _, shard_count = report.request.shard
    request = replace(report.request, shard=(0, shard_count), jobs=0)
    if isinstance(request, CheckRequest):
        copies = [replace(copied, source="", archive=None) for copied in request.copies]
        request = replace(request, origin="", copies=copies)
    else:
        target_without_directory = request.target.rpartition("/")[2]
        request = replace(request, tx=[], target=target_without_directory, cases=[])
    # A request holds lists, so it cannot be a key itself.
    return repr(request), report.provenance.commit, report.provenance.build


def _joined(shards: Sequence[Report]) -> Report:
    """Gives the report of one run. A missing shard keeps it from passing."""
    first = shards[0]
    _, shard_count = first.request.shard
    if shard_count == 1:
        return first
    planned = _each_once(trial_id for shard in shards for trial_id in shard.planned)
    trials = _trials_in_order(shards, planned)
    present = {shard.request.shard[0] for shard in shards}
    missing = [number for number in range(1, shard_count + 1) if number not in present]
    reasons = _reasons_of(shards) + [f"shard {number}/{shard_count} is missing." for number in missing]
    provenance = _joined_provenance([shard.provenance for shard in shards])
    if differing := [name for name, digest in provenance.files.items() if digest == UNKNOWN and not isabs(name)]:
        reasons.append(f"the shards have run different versions of {some_paths(differing)}.")
    is_intact = all(shard.seal for shard in shards)
    return replace(
        first,
        verdict=overall(trials, reasons),
        request=replace(first.request, shard=(1, 1)),
        trials=trials,
        planned=planned,
        shard_count=shard_count,
        missing_shards=missing,
        reasons=_each_once(reasons),
        warnings=_each_once(warning for shard in shards for warning in shard.warnings),
        watched=_each_once(path for shard in shards for path in shard.watched),
        ignored=_each_once(path for shard in shards for path in shard.ignored),
        untried=sum(shard.untried for shard in shards),
        extent=_joined_extent([shard.extent for shard in shards if shard.extent]),
        chart=max((shard.chart for shard in shards if shard.chart), key=lambda chart: len(chart.faults), default=None),
        not_applicable={name: reason for shard in shards for name, reason in shard.not_applicable.items()},
        wall_s=max(shard.wall_s for shard in shards),
        provenance=provenance,
        # Here the seal says only that no shard was edited. The report gets its own seal when it is written.
        seal=first.seal if is_intact else "",
    )


def _joined_provenance(parts: Sequence[Provenance]) -> Provenance:
    files: dict[str, str] = {}
    for part in parts:
        files |= {name: digest if files.get(name, digest) == digest else UNKNOWN for name, digest in part.files.items()}
    is_dirty, has_all_files = any(part.dirty for part in parts), all(part.has_all_files for part in parts)
    return replace(parts[0], dirty=is_dirty, files=files, has_all_files=has_all_files)


def _joined_extent(extents: Sequence[Extent]) -> Extent | None:
    """Two shards may check the same acknowledgement, so only those of the shard with the most are counted."""
    if not extents:
        return None
    return Extent(
        classes=sum(extent.classes for extent in extents),
        classes_tried=sum(extent.classes_tried for extent in extents),
        acks=extents[0].acks,
        acks_checked=max(extent.acks_checked for extent in extents),
        untried=dict(sum((Counter(extent.untried) for extent in extents), Counter())),
    )


def _trials_in_order(shards: Sequence[Report], planned: Sequence[str]) -> list[Trial]:
    """Puts the trials in the order of the plan. Any that the plan does not name come last."""
    positions = {trial_id: position for position, trial_id in enumerate(planned)}
    trials = [trial for shard in shards for trial in shard.trials]
    return sorted(trials, key=lambda trial: positions.get(trial.id, len(positions)))


def _reasons_of(shards: Sequence[Report]) -> list[str]:
    """Gives those of the shards' reasons for being inconclusive that hold for the whole run too.

    A shard may get no trial of the plan, and then says that nothing was checked. That is not true of the whole run if
    another shard has trials.
    """
    has_any_trial = any(shard.trials for shard in shards)
    reasons = []
    for shard in shards:
        was_idle = bool(shard.planned) and not shard.trials and not shard.untried
        if not (was_idle and has_any_trial):
            reasons += shard.reasons
    return reasons


def _each_once(texts: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(texts))
