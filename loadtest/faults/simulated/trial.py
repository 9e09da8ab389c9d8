"""Runs one seed: builds its world, injects its faults, and collects what the checkers find."""

import asyncio
import traceback
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import partial
from random import Random

from loadtest.faults.simulated.call_checker import CallChecker
from loadtest.faults.simulated.convergence import check_convergence, finish_jobs
from loadtest.faults.simulated.guarantee_checker import GuaranteeChecker
from loadtest.faults.simulated.injector import FAULTS, FaultInjector
from loadtest.faults.simulated.mistakes import BROKEN_PODS, GROWS, MISTAKES, Mistakes
from loadtest.faults.simulated.own_pods import draw_jobs, wrong_task_events
from loadtest.faults.simulated.scenario import Scenario
from loadtest.faults.simulated.world import RUNNING, Sent, World
from loadtest.stack import virtual_time
from sublet.api.events import Notice, ReplicaChange
from sublet.controllers.framework.cluster import CallResult, Evict
from sublet.history.audit import Auditor, Tolerance
from sublet.runtime.leadership import first_of
from sublet.runtime.topics import ensure_topics

KINDS = (*FAULTS, *MISTAKES)
_MAX_DECISIONS_PER_SECOND = 200


@dataclass
class Trial:
    seed: int
    own_pods: bool = False
    failures: list[str] = field(default_factory=list)
    late_starts: int = 0
    """The number of `CallChecker.late_starts`. A seed passes only if an eviction event names each."""
    fault_counts: Counter[str] = field(default_factory=Counter)
    log: list[str] = field(default_factory=list)
    history: list[Sent] = field(default_factory=list)

    def __str__(self) -> str:
        again = f"python -m loadtest.faults --seeds {self.seed}:{self.seed + 1} --verbose"
        again += " --own-pods" * self.own_pods
        return f"Seed {self.seed} fails. {self.failures[0]} Repeat it with `{again}`."


def try_seed(seed: int, *, own_pods: bool = False) -> Trial:
    trial = Trial(seed, own_pods)
    try:
        virtual_time.run(_run(trial))
    except ExceptionGroup as errors:
        trial.failures.append("".join(traceback.format_exception(first_of(errors))))
    return trial


async def _run(trial: Trial) -> None:
    random, mistake_random = Random(trial.seed), Random(f"mistakes {trial.seed}")
    scenario = Scenario.draw(random, with_own_queue=trial.seed % 4 == 3)
    lag_random = Random(f"lags {trial.seed}")
    if trial.seed % 7 in (2, 3, 5):
        scenario = scenario.with_own_topics(lag_random)
    if trial.seed % 8 == 6:
        scenario = replace(scenario, polled=Random(f"polled {trial.seed}").choice(list(scenario.reserved)))
    scenario = replace(scenario, has_tree=trial.seed % 11 == 10)
    if trial.own_pods:
        scenario = replace(scenario, jobs=draw_jobs(Random(f"jobs {trial.seed}"), scenario))
    has_mistakes = trial.seed % 3 != 0
    async with asyncio.TaskGroup() as tasks:
        world = World(scenario.for_mistakes(mistake_random) if has_mistakes else scenario, tasks)
        injector = FaultInjector(world, random, lag_random)
        mistakes = Mistakes(world, mistake_random, injector.fault_counts, injector.log)
        call_checker, guarantee_checker = (
            CallChecker(world, injector.skew_s),
            GuaranteeChecker(world, injector, mistakes),
        )
        trial.fault_counts, trial.log, trial.history = injector.fault_counts, injector.log, world.history
        if trial.seed % 5 == 2:
            world.applications.ignores_notices = lambda: virtual_time.clock() < injector.ended_at
        world.plane.on_answer = partial(_on_call_result, world, call_checker)
        await ensure_topics(world.bus, world.topics)
        await world.bus.create([world.topics.own(tenant) for tenant in scenario.own_topics])
        for service in RUNNING:
            injector.start(service)
        watchers = (guarantee_checker.follow_pods(), guarantee_checker.follow_waits())
        background = [tasks.create_task(job) for job in (world.record(), world.work(), *watchers)]
        making = mistakes.make() if has_mistakes else asyncio.sleep(0)
        _, tolerance, _ = await asyncio.gather(world.submit(), injector.inject(), making)
        pods_were_wrong = any(kind in (*BROKEN_PODS, GROWS) for kind, _ in mistakes.made)
        unsettled = await finish_jobs(world) or await check_convergence(
            world, pods_were_wrong=pods_were_wrong
        )
        # The last events are still on their way.
        await asyncio.sleep(1)
        guarantee_checker.check_evictions()
        call_checker.check_announcements()
        findings = [
            *call_checker.breaches,
            *guarantee_checker.breaches[:1],
            _audit(world, tolerance, mistakes.grown),
            unsettled,
            *wrong_task_events(each.envelope for each in world.history),
        ]
        trial.failures += filter(None, [*findings, _check_decision_rate(world)])
        trial.late_starts = len(call_checker.late_starts)
        for job in [*background, *injector.background_tasks]:
            job.cancel()
        for replica in list(world.replicas):
            world.kill(replica)


def _on_call_result(world: World, call_checker: CallChecker, answer: CallResult) -> None:
    if isinstance(answer.call, Evict) and answer.outcome == "done":
        world.applications.race(answer.call.name, virtual_time.clock())
    call_checker.check_call(answer)


def _check_decision_rate(world: World) -> str | None:
    """Detect a livelock, which may break no rule and may end by itself once its cause is corrected."""
    decided = (at for at, envelope in world.history if isinstance(envelope.event, Notice | ReplicaChange))
    most = max(Counter(map(int, decided)).values(), default=0)
    return f"It made {most} decisions in one second." if most > _MAX_DECISIONS_PER_SECOND else None


def _audit(world: World, tolerance: Tolerance, grown: dict[str, float]) -> str | None:
    (_, first), *changes = world.policies
    auditor = Auditor(first, tolerance)
    for tenant, cpu in grown.items():
        auditor.expect(f"{tenant}/{tenant}", {"cpu": cpu})
    history = sorted((each.envelope for each in world.history), key=lambda envelope: envelope.time)
    if (breach := auditor.read(history, changes)) is None:
        return None
    at_s = breach.envelope.time - virtual_time.START
    return f"At {at_s:.2f} s, the auditor finds a breach of `{breach.rule}`: {breach.message}"
