"""Keeps each pool's Deployment gated and at the right replicas, and admits a pod to each seat."""

from collections import defaultdict

from sublet.actuator.attempts import Attempts
from sublet.actuator.forecast import Forecast
from sublet.actuator.gate import Gate
from sublet.actuator.rivals import Rivals
from sublet.cluster.port import Admit, Answer, Deployment, DropOutdated, InstallGate, Scale
from sublet.frame.core import Now, Output, earliest
from sublet.frame.messages import Member, Setback
from sublet.frame.placing import site_of
from sublet.frame.roster import Changes, Roster, name_of, tolerations_for


class Deployments:
    def __init__(self, roster: Roster, rivals: Rivals, forecast: Forecast) -> None:
        self._roster, self._rivals, self._forecast = roster, rivals, forecast
        self._gates: defaultdict[str, Gate] = defaultdict(Gate)
        self._changes, self._drops, self._admissions = Attempts(), Attempts(), Attempts()
        self._asked: defaultdict[str, set[int]] = defaultdict(set)
        """By pool, the replicas that Sublet has asked for and not yet seen."""
        self._done: set[str] = set()
        """The pools that Kubernetes has scaled, where Sublet has not yet seen it."""
        self._holder_of: dict[str, str] = {}
        self._seat_of: dict[str, str] = {}
        self._given_up: set[str] = set()
        self._pools: dict[str, None] = {}
        self._pods: dict[str, None] = {}
        self._outputs: list[Output] = []

    def note(self, changes: Changes, now: Now) -> None:
        for pool, before in changes.targets.items():
            self._pools[pool] = None
            if isinstance(before, Deployment) and (deployment := self._in_charge_of(pool)):
                self._note_author(pool, before, deployment, now)
        self._note_pods(changes)
        self._note_seats(changes)

    def answered(self, answer: Answer, now: Now) -> None:
        if isinstance(answer.call, Admit):
            self._pods[self._admissions.answered(answer, now.time)] = None
            return
        attempts = self._drops if isinstance(answer.call, DropOutdated) else self._changes
        self._pools[pool := attempts.answered(answer, now.time)] = None
        call = answer.call
        if isinstance(call, Scale) and answer.outcome == "done" and call.replicas in self._asked[pool]:
            self._done.add(pool)

    def attend(self, now: Now) -> list[Output]:
        due = (*self._changes.due(now.heard), *self._drops.due(now.heard), *self._rivals.due(now.heard))
        for pool in dict.fromkeys([*self._pools, *due, *self._forecast.take_changed(now)]):
            self._attend_pool(pool, now)
        for key in dict.fromkeys([*self._pods, *self._admissions.due(now.heard)]):
            self._outputs += self._admissions.pursue(key, self._admission(key))
        self._pools, self._pods = {}, {}
        outputs, self._outputs = self._outputs, []
        return outputs

    def next_due(self) -> float | None:
        parts = (self._changes, self._drops, self._admissions, self._rivals, self._forecast)
        return earliest([each.next_due() for each in parts])

    def _in_charge_of(self, pool: str) -> Deployment | None:
        target = self._roster.targets.get(pool)
        if isinstance(target, Deployment) and not self._roster.is_paused(
            self._roster.policy.pool_keyed[pool]
        ):
            return target
        return None

    def _note_author(self, pool: str, before: Deployment, deployment: Deployment, now: Now) -> None:
        foreign = before.gated and not deployment.gated
        if deployment.replicas != before.replicas:
            foreign |= deployment.replicas not in self._asked[pool]
            self._asked[pool].discard(deployment.replicas)
            self._done.discard(pool)
            if foreign:
                # Whatever was asked before has been overtaken, and need not be waited for.
                self._changes.settle(pool)
        if foreign:
            self._outputs += self._rivals.note_reset(pool, deployment, now.time)

    def _note_pods(self, changes: Changes) -> None:
        for key, before in changes.members.items():
            member = self._roster.members.get(key)
            if (known := member or before) is not None and known.pod.job is not None:
                continue
            self._pods[key] = None
            if before is not None and (member is None or member.pool != before.pool):
                self._gates[before.pool].see(key, None)
                self._pools[before.pool] = None
            if member is not None:
                self._gates[member.pool].see(key, member.pod)
                self._pools[member.pool] = None
            self._note_seat_of(key, member)

    def _note_seat_of(self, key: str, member: Member | None) -> None:
        pod = member.pod if member else None
        if pod is not None and pod.gated and pod.killed_at is None:
            return
        if (seat := self._seat_of.get(key)) is not None and (pod is None or pod.seat != seat):
            # A seat is filled only once: the scaler may already have counted this pod come and go.
            del self._seat_of[key], self._holder_of[seat]
            if seat in self._roster.seats:
                self._give_up(seat)
        if member is not None and pod is not None and pod.seat is not None:
            self._seat_of.pop(self._holder_of.get(pod.seat, key), None)
            self._seat_of[key], self._holder_of[pod.seat] = pod.seat, key
            self._gates[member.pool].empty_seats.pop(pod.seat, None)

    def _note_seats(self, changes: Changes) -> None:
        for key in (*changes.seats, *changes.departures):
            seat = self._roster.seats.get(key)
            if (known := seat or changes.seats.get(key)) is None:
                continue
            if (pool := self._roster.policy.pool_keyed.get(known.pool)) and pool.spec.template_ref:
                continue
            self._pools[known.pool] = None
            empty_seats = self._gates[known.pool].empty_seats
            if seat is None:
                empty_seats.pop(key, None)
                self._given_up.discard(key)
            elif key not in self._holder_of and key not in self._given_up:
                empty_seats[key] = None
                if key in self._roster.departures:
                    del empty_seats[key]
                    self._give_up(key)

    def _attend_pool(self, pool: str, now: Now) -> None:
        gate = self._gates[pool]
        if (deployment := self._in_charge_of(pool)) is None:
            self._changes.settle(pool)
            self._drops.settle(pool)
            self._done.discard(pool)
            while gate.empty_seats and self._roster.is_released(pool):
                self._give_up(gate.empty_seats.popitem()[0])
            return
        namespace, name = deployment.namespace, deployment.name
        if not deployment.gated:
            self._change(pool, InstallGate(namespace, name))
            return
        scaling = self._unseen_scale(pool, deployment, now)
        if not (scaling and scaling.replicas < scaling.previous):
            for seat, key in gate.pair(deployment):
                self._seat_of[key], self._holder_of[seat] = seat, key
                self._pods[key] = None
        replicas = gate.replicas(deployment, self._forecast.seats_for(pool))
        if not scaling and replicas != deployment.replicas:
            self._change(pool, Scale(namespace, name, replicas, deployment.replicas))
        outdated = tuple(map(name_of, gate.outdated(deployment)))
        self._outputs += self._drops.pursue(
            pool, DropOutdated(namespace, name, outdated) if outdated else None
        )

    def _unseen_scale(self, pool: str, deployment: Deployment, now: Now) -> Scale | None:
        """The change of replicas that is on its way, if one is."""
        latest = self._changes.latest(pool)
        if not isinstance(latest, Scale) or latest.replicas == deployment.replicas:
            self._changes.settle(pool)
            return None
        if self._changes.is_pending(pool):
            return latest
        if pool in self._done:
            # It was undone so soon that the watch showed neither change.
            self._done.remove(pool)
            self._outputs += self._rivals.note_reset(pool, deployment, now.time)
        return None

    def _change(self, pool: str, call: Scale | InstallGate) -> None:
        if not self._rivals.holds_off(pool) and self._changes.begin(pool, call):
            self._outputs.append(call)
            if isinstance(call, Scale):
                self._asked[pool].add(call.replicas)

    def _admission(self, key: str) -> Admit | None:
        roster, seat_key = self._roster, self._seat_of.get(key, "")
        member, seat = roster.members.get(key), roster.seats.get(seat_key)
        if member is None or seat is None or not (pod := member.pod).gated or roster.is_released(member.pool):
            return None
        if seat.pool != member.pool:
            return None
        return Admit(
            namespace=pod.namespace,
            name=pod.name,
            uid=pod.uid,
            seat=seat_key,
            node=seat.pinned_to,
            node_selector=roster.selector_of(seat),
            traceparent=seat.cause.traceparent,
            tolerations=tolerations_for(seat_key, seat),
            nowhere_else=site_of(seat_key) is not None,
            plain_version=pod.plain_version,
        )

    def _give_up(self, seat: str) -> None:
        self._given_up.add(seat)
        self._outputs.append(Setback(seat, "empty"))
