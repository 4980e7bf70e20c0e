"""The findings of a study. All its analyses share one level of significance, so this comes after the last of them."""

import pangeo_fi as pfi
from pangeo_fi.study.entries.importance import ImportanceEntry
from pangeo_fi.study.plan import Plan
from pangeo_fi.study.store.pieces import key
from pangeo_fi.study.store.results import Store


def conclude(plan: Plan, store: Store) -> None:
    """Give each importance and pathway result the child `findings`, unless it has it already."""
    jobs = [job for job in plan.jobs if isinstance(job.entry, ImportanceEntry)]
    settings = plan.study.findings
    shared = key(settings.model_dump(), [job.key for job in jobs])
    if all(store.holds(f"{job.path}/findings", shared) for job in jobs):
        return

    results = [store.open(job.path) for job in jobs]
    for job, result in zip(jobs, results, strict=True):
        if not store.holds(f"{job.path}/findings", shared):
            calm = None if job.parts[0].counterfactual is None else store.open(f"{job.path}/counterfactual")
            found = pfi.findings(result, calm, settings.level, members=settings.members, alongside=results)
            found.attrs = {name: value for name, value in found.attrs.items() if name not in ("sources", "entry")}
            store.put(f"{job.path}/findings", {"": found}, shared, parent=result)
